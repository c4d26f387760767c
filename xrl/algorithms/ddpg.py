"""Deep deterministic policy gradient (Lillicrap et al., 2016)."""

from typing import Any

import torch
from torch import Tensor

from xrl._checks import number
from xrl.algorithms._batches import Transitions, make_transitions, to_device
from xrl.algorithms._models import frozen_copy, require_attributes
from xrl.algorithms._updates import optimizer_step, seeded_update
from xrl.algorithms.losses import bellman_loss
from xrl.core import Algorithm
from xrl.core.model import polyak_update


class DDPG(Algorithm):
    """A critic learns Q, and a deterministic actor learns to maximize it.

    The model has `policy(obs)`, `value(obs, action)`, `get_actor_params` and `get_critic_params`.

    Args:
        gamma: The discount, from 0 to 1.
        tau: The fraction of the way that the target moves to the model in each update.
    """

    def __init__(
        self, model: Any, gamma: float, tau: float, actor_lr: float, critic_lr: float
    ) -> None:
        super().__init__(model)
        require_attributes(model, "policy", "value", "get_actor_params", "get_critic_params")
        self.target_model = frozen_copy(model)
        self.gamma = number("gamma", gamma, high=1)
        self.tau = number("tau", tau, high=1)
        adam = torch.optim.Adam
        self.actor_optimizer = adam(model.get_actor_params(), number("actor_lr", actor_lr))
        self.critic_optimizer = adam(model.get_critic_params(), number("critic_lr", critic_lr))

    @torch.no_grad()
    def predict(self, obs: Any) -> Tensor:
        """The policy's action."""
        return self.model.policy(*to_device(self.model, obs))

    def learn(
        self, obs: Any, action: Any, reward: Any, next_obs: Any, terminal: Any
    ) -> tuple[Tensor, Tensor]:
        """Step the critic, the actor and the target. Gives (critic_loss, actor_loss)."""
        batch = make_transitions(self.model, obs, action, reward, next_obs, terminal, self.gamma)
        with seeded_update(self):
            critic_loss = self._critic_loss(batch)
            optimizer_step(self.critic_optimizer, critic_loss)
            actor_loss = self._update_actor(batch)
        return critic_loss.detach(), actor_loss.detach()

    def sync_target(self, decay: float | None = None) -> None:
        """Move the target towards the model, keeping `decay` of it: by default, 1 - tau."""
        polyak_update(self.model, self.target_model, 1 - self.tau if decay is None else decay)

    def _critic_loss(self, batch: Transitions) -> Tensor:
        with torch.no_grad():
            next_action = self.target_model.policy(batch.next_obs)
            next_value = self.target_model.value(batch.next_obs, next_action)
        q = self.model.value(batch.obs, batch.action)
        return bellman_loss(batch.reward, batch.discount, next_value, q)

    def _update_actor(self, batch: Transitions) -> Tensor:
        loss = -self.model.value(batch.obs, self.model.policy(batch.obs)).mean()
        optimizer_step(self.actor_optimizer, loss)
        self.sync_target()
        return loss
