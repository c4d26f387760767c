"""Twin delayed DDPG (Fujimoto et al., 2018)."""

from typing import Any

import torch
from torch import Tensor

from xrl._checks import number
from xrl.algorithms._batches import Transitions
from xrl.algorithms._models import require_attributes
from xrl.algorithms._updates import optimizer_step
from xrl.algorithms.ddpg import DDPG
from xrl.algorithms.losses import bellman_loss, smoothed_action


class TD3(DDPG):
    """DDPG with two critics, a smoothed target action, and an actor that steps less often.

    The model's `value` gives (q1, q2), and `Q1` the first alone. Actions lie in [-1, 1].

    Args:
        policy_noise: The standard deviation of the noise on the target's action.
        noise_clip: The largest size of that noise.
        policy_freq: The actor and the target step once in this many updates.
    """

    def __init__(
        self,
        model: Any,
        gamma: float,
        tau: float,
        actor_lr: float,
        critic_lr: float,
        policy_noise: float = 0.2,
        noise_clip: float = 0.5,
        policy_freq: int = 2,
    ) -> None:
        super().__init__(model, gamma, tau, actor_lr, critic_lr)
        require_attributes(model, "Q1")
        self.policy_noise = number("policy_noise", policy_noise)
        self.noise_clip = number("noise_clip", noise_clip)
        self.policy_freq = int(number("policy_freq", policy_freq, low=1))

    def _critic_loss(self, batch: Transitions) -> Tensor:
        with torch.no_grad():
            action = self.target_model.policy(batch.next_obs)
            action = smoothed_action(action, self.policy_noise, self.noise_clip)
            next_value = torch.minimum(*self.target_model.value(batch.next_obs, action))
        critics = self.model.value(batch.obs, batch.action)
        return bellman_loss(batch.reward, batch.discount, next_value, *critics)

    def _update_actor(self, batch: Transitions) -> Tensor:
        due = (self._updates + 1) % self.policy_freq == 0
        with torch.set_grad_enabled(due):  # when no step is due, the loss is only reported
            loss = -self.model.Q1(batch.obs, self.model.policy(batch.obs)).mean()
        if due:
            optimizer_step(self.actor_optimizer, loss)
            self.sync_target()
        return loss
