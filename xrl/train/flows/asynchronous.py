"""The learner takes whichever rollout is ready, while the samplers play on."""

from typing import Any, ClassVar

from xrl.train.flows.actor_group import Call, first
from xrl.train.flows.base import Flow
from xrl.train.run.results import Means, Round
from xrl.train.sampling.sampler import Progress, Sample


class Asynchronous(Flow):
    """Each sampler has one call in flight: a queued call would carry weights that go stale.

    The lag of a rollout is how many others were learned from since its weights were sent.
    """

    settings: ClassVar[tuple[str, ...]] = ("max_lag",)

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._calls: dict[Call, int] = {}  # oldest first, with the version of their weights
        self._version = 0
        self._restores: int | None = None

    def round(self, now: Progress) -> Round:
        if self._restores != now.restores:  # what is in flight is from before a restore
            self._calls, self._restores = {}, now.restores
        self._call_idle_samplers(now)
        try:
            call = first(list(self._calls))
        except Exception:
            self._calls = {}  # or the next round would meet the same failure
            raise
        lag = self._version - self._calls.pop(call)
        sample = call.get()
        if not self.samplers.is_local:
            self._call_idle_samplers(now)
        if lag > self._max_lag():
            return self._report({call.index: sample}, {})._replace(dropped=sample.steps)
        stats = self._learn(sample, now.steps)
        self._version += 1
        return self._report({call.index: sample}, stats, lag)

    def restart_samplers(self) -> None:
        super().restart_samplers()
        self._calls = {}

    def _call_idle_samplers(self, now: Progress) -> None:
        idle = sorted(set(range(len(self.samplers))) - {call.index for call in self._calls})
        weights = self.weights() if idle else None
        for index in idle:
            self._calls[self._request_sample(index, weights, now)] = self._version

    def _request_sample(self, index: int, weights: Any, now: Progress) -> Call:
        return self.samplers.call(index, "sample", weights, now)

    def _max_lag(self) -> float:
        limit: int | None = self.config.max_lag
        return 4 * len(self.samplers) if limit is None else limit

    def _learn(self, sample: Sample, steps: int) -> dict[str, Means]:
        after = steps + sample.steps
        return {n: self.learners[n].learn(data, after) for n, data in sample.data.items()}
