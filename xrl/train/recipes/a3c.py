"""Asynchronous advantage actor-critic (Mnih et al., 2016)."""

from dataclasses import dataclass

from torch import Tensor

from xrl.train.parts import Batch, Envs, Stats, Whole, Workers
from xrl.train.recipes.a2c import A2C


class A3C(A2C):
    """A2C's loss, whose gradient is taken in the samplers, and applied as each is ready."""

    @dataclass(frozen=True, kw_only=True)
    class Config(A2C.Config):
        """A2C whose samplers send gradients, each when it is ready."""

        num_workers: Workers = 2
        num_envs: Envs = 16
        max_lag: Whole | None = None  # older gradients are dropped; by default 4 for each worker

    config: Config
    flow = "gradients"

    def gradient(self, batch: Batch) -> tuple[Tensor, Stats]:
        """In a sampler: the loss's gradient as one vector, and the loss's stats."""
        loss, stats = self.loss(batch)
        return self.optimizer.gradient(loss), stats

    def update(self, batch: Batch) -> Stats:
        self.optimizer.apply_gradient(batch.gradient, self.max_grad_norm)
        return {"gradient_norm": batch.gradient.norm()}
