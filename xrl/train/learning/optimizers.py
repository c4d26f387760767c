"""Optimizers whose whole step is arithmetic on tensors, so that it can be compiled.

torch's own Adam and RMSprop read their step count and learning rate into Python.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor


class Optimizer(torch.optim.Optimizer):
    """Takes the gradient of all its weights as one vector, in place of `backward` and `step`."""

    def __init__(self, weights: Iterable[Tensor], lr: float | Tensor, **settings: Any) -> None:
        self._weights = [weight for weight in weights if weight.requires_grad]
        self._sizes = [weight.numel() for weight in self._weights]
        self._lr = lr
        super().__init__(self._state_keys(), {"lr": float(lr), **settings})

    def gradient(self, loss: Tensor) -> Tensor:
        """The gradient of `loss`, as one vector."""
        parts = torch.autograd.grad(loss, self._weights, materialize_grads=True)
        return torch.cat([part.reshape(-1) for part in parts])

    @torch.no_grad()
    def apply_gradient(self, gradient: Tensor, max_norm: float | None = None) -> None:
        """Take one step with such a vector, clipped to `max_norm` if that is given."""
        if max_norm:
            gradient = gradient * (max_norm / (gradient.norm() + 1e-6)).clamp(max=1)
        torch._foreach_sub_(self._weights, self._like_weights(self._step(gradient)))

    def _like_weights(self, vector: Tensor) -> list[Tensor]:
        pieces = zip(vector.split_with_sizes(self._sizes), self._weights, strict=True)
        return [piece.view_as(weight) for piece, weight in pieces]

    def _state_keys(self) -> list[Tensor]:
        """The tensors under which `state` is kept. They decide the form of `state_dict`."""
        return self._weights

    def _step(self, gradient: Tensor) -> Tensor:
        """What to subtract from the weights, as one vector."""
        raise NotImplementedError


class SGD(Optimizer):
    """Plain gradient descent. `lr` is a number, or a tensor from the recipe's `scheduled`."""

    def __init__(self, weights: Iterable[Tensor], lr: float | Tensor) -> None:
        super().__init__(weights, lr)

    def _step(self, gradient: Tensor) -> Tensor:
        return gradient * self._lr


class Adam(Optimizer):
    """Takes the steps of `torch.optim.Adam`. `lr` is as for `SGD`."""

    def __init__(
        self,
        weights: Iterable[Tensor],
        lr: float | Tensor,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
    ) -> None:
        super().__init__(weights, lr, betas=betas, eps=eps)
        self._betas, self._eps = betas, eps
        (self._key,) = self.param_groups[0]["params"]
        mean, square = torch.zeros_like(self._key), torch.zeros_like(self._key)
        self.state[self._key] = {"mean": mean, "square": square}
        self._count = self._key.new_zeros((), dtype=torch.float64)

    def state_dict(self) -> dict[str, Any]:
        saved = super().state_dict()
        return {**saved, "state": {0: {**saved["state"][0], "count": int(self._count)}}}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self._count.fill_(self.state[self._key].pop("count"))

    def _state_keys(self) -> list[Tensor]:
        # One vector for all weights: a dozen calls for each would be half of a small net's update.
        return [self._weights[0].new_zeros(sum(self._sizes))]

    def _step(self, gradient: Tensor) -> Tensor:
        (first, second), state = self._betas, self.state[self._key]
        self._count.add_(1)
        mean = _average(state["mean"], gradient, first)
        square = _average(state["square"], gradient * gradient, second)
        root: Tensor = (1 - second**self._count).sqrt()
        rate: Tensor = self._lr * root / (1 - first**self._count)
        return mean / (square.sqrt() + (self._eps * root).to(mean)) * rate.to(mean)


class RMSprop(Optimizer):
    """Takes the steps of `torch.optim.RMSprop`, without momentum. `lr` is as for `SGD`."""

    def __init__(
        self, weights: Iterable[Tensor], lr: float | Tensor, alpha: float = 0.99, eps: float = 1e-8
    ) -> None:
        super().__init__(weights, lr, alpha=alpha, eps=eps, momentum=0)
        self._alpha, self._eps = alpha, eps

    def _step(self, gradient: Tensor) -> Tensor:
        squares = []
        for weight, part in zip(self._weights, self._like_weights(gradient), strict=True):
            state = self.state[weight]
            if not state:  # as in torch's, whose saved states this loads
                state["square_avg"] = torch.zeros_like(weight)
            squares.append(_average(state["square_avg"], part * part, self._alpha).reshape(-1))
        return gradient / (torch.cat(squares).sqrt() + self._eps) * self._lr


def _average(running: Tensor, new: Tensor, decay: float) -> Tensor:
    """Update a running average in place, and round what has nearly vanished to 0.

    A dead ReLU's gradient is 0. Its averages would sink to subnormal numbers and stay there, and
    Intel's CPUs compute with those many times more slowly.
    """
    return running.copy_(running.lerp(new, 1 - decay).hardshrink(1e-30))
