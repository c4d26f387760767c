"""Soft actor-critic, with a fixed or learned temperature (Haarnoja et al., 2018)."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from xrl._checks import number
from xrl.algorithms._batches import Transitions, to_device
from xrl.algorithms._updates import optimizer_step
from xrl.algorithms.ddpg import DDPG
from xrl.algorithms.losses import bellman_loss, squashed_sample


class SAC(DDPG):
    """Maximises return plus `alpha` times entropy, with a Gaussian policy squashed to [-1, 1].

    The model's `policy` gives (mean, log_std), and its `value` (q1, q2). With `learn_alpha`,
    `alpha` is only the start: it moves to hold the entropy at `target_entropy`, which by default
    is minus the number of action dimensions.

    Args:
        tau: The fraction of the way that the target moves to the model in each update.
        alpha_lr: The learning rate of a learned `alpha`. By default, `actor_lr`.
    """

    def __init__(
        self,
        model: Any,
        gamma: float,
        tau: float,
        alpha: float,
        actor_lr: float,
        critic_lr: float,
        *,
        learn_alpha: bool = False,
        target_entropy: float | None = None,
        alpha_lr: float | None = None,
    ) -> None:
        super().__init__(model, gamma, tau, actor_lr, critic_lr)
        self._alpha = number("alpha", alpha)
        self.target_entropy = target_entropy
        self.log_alpha = self.alpha_optimizer = None
        if learn_alpha:
            if not alpha:
                raise ValueError("A learned alpha must start above 0.")
            self.log_alpha = nn.Parameter(*to_device(model, math.log(alpha)))
            lr = number("alpha_lr", actor_lr if alpha_lr is None else alpha_lr)
            self.alpha_optimizer = torch.optim.Adam([self.log_alpha], lr)
        elif target_entropy is not None or alpha_lr is not None:
            raise ValueError("target_entropy and alpha_lr need learn_alpha=True.")

    @property
    def alpha(self) -> float:
        """The present temperature."""
        return self._alpha if self.log_alpha is None else math.exp(self.log_alpha.item())

    @alpha.setter
    def alpha(self, value: float) -> None:
        self._alpha = number("alpha", value)
        if self.log_alpha is not None:
            self.log_alpha.detach().fill_(math.log(value))

    @torch.no_grad()
    def predict(self, obs: Any) -> Tensor:
        """The squashed mean action."""
        mean, _ = self.model.policy(*to_device(self.model, obs))
        return mean.tanh()

    def sample(self, obs: Any) -> tuple[Tensor, Tensor]:
        """A random action and its log-probability [B, 1]. Gradients flow through both."""
        action, log_prob = squashed_sample(*self.model.policy(*to_device(self.model, obs)))
        return action, log_prob.unsqueeze(-1)

    def _critic_loss(self, batch: Transitions) -> Tensor:
        with torch.no_grad():
            action, log_prob = self.sample(batch.next_obs)
            q = torch.minimum(*self.target_model.value(batch.next_obs, action))
            next_value = q.flatten() - self.alpha * log_prob.flatten()
        critics = self.model.value(batch.obs, batch.action)
        return bellman_loss(batch.reward, batch.discount, next_value, *critics)

    def _actor_objective(self, batch: Transitions, action: Tensor) -> Tensor:
        """What the actor maximises besides its entropy, for the actions that it drew."""
        return torch.minimum(*self.model.value(batch.obs, action)).flatten()

    def _update_actor(self, batch: Transitions) -> Tensor:
        action, log_prob = self.sample(batch.obs)
        objective = self._actor_objective(batch, action)
        loss = (self.alpha * log_prob.flatten() - objective).mean()
        optimizer_step(self.actor_optimizer, loss)
        if self.log_alpha is not None and self.alpha_optimizer is not None:
            goal = -action.shape[-1] if self.target_entropy is None else self.target_entropy
            surplus = -log_prob.mean().item() - goal
            optimizer_step(self.alpha_optimizer, self.log_alpha * surplus)
        self.sync_target()
        return loss
