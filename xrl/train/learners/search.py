"""Learners that need no gradients: only how each perturbation of the weights scored."""

from typing import Any

from xrl.algorithms.evolution import ARS, ES
from xrl.train.config import at
from xrl.train.learners.base import Learner


class ESLearner(Learner):
    def __init__(self, net: Any) -> None:
        super().__init__(net)
        self.alg = ES(net, at(self.config.lr, 0))


class ARSLearner(Learner):
    def __init__(self, net: Any) -> None:
        super().__init__(net)
        self.alg = ARS(net, self.config.top_fraction)
