"""A3C: samplers send gradients, and the trainer is their parameter server (Mnih et al., 2016)."""

from typing import Any

from xrl.train.flows.asynchronous import Asynchronous
from xrl.train.run.results import Stats
from xrl.train.sampling.sampler import Progress, Sample, Sampler, Weights


class GradientSampler(Sampler):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._learners = self.plan.build_learners(self.nets)

    def sample(self, weights: Weights, now: Progress) -> Sample:
        sample = super().sample(weights, now)
        gradients = {
            name: list(self._learners[name].gradients(rollout, now.steps))
            for name, rollout in sample.data.items()
        }
        return sample._replace(data=gradients)


class ParameterServer(Asynchronous):
    SAMPLER = GradientSampler

    def _learn(self, sample: Sample, steps: int) -> dict[str, list[Stats]]:
        return {
            name: [self.learners[name].apply(*each, steps) for each in batches]
            for name, batches in sample.data.items()
        }
