"""Deep Q-learning (Mnih et al., 2015)."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from xrl._checks import number
from xrl.algorithms._batches import Transitions, make_transitions, shaped_like, to_device
from xrl.algorithms._models import frozen_copy
from xrl.algorithms._updates import optimizer_step, seeded_update
from xrl.core import Algorithm
from xrl.core.model import polyak_update


class DQN(Algorithm):
    """Regresses Q(s, a) on r + gamma * max Q'(s', a'). `model(obs)` gives each action's Q.

    The target network Q' changes only when you call `sync_target`.

    Args:
        gamma: The discount, from 0 to 1.
        lr: Adam's learning rate.
        max_grad_norm: Gradients are clipped to this norm. None does not clip.
    """

    def __init__(
        self, model: Any, gamma: float, lr: float, *, max_grad_norm: float | None = None
    ) -> None:
        super().__init__(model)
        self.target_model = frozen_copy(model)
        self.gamma = number("gamma", gamma, high=1)
        self.max_grad_norm = max_grad_norm
        self.optimizer = torch.optim.Adam(model.parameters(), lr=number("lr", lr))
        #: Each sample's new priority, from the latest `learn`.
        self.td_errors: Any = np.zeros(0, np.float32)

    @torch.no_grad()
    def predict(self, obs: Any) -> Tensor:
        """The value of each action."""
        return self.model(*to_device(self.model, obs))

    def learn(
        self,
        obs: Any,
        action: Any,
        reward: Any,
        next_obs: Any,
        terminal: Any,
        weights: Any = None,
        discount: Any = None,
    ) -> float:
        """One step. Gives the loss, and leaves each sample's new priority in `td_errors`.

        `weights` are importance weights. `discount` replaces gamma: gamma**n for n-step returns.
        """
        gamma = self.gamma if discount is None else discount
        batch = make_transitions(self.model, obs, action, reward, next_obs, terminal, gamma)
        with seeded_update(self):
            losses, errors = self._losses(batch)
            if weights is not None:
                losses = losses * shaped_like(losses, weights, "weights")
            loss = losses.mean()
            optimizer_step(self.optimizer, loss, self.max_grad_norm)
        self.td_errors = errors.detach().float().cpu().numpy()
        return float(loss.item())

    def sync_target(self) -> None:
        """Copy the model to the target network."""
        polyak_update(self.model, self.target_model)

    def _losses(self, batch: Transitions) -> tuple[Tensor, Tensor]:
        """Each sample's loss and priority."""
        with torch.no_grad():
            target = batch.reward + batch.discount * self._next_value(batch.next_obs)
        q = self.model(batch.obs).gather(1, batch.action.long().reshape(-1, 1)).squeeze(1)
        error = q - target
        return error.square(), error.abs()

    def _next_value(self, next_obs: Any) -> Tensor:
        return self.target_model(next_obs).amax(1)
