"""What plays the envs: in an actor, or with `num_workers=0` in the trainer's own process."""

from collections import deque
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch

import xrl
from xrl.train.envs.adapters import EnvAdapter
from xrl.train.nets.base import Net, ObsStats
from xrl.train.rollout import Rollout
from xrl.train.run.results import Episode
from xrl.train.sampling.collector import EnvSlot, RolloutCollector
from xrl.train.spec import RunSpec
from xrl.train.torch_state import seed_from

#: Where an episode has to end for the work to go on. A greedy policy can walk in circles.
MAX_EPISODE_STEPS = 100_000
Weights = dict[str, Any] | None  # None where the sampler has the trainer's own nets


class Progress(NamedTuple):
    """Where the run is."""

    steps: int
    restores: int  # when it changes, envs start afresh


class Sample(NamedTuple):
    steps: int
    episodes: list[Episode]
    moments: dict[str, ObsStats]
    data: Any  # for the learners; by default, each policy's rollout
    incarnation: int


class Sampler:
    MOST_ENVS: ClassVar[int | None] = None  # for training, where its share is of no use

    def __init__(self, plan: RunSpec, nets: dict[str, Net] | None) -> None:
        self.plan, self.nets = plan, nets or plan.build_nets()
        here = None if nets else xrl.context()
        self.index, self.incarnation = (here.index, here.incarnation) if here else (0, 0)
        self.peers = max(plan.config.num_workers, 1)
        self._width = len(range(self.index, plan.config.num_envs, self.peers))
        self._tables: dict[str, list[EnvSlot]] = {"train": [], "evaluation": []}
        self._restores: int | None = None
        longest = MAX_EPISODE_STEPS if plan.recipe.whole_episodes else None
        self._open(
            "train", self.MOST_ENVS or self._width, plan.env, plan.config.max_episode_len or longest
        )

    def sample(self, weights: Weights, now: Progress) -> Sample:
        """Step each env `rollout_length` times."""
        self._prepare(weights, now.steps)
        config, episodes = self.plan.config, []
        tables = self._tables["train"]
        is_fresh = self._restores != now.restores
        self._restores = None  # until the end, since an error leaves the envs unfit
        if is_fresh:
            # The incarnation counts, or a restarted sampler would repeat its episodes.
            self._rng = np.random.default_rng(
                [config.seed, now.steps, self.index, self.incarnation]
            )
            self._arena, self._number = self._new_arena(self.plan.trained), self.index
        with self._arena.acting(True, self._draw()):
            for table in tables if is_fresh else ():
                self._begin(table, self._draw())
            for _ in range(config.rollout_length):
                self._arena.step(tables)
                for table in tables:
                    if not table.waiting:
                        episodes.append(table.episode())
                        self._begin(table, None)
        rollouts = self._arena.collect([] if self.plan.recipe.whole_episodes else tables)
        for name, rollout in rollouts.items():
            self._check_finite(self.nets[name], rollout)
            reward = np.sign(rollout.reward) if self.plan.env.is_atari else rollout.reward
            reward = reward * self.nets[name].config.reward_scale
            rollouts[name] = rollout._replace(reward=reward.astype(np.float32))
        self._restores, steps = now.restores, config.rollout_length * len(tables)
        return Sample(steps, episodes, self._moments(rollouts), rollouts, self.incarnation)

    def evaluate(
        self, weights: Weights, steps: int, seeds: dict[int, int], explore: bool
    ) -> dict[int, Episode]:
        """Play an episode from each seed to its end, so that short ones are not favoured."""
        self._prepare(weights, steps)
        limit = self.plan.config.max_episode_len or MAX_EPISODE_STEPS
        tables = self._open("evaluation", min(len(seeds), self._width), self.plan.eval_env, limit)
        return self._play(self._new_arena([]), tables, seeds, explore)

    def close(self) -> None:
        for tables in self._tables.values():
            while tables:
                tables.pop().game.env.close()

    def _play(
        self, arena: RolloutCollector, tables: list[EnvSlot], seeds: dict[int, int], explore: bool
    ) -> dict[int, Episode]:
        queue, free, played = deque(seeds.items()), list(tables), {}
        busy: list[EnvSlot] = []
        with arena.acting(explore, seed_from(*seeds.values())):
            while queue or busy:
                while queue and free:
                    number, seed = queue.popleft()
                    busy.append(free.pop())
                    arena.begin(busy[-1], seed, number)
                arena.step(busy)
                for table in [table for table in busy if not table.waiting]:
                    played[table.number] = table.episode()
                    busy.remove(table)
                    free.append(table)
        return played

    def _prepare(self, weights: Weights, steps: int) -> None:
        for name, net in self.nets.items():
            if weights:
                net.set_weights(weights[name])
            net.schedule(steps)

    def _open(
        self, use: str, count: int, make: Callable[[int | None], EnvAdapter], limit: int | None
    ) -> list[EnvSlot]:
        tables = self._tables[use]
        while len(tables) < count:
            tables.append(EnvSlot(make(limit)))
        return tables[:count]

    def _new_arena(self, recorded: list[str]) -> RolloutCollector:
        return RolloutCollector(
            self.nets, self.plan.policy_for, recorded, self.plan.config.step_timeout
        )

    def _begin(self, table: EnvSlot, seed: int | None) -> None:
        self._arena.begin(table, seed, self._number)
        self._number += self.peers

    def _check_finite(self, net: Net, rollout: Rollout) -> None:
        """Here, since a NaN in a replay memory would be saved long before it was drawn."""
        seen = [net.layout.float_part(torch.from_numpy(x)) for x in (rollout.obs, rollout.next_obs)]
        if not (np.isfinite(rollout.reward).all() and all(each.isfinite().all() for each in seen)):
            raise FloatingPointError("the env gave a reward or an observation that is nan or inf")

    def _draw(self) -> int:
        return int(self._rng.integers(2**31))

    def _moments(self, rollouts: dict[str, Any]) -> dict[str, ObsStats]:
        nets = self.nets
        return {
            n: nets[n].moments(r.obs) for n, r in rollouts.items() if nets[n].config.normalize_obs
        }
