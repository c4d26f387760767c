"""Rainbow (Hessel et al., 2018): double Q-learning on categorical values (Bellemare et al., 2017).

Its other parts come from outside: n-step returns and priorities from the replay memory, and
dueling and noisy layers from the model.
"""

import math
from typing import Any

import torch
from torch import Tensor

from xrl._checks import number
from xrl.algorithms._batches import Transitions, to_device
from xrl.algorithms.dqn import DQN
from xrl.algorithms.losses import categorical_loss, mean_values, project_distribution


class Rainbow(DQN):
    """Double DQN that learns a distribution of returns for each action.

    `model(obs)` gives logits [B, actions, atoms], over atoms spread from `v_min` to `v_max`.
    """

    def __init__(
        self,
        model: Any,
        gamma: float,
        lr: float,
        *,
        v_min: float = -10.0,
        v_max: float = 10.0,
        max_grad_norm: float | None = None,
    ) -> None:
        super().__init__(model, gamma, lr, max_grad_norm=max_grad_norm)
        self.v_min = number("v_min", v_min, low=-math.inf)
        self.v_max = number("v_max", v_max, low=-math.inf)
        if v_min >= v_max:
            raise ValueError(f"v_min ({v_min}) must be below v_max ({v_max}).")

    @torch.no_grad()
    def predict(self, obs: Any) -> Tensor:
        """The mean value of each action."""
        return mean_values(self.model(*to_device(self.model, obs)), self.v_min, self.v_max)

    def _losses(self, batch: Transitions) -> tuple[Tensor, Tensor]:
        rows = torch.arange(len(batch.reward), device=batch.reward.device)
        with torch.no_grad():
            best = mean_values(self.model(batch.next_obs), self.v_min, self.v_max).argmax(1)
            next_probs = self.target_model(batch.next_obs)[rows, best].softmax(1)
            target = project_distribution(
                next_probs, batch.reward, batch.discount, self.v_min, self.v_max
            )
        logits = self.model(batch.obs)[rows, batch.action.long().reshape(-1)]
        divergence = categorical_loss(logits, target)
        return divergence, divergence.clamp(min=0)
