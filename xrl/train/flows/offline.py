"""Rounds in which nothing is sampled: each step is one update from the dataset."""

from typing import Any

from xrl.train.flows.base import Flow
from xrl.train.flows.synchronous import Synchronous
from xrl.train.learning.learner import Learner
from xrl.train.learning.offline import WithDataset
from xrl.train.run.results import Means, Round
from xrl.train.sampling.collector import RolloutCollector
from xrl.train.sampling.multi_agent import MultiAgentCollector
from xrl.train.sampling.sampler import Progress, Sampler

_NO_ENVS = "An offline algorithm has no training envs."


class Evaluator(Sampler):
    """A sampler with no envs but those of evaluations."""

    def _make_collector(self) -> RolloutCollector:
        return MultiAgentCollector(self.spec, self.nets, [])


class OfflineFlow(Flow):
    sampler_class = Evaluator
    settings, methods = ("dataset",), ("dataset_batches",)

    def round(self, now: Progress) -> Round:
        count = self.config.rollout_length
        stats = {name: _learn(each, now.steps, count) for name, each in self.learners.items()}
        return self._report({}, stats)._replace(steps=count)

    def set_env_attr(self, name: str, value: Any) -> None:
        raise ValueError(_NO_ENVS)

    def call_envs(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        raise ValueError(_NO_ENVS)


class Pretraining(Synchronous):
    """The run's first `pretrain_updates` steps are offline, and the rest are the env's."""

    settings, methods = ("dataset", "pretrain_updates"), ("dataset_batches",)

    def round(self, now: Progress) -> Round:
        count = min(self.config.pretrain_updates - now.steps, self.config.rollout_length)
        if count <= 0:
            return super().round(now)
        stats = {name: _learn(each, now.steps, count) for name, each in self.learners.items()}
        return self._report({}, stats)._replace(steps=count)


def _learn(learner: Learner, steps: int, count: int) -> Means:
    assert isinstance(learner.recipe, WithDataset)
    learner.advance(steps + count)
    return learner.learn_batches(learner.recipe.dataset_batches(count))
