"""Rules that follow the returns of perturbed weights. For `xrl.train`.

`learn` takes directions in the space of `get_flat_weights`, and the episode returns
[directions, 2] that came from adding and from subtracting each.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from xrl.algorithms._flat_adam import FlatAdam
from xrl.algorithms._updates import set_lr
from xrl.core import Algorithm


def get_flat_weights(model: nn.Module) -> Tensor:
    """A copy of the trainable weights, as one vector."""
    return torch.cat([weight.detach().flatten() for weight in _weights(model)])


def set_flat_weights(model: nn.Module, vector: Tensor) -> None:
    """Set the trainable weights from a vector like `get_flat_weights`'s."""
    weights = _weights(model)
    for weight, piece in zip(weights, vector.split([w.numel() for w in weights]), strict=True):
        weight.detach().copy_(piece.reshape(weight.shape))


def _weights(model: nn.Module) -> list[Tensor]:
    return [weight for weight in model.parameters() if weight.requires_grad]


def _weighted_sum(scores: Any, directions: Sequence[Any]) -> Tensor:
    return torch.as_tensor(sum(s * d for s, d in zip(scores, directions, strict=True)))


class ES(Algorithm):
    """Evolution strategies (Salimans et al., 2017): Adam on a gradient estimated from ranks."""

    def __init__(self, model: Any, lr: float) -> None:
        super().__init__(model)
        self.optimizer = FlatAdam(model.parameters(), lr)

    def learn(self, directions: Sequence[Any], returns: Any, lr: float) -> None:
        """One Adam step, with each direction weighted by the difference of its returns' ranks."""
        ordered = np.sort(returns, axis=None)
        # Equal returns share a rank, or ties would push the weights at random.
        ranks = ordered.searchsorted(returns) + ordered.searchsorted(returns, "right")
        scores = (ranks[:, 0] - ranks[:, 1]) / (2 * returns.size**2)
        set_lr(self.optimizer, lr)
        self.optimizer.apply_gradient(-_weighted_sum(scores, directions))


class ARS(Algorithm):
    """Augmented random search (Mania et al., 2018): the best directions, scaled by their spread."""

    def __init__(self, model: Any, top_fraction: float) -> None:
        super().__init__(model)
        self.top_fraction = top_fraction

    def learn(self, directions: Sequence[Any], returns: Any, lr: float) -> None:
        """One step along the `top_fraction` of the directions with the highest returns."""
        count = max(round(len(returns) * self.top_fraction), 1)
        best = np.argsort(-returns.max(1), kind="stable")[:count]
        if spread := returns[best].std():
            scores = (returns[best, 0] - returns[best, 1]) * lr / (count * spread)
            vector = get_flat_weights(self.model)
            set_flat_weights(
                self.model, vector + _weighted_sum(scores, [directions[i] for i in best]).to(vector)
            )
