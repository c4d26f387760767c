"""Distributions over actions. With small networks, torch's own cost as much as the network."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.distributions import Distribution

_HALF_LOG_TAU = 0.5 * math.log(2 * math.pi)


class Choices(Distribution):
    """One choice from logits [B, options], or several from [B, choices, options]."""

    def __init__(self, logits: Tensor) -> None:
        super().__init__(logits.shape[:1], logits.shape[1:-1], validate_args=False)
        self.logits = logits.log_softmax(-1)

    @property
    def mode(self) -> Tensor:
        return self.logits.argmax(-1)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        noise = self.logits.new_empty((*sample_shape, *self.logits.shape)).exponential_()
        return (self.logits.exp() / noise).argmax(-1)

    def log_prob(self, action: Tensor) -> Tensor:
        each = self.logits.gather(-1, action.unsqueeze(-1))
        return each.sum((1, 2)) if self.event_shape else each.squeeze(1)

    def entropy(self) -> Tensor:
        return -(self.logits.exp() * self.logits).flatten(1).sum(1)


class Gaussian(Distribution):
    """Independent normals, with a mean [B, D] and a deviation that broadcasts to it."""

    def __init__(self, mean: Tensor, std: Tensor) -> None:
        super().__init__(mean.shape[:1], mean.shape[1:], validate_args=False)
        self._mean, self._std = mean, std
        each = std if std.shape[-1:] == mean.shape[1:] else std.expand_as(mean)
        self._log_scale = each.log().sum(-1) + _HALF_LOG_TAU * mean.shape[1]

    @property
    def mode(self) -> Tensor:
        return self._mean

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        mean = self._mean.expand(*sample_shape, -1, -1) if sample_shape else self._mean
        return torch.addcmul(mean, self._std, torch.randn_like(mean))

    def log_prob(self, action: Tensor) -> Tensor:
        distance = (action - self._mean) / self._std
        return torch.sub(-self._log_scale, (distance * distance).sum(1), alpha=0.5)

    def entropy(self) -> Tensor:
        return (self._log_scale + 0.5 * self._mean.shape[1]).expand(len(self._mean))
