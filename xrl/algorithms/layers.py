"""Layers for the DQN family's models."""

import torch
from torch import Tensor, nn


class NoisyLinear(nn.Module):
    """A linear layer with learned, factorised Gaussian noise (Fortunato et al., 2018).

    Each call in training mode draws new noise. Evaluation mode uses none.

    Args:
        sigma: The noise's initial scale, which is divided by the root of `in_features`.
    """

    def __init__(self, in_features: int, out_features: int, sigma: float = 0.5) -> None:
        super().__init__()
        scale = in_features**-0.5
        self.weight = nn.Parameter(torch.empty(out_features, in_features).uniform_(-scale, scale))
        self.bias = nn.Parameter(torch.empty(out_features).uniform_(-scale, scale))
        self.weight_sigma = nn.Parameter(torch.full_like(self.weight, sigma * scale))
        self.bias_sigma = nn.Parameter(torch.full_like(self.bias, sigma * scale))

    def forward(self, x: Tensor) -> Tensor:
        """Map [..., in_features] to [..., out_features]."""
        if not self.training:
            return nn.functional.linear(x, self.weight, self.bias)
        noise = self.weight.new_empty(sum(self.weight.shape)).normal_()
        rows, columns = (noise.sign() * noise.abs().sqrt()).split(list(self.weight.shape))
        weight = self.weight + self.weight_sigma * torch.outer(rows, columns)
        return nn.functional.linear(x, weight, self.bias + self.bias_sigma * rows)


class DuelingHead(nn.Module):
    """A state's value plus centred advantages (Wang et al., 2016).

    It gives [B, actions], or with `atoms`, the [B, actions, atoms] that Rainbow takes.

    Args:
        actions: How many actions there are.
        atoms: How many atoms each action's distribution of values has.
        noisy: Use `NoisyLinear` layers.
    """

    def __init__(
        self, in_features: int, actions: int, *, atoms: int | None = None, noisy: bool = False
    ) -> None:
        super().__init__()
        linear = NoisyLinear if noisy else nn.Linear
        self._width = atoms or 1
        self._categorical = atoms is not None
        self.value = linear(in_features, self._width)
        self.advantage = linear(in_features, int(actions) * self._width)

    def forward(self, x: Tensor) -> Tensor:
        """The actions' values, or their logits, from features [B, in_features]."""
        advantage = self.advantage(x).unflatten(-1, (-1, self._width))
        q = self.value(x).unsqueeze(-2) + advantage - advantage.mean(-2, keepdim=True)
        return q if self._categorical else q.squeeze(-1)
