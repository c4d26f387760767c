"""Samplers send gradients, and the trainer is their parameter server (Mnih et al., 2016)."""

from collections import defaultdict
from typing import Any

import torch

from xrl.train.flows.asynchronous import Asynchronous
from xrl.train.learning.batch import Batch
from xrl.train.learning.learner import mean_stats
from xrl.train.learning.recipe import Recipe
from xrl.train.run.results import Means
from xrl.train.sampling.sampler import Progress, Sample, Sampler, Weights
from xrl.train.spec import RunSpec
from xrl.train.torch_state import seeded


class GradientSampler(Sampler):
    def __init__(self, spec: RunSpec, recipes: dict[str, Recipe] | None) -> None:
        super().__init__(spec, recipes)
        for name in () if recipes else spec.trained:
            self.recipes[name].setup()

    def sample(self, weights: Weights, now: Progress) -> Sample:
        """Its data is each policy's gradients, and the means of their statistics."""
        sample, data = super().sample(weights, now), {}
        for name, rollout in sample.data.items():
            recipe: Any = self.recipes[name]
            gradients, all_stats = [], defaultdict(list)
            with seeded(self._new_seed()):
                for batch in recipe.batches(rollout, range(now.steps, now.steps + sample.steps)):
                    gradient, stats = recipe.gradient(batch)
                    gradients.append(gradient.cpu().numpy())
                    for key, value in stats.items():
                        all_stats[key].append(value.detach())
            data[name] = gradients, mean_stats(all_stats)
        return sample._replace(data=data)


class ParameterServer(Asynchronous):
    """A recipe's `gradient(batch)` runs in the samplers. Its `update` gets `batch.gradient`."""

    sampler_class = GradientSampler
    methods = ("gradient",)

    def _learn(self, sample: Sample, steps: int) -> dict[str, Means]:
        stats = {}
        for name, (gradients, means) in sample.data.items():
            learner = self.learners[name]
            batches = (
                Batch(gradient=torch.tensor(g, device=self.config.device)) for g in gradients
            )
            stats[name] = means | learner.learn_batches(batches)
        return stats
