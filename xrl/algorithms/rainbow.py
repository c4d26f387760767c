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


def project_distribution(
    probs: Tensor, reward: Tensor, discount: Tensor, v_min: float, v_max: float
) -> Tensor:
    """The distribution of `reward + discount * z`, put back on the atoms z: [B, atoms]."""
    last = probs.shape[1] - 1
    atoms = torch.linspace(v_min, v_max, last + 1).to(probs)
    moved = reward[:, None] + discount[:, None] * atoms
    position = ((moved - v_min) * last / (v_max - v_min)).clamp(0, last)
    # Floor and ceiling coincide on an atom, which would lose its mass; `below + 1` never does.
    below = position.long().clamp(0, last - 1)
    weight_above = position - below
    projected = torch.zeros_like(probs).scatter_add_(1, below, probs * (1 - weight_above))
    return projected.scatter_add_(1, below + 1, probs * weight_above)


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
        return self._mean(self.model(*to_device(self.model, obs)))

    def _mean(self, logits: Tensor) -> Tensor:
        if logits.dim() != 3 or logits.shape[2] < 2:
            raise ValueError(
                f"Rainbow's model must give logits [B, actions, atoms], not {list(logits.shape)}."
            )
        atoms = torch.linspace(self.v_min, self.v_max, logits.shape[2]).to(logits)
        return logits.softmax(2) @ atoms

    def _losses(self, batch: Transitions) -> tuple[Tensor, Tensor]:
        rows = torch.arange(len(batch.reward), device=batch.reward.device)
        with torch.no_grad():
            best = self._mean(self.model(batch.next_obs)).argmax(1)
            next_probs = self.target_model(batch.next_obs)[rows, best].softmax(1)
            target = project_distribution(
                next_probs, batch.reward, batch.discount, self.v_min, self.v_max
            )
        log_probs = self.model(batch.obs)[rows, batch.action.long().reshape(-1)].log_softmax(1)
        # The paper's loss and priority. It has the gradient of the cross-entropy.
        divergence = (torch.xlogy(target, target) - target * log_probs).sum(1)
        return divergence, divergence.clamp(min=0)
