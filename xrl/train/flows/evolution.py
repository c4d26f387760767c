"""ES and ARS: a perturbation is named by its place in a noise table that all samplers share."""

from typing import Any

import numpy as np
import torch

from xrl.algorithms.evolution import get_flat_weights, set_flat_weights
from xrl.train.config.fields import at
from xrl.train.flows.base import Flow
from xrl.train.learners.base import finite
from xrl.train.run.results import Episode, Round
from xrl.train.sampling.sampler import Progress, Sample, Sampler, Weights
from xrl.utils._arrays import Array


class SearchSampler(Sampler):
    MOST_ENVS = 1

    def try_out(self, weights: Weights, noise: Array, trials: list[tuple[int, int]]) -> Sample:
        """For each (place, seed), the returns with that noise added and subtracted."""
        self._prepare(weights, 0)
        (name,) = self.plan.trained
        net = self.nets[name]
        arena = self._new_arena([name] if net.config.normalize_obs else [])  # for the moments alone
        episodes: list[Episode] = []
        tables, centre = self._tables["train"], get_flat_weights(net)
        try:
            for place, seed in trials:
                direction = torch.tensor(noise[place : place + len(centre)]).to(centre)
                step = net.config.sigma * direction
                for vector in (centre + step, centre - step):  # the same seed makes them comparable
                    set_flat_weights(net, vector)
                    episodes += self._play(arena, tables, {seed: seed}, explore=False).values()
        finally:
            set_flat_weights(net, centre)
        returns = np.reshape([e.policies.get(name, e.reward) for e in episodes], (-1, 2))
        steps, moments = sum(e.length for e in episodes), self._moments(arena.collect([]))
        return Sample(steps, episodes, moments, returns, self.incarnation)


class Search(Flow):
    SAMPLER = SearchSampler

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        ((self._name, self._learner),) = self.learners.items()
        self._size = len(get_flat_weights(self._learner.net))
        length = self._learner.config.noise_size + self._size
        self._noise = np.random.default_rng(self.config.seed).standard_normal(length, np.float32)
        self._shared = self.samplers.share(self._noise)

    def round(self, now: Progress) -> Round:
        config, weights = self._learner.config, self.weights()
        rng = np.random.default_rng([config.seed, now.steps, 1])
        trials = rng.integers([config.noise_size, 2**31], size=(config.batch_size, 2))
        shares = np.array_split(trials, min(len(self.samplers), len(trials)))
        calls = [
            self.samplers.call(index, "try_out", weights, self._shared, share.tolist())
            for index, share in enumerate(shares)
        ]
        samples = {call.index: call.get() for call in calls}
        returns = np.concatenate([sample.data for sample in samples.values()])
        stats = finite(return_std=returns.std())
        directions = [self._noise[place : place + self._size] for place, _ in trials]
        self._learner.alg.learn(directions, returns, at(config.lr, now.steps))
        return self._report(samples, {self._name: [stats]})
