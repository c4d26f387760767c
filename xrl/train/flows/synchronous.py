"""All samplers play with the same weights, and then the learners learn. It repeats exactly."""

from xrl.train.flows.base import Flow
from xrl.train.rollout import Rollout
from xrl.train.run.results import Round
from xrl.train.sampling.sampler import Progress


class Synchronous(Flow):
    def round(self, now: Progress) -> Round:
        samples = self.samplers.each("sample", self.weights(), now)
        steps, stats = now.steps + sum(sample.steps for sample in samples), {}
        for name, learner in self.learners.items():
            if rollouts := [sample.data[name] for sample in samples if name in sample.data]:
                stats[name] = learner.learn(Rollout.join(rollouts), steps)
        return self._report(dict(enumerate(samples)), stats)
