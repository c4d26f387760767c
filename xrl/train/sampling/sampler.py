"""What plays the envs: in an actor, or with `num_workers=0` in the trainer's own process."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch

import xrl
from xrl.remote import job_context
from xrl.train.envs.maker import EnvMaker
from xrl.train.learning.compiled import CompiledChooser
from xrl.train.learning.recipe import Recipe, set_progress
from xrl.train.nets.base import Net
from xrl.train.nets.moments import Moments
from xrl.train.rollout import Rollout
from xrl.train.run.results import Episode
from xrl.train.sampling.collector import MAX_EPISODE_STEPS, RolloutCollector
from xrl.train.sampling.hindsight import Hindsight
from xrl.train.sampling.multi_agent import EnvSlot, MultiAgentCollector
from xrl.train.sampling.vector import VectorCollector
from xrl.train.spec import RunSpec
from xrl.train.torch_state import seed_from, seeded
from xrl.utils._arrays import Array

Weights = dict[str, dict[str, Array]] | None  # None where the sampler has the trainer's own nets
_LARGEST_REWARD = 10  # after normalising


class EnvAttributes(NamedTuple):
    """All that `Trainer.set_env_attr` has set. Each call carries it, for a sampler that is new."""

    version: int
    values: dict[str, Any]


class Progress(NamedTuple):
    """Where the run is."""

    steps: int
    restores: int  # when it changes, envs start afresh
    env_attributes: EnvAttributes


class Sample(NamedTuple):
    steps: int
    episodes: list[Episode]
    obs_stats: dict[str, Moments]
    return_stats: dict[str, Moments]
    data: Any  # for the learners; by default, each policy's rollout
    restarts: int  # of its sampler, so far
    seconds: float = 0.0  # that it took


class Sampler:
    """Owns a share of the envs, and nets to act in them. A flow calls it, with new weights."""

    def __init__(self, spec: RunSpec, recipes: dict[str, Recipe] | None) -> None:
        self.spec, self.recipes = spec, recipes or spec.build_recipes()
        self.nets = {name: recipe.net for name, recipe in self.recipes.items()}
        context = None if recipes else xrl.context()
        self.index, self.incarnation = (context.index, context.incarnation) if context else (0, 0)
        job = job_context.job if context else None
        #: A move to another worker begins an incarnation too, but is no restart.
        self.restarts = job.setup.assignment.restarts if job else 0
        self._peers = max(spec.config.num_workers, 1)
        self._num_envs = len(range(self.index, spec.config.num_envs, self._peers))
        self._limit = spec.config.max_episode_len or MAX_EPISODE_STEPS
        self._restores: int | None = None
        self._evaluator: RolloutCollector | None = None
        # Not in actors: each would start a compiler, and waiting for it could pass step_timeout.
        self._chooser = CompiledChooser(recipes[spec.trained[0]]) if recipes else None
        self._restores_seen = self._attributes_version = 0
        self._hindsight_goals = spec.policies[spec.trained[0]].hindsight_goals
        self._hindsight: Hindsight | None = None
        self._collector = self._make_collector()

    def __getstate__(self) -> tuple[RunSpec]:
        """A sampler that is moved builds its envs anew: many pickle only their arguments."""
        return (self.spec,)

    def __setstate__(self, state: tuple[RunSpec]) -> None:
        type(self).__init__(self, *state, None)

    def sample(self, weights: Weights, now: Progress) -> Sample:
        """Step each env `rollout_length` times."""
        began = time.monotonic()
        self._prepare(weights, now.steps)
        self.set_env_attributes(now.env_attributes)
        config, is_fresh = self.spec.config, self._restores != now.restores
        self._restores = None  # until the end, since an error leaves the envs unfit
        if self._chooser and self._restores_seen != now.restores:
            self._chooser.restart()
        self._restores_seen = now.restores
        if is_fresh:
            # The incarnation counts, or a restarted sampler would repeat its episodes.
            key = [config.seed, now.steps, self.index, self.incarnation]
            self._rng = np.random.default_rng(key)
        with self._acting(True, self._new_seed()):
            if is_fresh:
                self._collector.reset(self._new_seed())
            rollouts, episodes, steps, returns = self._collector.collect(config.rollout_length)
        if self._hindsight_goals:
            rollouts = {name: self._with_hindsight(name, each) for name, each in rollouts.items()}
        for name, rollout in rollouts.items():
            _check_finite(self.nets[name], rollout)
        stats = {name: Moments.of(each) for name, each in returns.items() if len(each)}
        for name, rollout in rollouts.items():
            rollouts[name] = rollout._replace(reward=self._scaled(name, rollout.reward, stats))
        self._restores = now.restores
        obs_stats, seconds = self._obs_stats(rollouts), time.monotonic() - began
        return Sample(steps, episodes, obs_stats, stats, rollouts, self.restarts, seconds)

    def set_env_attributes(self, attributes: EnvAttributes) -> None:
        if attributes.version > self._attributes_version:
            for name, value in attributes.values.items():
                self._collector.set_attr(name, value)
            self._attributes_version, self._hindsight = attributes.version, None

    def call_envs(
        self, attributes: EnvAttributes, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> list[Any]:
        self.set_env_attributes(attributes)
        return self._collector.call(name, *args, **kwargs)

    def evaluate(
        self, weights: Weights, steps: int, seeds: dict[int, int], explore: bool, seconds: float
    ) -> dict[int, Episode]:
        """Play an episode from each seed to its end, so that short ones are not favoured."""
        self._prepare(weights, steps)
        maker = self.spec.eval_env
        if maker.instance is not None and maker.instance is self.spec.env.instance:
            self._restores = None  # there is only the one vector env, so training starts afresh
        if maker.info.num_envs:
            self._evaluator = self._evaluator or VectorCollector(maker, 0, self._limit, self.nets)
        else:
            self._evaluator = self._evaluator or MultiAgentCollector(
                self.spec, self.nets, [], evaluating=True
            )
            self._add_envs(self._evaluator, maker, min(len(seeds), self._num_envs), self._limit)
        with self._acting(explore, seed_from(*seeds.values())):
            return self._evaluator.play(seeds, explore, time.monotonic() + seconds)

    def close(self) -> None:
        try:
            self._collector.close()
        finally:
            if self._evaluator:
                self._evaluator.close()

    def _make_collector(self) -> RolloutCollector:
        spec = self.spec
        whole_episodes = any(spec.policies[name].recipe.whole_episodes for name in spec.trained)
        whole_episodes |= bool(self._hindsight_goals)
        limit = self._limit if whole_episodes else spec.config.max_episode_len
        if spec.is_vectorized:
            config = spec.policies[spec.trained[0]].config
            gamma = config.gamma if config.normalize_reward else None
            return VectorCollector(
                spec.env, self._num_envs, limit, self.nets, whole_episodes, self._chooser, gamma
            )
        collector = MultiAgentCollector(spec, self.nets, spec.trained, self.index)
        self._add_envs(collector, spec.env, self._num_envs, limit)
        return collector

    def _add_envs(
        self, collector: RolloutCollector, maker: EnvMaker, count: int, limit: int | None
    ) -> None:
        assert isinstance(collector, MultiAgentCollector)
        while len(collector.slots) < count:
            collector.slots.append(EnvSlot(maker.single(limit)))

    @contextmanager
    def _acting(self, explore: bool, seed: int) -> Iterator[None]:
        with ExitStack() as stack, seeded(seed):
            for net in self.nets.values():
                stack.enter_context(net.acting(explore))
            yield

    def _prepare(self, weights: Weights, steps: int) -> None:
        for name, recipe in self.recipes.items():
            if weights:
                recipe.net.set_weights(weights[name])
            set_progress(recipe, steps, self.index / max(self._peers - 1, 1))

    def _with_hindsight(self, name: str, rollout: Rollout) -> Rollout:
        if not self._hindsight:
            layout = self.nets[name].layout
            self._hindsight = Hindsight(layout, self._collector, self._hindsight_goals)
        return self._hindsight.extend(rollout, self._rng)

    def _new_seed(self) -> int:
        return int(self._rng.integers(2**31))

    def _scaled(self, name: str, reward: Array, latest: dict[str, Moments]) -> Array:
        """The rewards that a policy learns from."""
        config = self.recipes[name].config
        if config.normalize_reward:  # with this sample's returns too, since it may be the first
            running = self.nets[name].returns.cpu().clone()
            if name in latest:
                latest[name].add_to(*running)
            reward = reward / np.sqrt(float(running[2]) + 1e-8)
            reward = reward.clip(-_LARGEST_REWARD, _LARGEST_REWARD)
        elif self.spec.env.is_atari:
            reward = np.sign(reward)
        return (reward * config.reward_scale).astype(np.float32)

    def _obs_stats(self, rollouts: dict[str, Rollout]) -> dict[str, Moments]:
        return {
            name: self.nets[name]._measure(rollout.obs)
            for name, rollout in rollouts.items()
            if self.recipes[name].config.normalize_obs
        }


def _check_finite(net: Net, rollout: Rollout) -> None:
    """Here, since a NaN in a replay memory would be saved long before it was drawn."""
    seen = [net.layout.float_part(torch.from_numpy(x)) for x in (rollout.obs, rollout.next_obs)]
    if not all(np.isfinite(x).all() for x in (rollout.reward, *(each.numpy() for each in seen))):
        raise FloatingPointError("the env gave a reward or an observation that is nan or inf")
