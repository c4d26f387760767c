"""Adam on all of a model's weights as one vector.

torch's makes a dozen calls for each tensor, which is half of a small network's update.
"""

import math
from collections.abc import Iterable

import torch
from torch import Tensor


class FlatAdam(torch.optim.Optimizer):
    """Owns Adam's moments for all the weights, as flat vectors.

    Use `gradient` and `apply_gradient`, or `optimizer_step`, in place of `backward` and `step`.
    """

    def __init__(self, weights: Iterable[Tensor], lr: float, eps: float = 1e-8) -> None:
        self._weights = [weight for weight in weights if weight.requires_grad]
        # The step is worked out here and added to the weights, which stay tensors of their own.
        self._step = torch.cat([weight.new_zeros(weight.numel()) for weight in self._weights])
        pieces = self._step.split([weight.numel() for weight in self._weights])
        self._pieces = [p.view(w.shape) for p, w in zip(pieces, self._weights, strict=True)]
        super().__init__([self._step], {"lr": lr, "eps": eps, "betas": (0.9, 0.999)})
        mean, square = torch.zeros_like(self._step), torch.zeros_like(self._step)
        self.state[self._step] = {"count": 0, "mean": mean, "square": square}

    def gradient(self, loss: Tensor) -> Tensor:
        """The gradient of `loss`, as one vector."""
        parts = torch.autograd.grad(loss, self._weights, materialize_grads=True)
        return torch.cat([part.reshape(-1) for part in parts])

    def apply_gradient(self, gradient: Tensor, max_norm: float | None = None) -> None:
        """Take one Adam step with a flat gradient, clipped to `max_norm` if that is given."""
        (group,), state = self.param_groups, self.state[self._step]
        (first, second), gradient = group["betas"], gradient.to(self._step)
        scale = min(max_norm / (float(gradient.norm()) + 1e-6), 1.0) if max_norm else 1.0
        state["count"] += 1
        mean = state["mean"].mul_(first).add_(gradient, alpha=(1 - first) * scale)
        square = state["square"].mul_(second)
        square.addcmul_(gradient, gradient, value=(1 - second) * scale**2)
        root = math.sqrt(1 - second ** state["count"])
        torch.div(mean, square.sqrt().add_(group["eps"] * root), out=self._step)
        rate = group["lr"] * root / (1 - first ** state["count"])
        with torch.no_grad():
            torch._foreach_add_(self._weights, self._pieces, alpha=-rate)
