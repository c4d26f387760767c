"""What every learner has."""

import math
from typing import Any

import torch

from xrl.algorithms._flat_adam import FlatAdam
from xrl.algorithms._updates import set_lr
from xrl.train.config.fields import at
from xrl.train.rollout import Rollout
from xrl.train.run.results import Stats


class Learner:
    def __init__(self, net: Any) -> None:
        self.net, self.config = net, net.config
        self.alg = self._rule(at(self.config.lr, 0))
        for name, part in [*vars(self.alg).items()]:
            if type(part) is torch.optim.Adam:
                (group,) = part.param_groups
                setattr(self.alg, name, FlatAdam(group["params"], group["lr"], group["eps"]))
        self.memory = self.new_memory()
        self.updated_until = 0  # the step up to which it has had its updates

    def learn(self, rollout: Rollout, before: int, steps: int) -> list[Stats]:
        """Learn from what was sampled as the run's steps went from `before` to `steps`."""
        raise NotImplementedError

    def new_memory(self) -> Any:
        return None

    def _schedule(self, steps: int) -> None:
        for part in vars(self.alg).values():
            if isinstance(part, torch.optim.Optimizer):
                set_lr(part, at(self.config.lr, steps))
        if hasattr(self.alg, "entropy_coef"):
            self.alg.entropy_coef = at(self.config.entropy_coeff, steps)

    def _rule(self, lr: float) -> Any:
        raise NotImplementedError


def finite(**stats: Any) -> Stats:
    values = {name: float(value) for name, value in stats.items()}
    for name, value in values.items():
        if not math.isfinite(value):
            raise FloatingPointError(f"{name} is {value}")
    return values
