"""A2C in two halves, which can run in different processes (Mnih et al., 2016). For `xrl.train`."""

from typing import Any

import torch

from xrl.algorithms._common import set_lr, step, update
from xrl.algorithms.a2c import A2C


class A3C(A2C):
    def gradients(
        self, obs: Any, actions: Any, advantages: Any, target_values: Any, entropy_coeff: float
    ) -> tuple[list[Any], list[float]]:
        """The gradient of the mean loss, and the mean (policy loss, value loss, entropy)."""
        with update(self):
            total, *parts = self._losses(obs, actions, advantages, target_values, entropy_coeff)
            found = torch.autograd.grad(total / len(actions), self._weights(), allow_unused=True)
        gradients = [None if each is None else each.cpu().numpy() for each in found]
        return gradients, [part.item() / len(actions) for part in parts]

    def apply(self, gradients: list[Any], lr: float | None = None) -> None:
        set_lr(self.optimizer, lr)
        for weight, each in zip(self._weights(), gradients, strict=True):
            weight.grad = (
                None if each is None else torch.empty_like(weight).copy_(torch.as_tensor(each))
            )
        step(self.optimizer, self._weights(), self.max_grad_norm)

    def _weights(self) -> list[Any]:
        return [
            weight for weight in self.optimizer.param_groups[0]["params"] if weight.requires_grad
        ]
