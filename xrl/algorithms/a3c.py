"""A2C in two halves, which can run in different processes (Mnih et al., 2016). For `xrl.train`."""

from typing import Any

import torch

from xrl.algorithms._flat_adam import FlatAdam
from xrl.algorithms._updates import seeded_update, set_lr
from xrl.algorithms.a2c import A2C


class A3C(A2C):
    """A2C whose `gradient` can be taken in one process, and given to `apply` in another."""

    def __init__(self, model: Any, vf_coeff: float, lr: float, max_grad_norm: float | None) -> None:
        config = {"vf_loss_coeff": vf_coeff, "learning_rate": lr}
        super().__init__(model, config, max_grad_norm=max_grad_norm)
        self.optimizer = FlatAdam(model.parameters(), lr)

    def gradient(
        self, obs: Any, actions: Any, advantages: Any, target_values: Any, entropy_coeff: float
    ) -> tuple[Any, list[float]]:
        """The gradient of the mean loss, and the mean (policy loss, value loss, entropy)."""
        with seeded_update(self):
            total, *parts = self._losses(obs, actions, advantages, target_values, entropy_coeff)
            gradient = self.optimizer.gradient(total / len(actions))
        return gradient.cpu().numpy(), [part.item() / len(actions) for part in parts]

    def apply(self, gradient: Any, lr: float) -> None:
        """Take one step with what `gradient` gave."""
        set_lr(self.optimizer, lr)
        self.optimizer.apply_gradient(torch.as_tensor(gradient), self.max_grad_norm)
