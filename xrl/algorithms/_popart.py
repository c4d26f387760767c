"""PopArt: a critic learns values of unit scale (van Hasselt et al., 2016)."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

_DECAY = 0.99999  # of the moments, in each update
_LEAST_VARIANCE = 1e-2


class PopArt(nn.Module):
    """The running mean and deviation of the targets of a critic."""

    moments: Tensor
    updates: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("moments", torch.tensor([0.0, 1.0], dtype=torch.float64))
        self.register_buffer("updates", torch.zeros((), dtype=torch.float64))

    def normalize(self, values: Any) -> Any:
        """Returns, as a tensor or an array, on the critic's scale."""
        mean, std = self._mean_and_std()
        return (_array(values) - mean) / std

    def denormalize(self, values: Any) -> Any:
        """The critic's values, as a tensor or an array, on the scale of returns."""
        mean, std = self._mean_and_std()
        return _array(values) * std + mean

    @torch.no_grad()
    def update(self, targets: Tensor, layer: nn.Linear) -> tuple[float, float]:
        """Take in new targets, and change the critic's last layer so that it means what it did.

        Gives the (scale, shift) by which its values changed. An untrained critic's values mean
        nothing, and may be far from the returns, so the first update leaves the layer as it is.
        """
        old_mean, old_std = self._mean_and_std()
        self.updates += 1
        targets = targets.detach().to(self.moments)
        rate = (1 - _DECAY) / (1 - _DECAY**self.updates)  # 1 at first, so the start is forgotten
        self.moments.lerp_(torch.stack([targets.mean(), targets.square().mean()]), rate)
        mean, std = self._mean_and_std()
        scale, shift = (old_std / std, (old_mean - mean) / std) if self.updates > 1 else (1, 0)
        layer.weight.mul_(scale)
        layer.bias.mul_(scale).add_(shift)
        return scale, shift

    def _mean_and_std(self) -> tuple[float, float]:
        mean, square = self.moments.tolist()
        return mean, max(square - mean**2, _LEAST_VARIANCE) ** 0.5


def _array(values: Any) -> Any:
    return values if torch.is_tensor(values) else np.asarray(values)
