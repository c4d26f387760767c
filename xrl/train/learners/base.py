"""What every learner has."""

import math
from typing import Any

from xrl.train.results import Stats
from xrl.train.rollout import Rollout


class Learner:
    alg: Any
    memory: Any = None

    def __init__(self, net: Any) -> None:
        self.net, self.config = net, net.config

    def learn(self, rollout: Rollout, before: int, steps: int) -> list[Stats]:
        """Learn from what was sampled as the run's steps went from `before` to `steps`."""
        raise NotImplementedError

    def new_memory(self) -> Any:
        raise NotImplementedError


def finite(**stats: Any) -> Stats:
    values = {name: float(value) for name, value in stats.items()}
    for name, value in values.items():
        if not math.isfinite(value):
            raise FloatingPointError(f"{name} is {value}")
    return values
