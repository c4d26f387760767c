"""Samplers play with perturbed weights. A perturbation is named by its place in a noise table."""

import time
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from xrl.train.flows.base import Flow
from xrl.train.learning.batch import Batch
from xrl.train.run.checkpoints import log
from xrl.train.run.results import Episode, Round
from xrl.train.sampling.multi_agent import MultiAgentCollector
from xrl.train.sampling.sampler import Progress, Sample, Sampler, Weights
from xrl.train.spec import RunSpec
from xrl.train.torch_state import seed_from
from xrl.utils._arrays import Array


class EvolutionSampler(Sampler):
    _collector: MultiAgentCollector

    def try_perturbations(
        self,
        weights: Weights,
        now: Progress,
        noise: Array,
        sigma: float,
        trials: list[tuple[int, int]],
    ) -> Sample:
        """For each (place, seed), the returns with that noise added and subtracted."""
        began = time.monotonic()
        self._prepare(weights, 0)
        self.set_env_attributes(now.env_attributes)
        (name,) = self.spec.trained
        net, collector = self.nets[name], self._collector
        episodes: list[Episode] = []
        centre = torch.cat([weight.detach().flatten() for weight in _trainable(net)])
        try:
            for place, seed in trials:
                step = sigma * torch.tensor(noise[place : place + len(centre)]).to(centre)
                for vector in (centre + step, centre - step):  # the same seed makes them comparable
                    _set_weights(net, vector)
                    with self._acting(False, seed_from(seed)):
                        episodes += collector.play({seed: seed}, explore=False).values()
        finally:
            _set_weights(net, centre)
            rollouts = collector.take_rollouts()
        returns = np.reshape([e.policies.get(name, e.reward) for e in episodes], (-1, 2))
        steps = sum(episode.length for episode in episodes)
        obs_stats, seconds = self._obs_stats(rollouts), time.monotonic() - began
        return Sample(steps, episodes, obs_stats, {}, returns, self.restarts, seconds)

    def _make_collector(self) -> MultiAgentCollector:
        """One env, since each episode has other weights. It records only for normalisation."""
        recorded = [name for name in self.spec.trained if self.recipes[name].config.normalize_obs]
        collector = MultiAgentCollector(self.spec, self.nets, recorded)
        self._add_envs(collector, self.spec.env, 1, self._limit)
        return collector


class Evolution(Flow):
    """A recipe's `scores(returns)` weighs each direction. Its `update` gets their weighted sum."""

    sampler_class = EvolutionSampler
    settings = ("sigma", "noise_size")
    methods = ("scores",)
    one_learner = True

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        ((self._name, self._learner),) = self.learners.items()
        self._recipe = cast(Any, self._learner.recipe)  # with `settings` and `methods`
        self._size = sum(weight.numel() for weight in _trainable(self._recipe.net))
        length = self._recipe.config.noise_size + self._size
        self._noise = np.random.default_rng(self.config.seed).standard_normal(length, np.float32)
        self._shared = self.samplers.share(self._noise)

    @classmethod
    def check(cls, spec: RunSpec) -> None:
        super().check(spec)
        if spec.env.info.num_envs or spec.config.env_actors:
            raise ValueError(
                f"{spec.name} plays each episode with other weights, so it takes neither a vector "
                "env nor env_actors. Give a single env, and use num_workers."
            )
        policy = spec.policies[spec.trained[0]]
        config, defaults = policy.config, policy.recipe.Config()
        for key in ("gamma", "reward_scale", "normalize_reward"):
            if getattr(config, key) != getattr(defaults, key):
                log.warning("%s compares whole episodes' returns, and ignores %s.", spec.name, key)

    def round(self, now: Progress) -> Round:
        config, weights = self._recipe.config, self.weights()
        rng = np.random.default_rng([config.seed, now.steps, 1])
        trials = rng.integers([config.noise_size, 2**31], size=(config.batch_size, 2))
        shares = np.array_split(trials, min(len(self.samplers), len(trials)))
        arguments = weights, now, self._shared, config.sigma
        calls = [
            self.samplers.call(index, "try_perturbations", *arguments, share.tolist())
            for index, share in enumerate(shares)
        ]
        samples = {call.index: call.get() for call in calls}
        returns = np.concatenate([sample.data for sample in samples.values()])
        if not np.isfinite(returns).all():
            raise FloatingPointError("a return is nan or inf")
        direction = np.zeros(self._size)
        for score, (place, _) in zip(self._recipe.scores(returns), trials, strict=True):
            direction += score * self._noise[place : place + self._size]
        batch = Batch(direction=torch.tensor(direction, dtype=torch.float32, device=config.device))
        means = {"return_std": (float(returns.std()), 1), **self._learner.learn_batches([batch])}
        return self._report(samples, {self._name: means})


def _trainable(net: nn.Module) -> list[Tensor]:
    return [weight for weight in net.parameters() if weight.requires_grad]


def _set_weights(net: nn.Module, vector: Tensor) -> None:
    weights = _trainable(net)
    pieces = vector.split_with_sizes([weight.numel() for weight in weights])
    for weight, piece in zip(weights, pieces, strict=True):
        weight.detach().copy_(piece.reshape(weight.shape))
