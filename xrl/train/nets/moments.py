"""The running statistics that normalise observations and rewards."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from xrl.utils._arrays import Array


class Moments(NamedTuple):
    """What normalising needs to know of some rows."""

    rows: int
    mean: Array
    var: Array

    @classmethod
    def of(cls, values: Array) -> "Moments":
        return cls(len(values), values.mean(0, np.float64), values.var(0, np.float64))

    def add_to(self, seen: Tensor, mean: Tensor, var: Tensor) -> None:
        """Update a running count, mean and variance, in place."""
        share = self.rows / (int(seen) + self.rows)
        shift = torch.tensor(self.mean).to(mean) - mean
        var.lerp_(torch.tensor(self.var).to(var), share)
        var.add_(shift.square() * share * (1 - share))
        mean.add_(shift * share)
        seen.add_(self.rows)
