"""Learners that need no gradients: only how each perturbation of the weights scored."""

from typing import Any

from xrl.algorithms.evolution import ARS, ES
from xrl.train.learners.base import Learner


class ESLearner(Learner):
    def _rule(self, lr: float) -> Any:
        return ES(self.net, lr)


class ARSLearner(Learner):
    def _rule(self, lr: float) -> Any:
        return ARS(self.net, self.config.top_fraction)
