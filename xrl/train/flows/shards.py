"""Samplers fill replay shards, which are actors too (Horgan et al., 2018)."""

import math
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numpy as np

from xrl.train.flows.actor_group import ActorGroup, Call
from xrl.train.flows.asynchronous import Asynchronous
from xrl.train.learning.off_policy import priorities_in
from xrl.train.run.results import Means
from xrl.train.sampling.sampler import Progress, Sample, Sampler, Weights
from xrl.utils import PrioritizedMemory
from xrl.utils._arrays import Array
from xrl.utils._atomic_write import atomic_write
from xrl.utils.replay_memory import Batch as Transitions


class Shard:
    """A part of the memory. One that is restarted is empty."""

    def __init__(self, memory: PrioritizedMemory) -> None:
        self._memory = memory

    def add(self, transitions: tuple[Array, ...], errors: Array) -> None:
        indices = self._memory.extend(*transitions)
        self._memory.update_priorities(indices, errors[-len(indices) :])

    def exchange(
        self, errors: tuple[Array, Array] | None, size: int, beta: float
    ) -> Transitions | None:
        """Take the last batch's priorities, and give the next batch if there is one."""
        if errors and errors[0].max() < len(self._memory):
            self._memory.update_priorities(*errors)
        return self._memory.sample(size, beta) if len(self._memory) else None

    def dump(self) -> bytes:
        """The memory's file. The trainer writes it, since this host may not share its disk."""
        with tempfile.TemporaryDirectory() as folder:
            self._memory.save(Path(folder, "memory"))
            return Path(folder, "memory").read_bytes()

    def replace(self, memory: PrioritizedMemory) -> None:
        self._memory = memory

    def close(self) -> None:
        del self._memory


class ShardSampler(Sampler):
    def fill(self, weights: Weights, now: Progress, shard: Shard) -> Sample:
        """Send a rollout straight to a shard, with priorities by this sampler's own net."""
        sample = self.sample(weights, now)
        for name, rollout in sample.data.items():
            recipe: Any = self.recipes[name]
            rows = rollout.n_step(recipe.n_step, recipe.config.gamma)
            weights_and_indices = np.ones_like(rollout.reward), np.arange(len(rollout.reward))
            (batch,) = recipe._split(Transitions._make([*rows, *weights_and_indices]), 1)
            with recipe.net.acting(explore=False):
                shard.add(rows, recipe.first_priorities(batch).cpu().numpy())
        return sample._replace(data=None)


class Sharded(Asynchronous):
    """For an `OffPolicy` recipe. Samplers wait for the learner, so `updates_per_step` holds."""

    sampler_class = ShardSampler
    settings = ("num_shards",)
    methods = ("first_priorities", "updates_due")
    one_learner = True

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        ((self._name, self._learner),) = self.learners.items()
        self._recipe = cast(Any, self._learner.recipe)  # with `settings` and `methods`
        self._count, self._turn = self._recipe.config.num_shards, 0
        self._shards: list[ActorGroup] = []
        try:
            for index in range(self._count):
                remote, restarts = int(not self.samplers.is_local), self.config.max_restarts
                shard = ActorGroup(
                    Shard, remote, self._empty(index), n_cpu=0, max_restarts=restarts
                )
                self._shards.append(shard)
        except BaseException:
            self.close()
            raise

    def save_memories(self, folder: Path) -> None:
        for index, shard in enumerate(self._shards):
            with atomic_write(folder / f"shard-{index}.npz") as file:
                file.write(shard.call(0, "dump").get())

    def read_memories(self, folder: Path | None) -> Callable[[], None]:
        memories = [self._empty(index) for index in range(self._count)]
        for index, memory in enumerate(memories):
            if folder:
                memory._load_newest(folder / f"shard-{index}.npz")

        def use() -> None:
            for shard, memory in zip(self._shards, memories, strict=True):
                shard.each("replace", memory)

        return use

    def replace_actors(self, reason: str) -> None:
        super().replace_actors(reason)
        for shard in self._shards:
            shard.close()
            shard.start()

    def close(self) -> None:
        super().close()
        for shard in self._shards:
            shard.close()

    def _empty(self, index: int) -> PrioritizedMemory:
        size = -(-self._recipe.config.memory_size // self._count)
        memory: PrioritizedMemory = self._recipe._new_memory(size, self.config.seed + index)
        return memory

    def _request_sample(self, index: int, weights: Any, now: Progress) -> Call:
        self._turn += 1
        shard = self._shards[self._turn % self._count].members[0]
        return self.samplers.call(index, "fill", weights, now, shard)

    def _max_lag(self) -> float:
        return math.inf  # Q-learning can use any policy's experience

    def _learn(self, sample: Sample, steps: int) -> dict[str, Means]:
        learner, recipe = self._learner, self._recipe
        wanted = recipe.config.batch_size, recipe.priority_exponents[1]
        # Each shard draws its next batch while the others' are being learned from.
        calls = [shard.call(0, "exchange", None, *wanted) for shard in self._shards]
        with learner.round():
            for update in range(recipe.updates_due(learner.advance(steps + sample.steps))):
                index, errors = (self._turn + update) % self._count, None
                if (drawn := calls[index].get()) is not None:
                    # Copies, because arrays from an actor may be read-only.
                    (batch,) = recipe._split(Transitions._make(map(np.array, drawn)), 1)
                    errors = drawn.indices, priorities_in(learner.update(batch))
                calls[index] = self._shards[index].call(0, "exchange", errors, *wanted)
        for call, shard in zip(calls, self._shards, strict=True):
            call.get()
            self.samplers.deaths += shard.deaths
            shard.deaths.clear()
        return {self._name: learner.means()}
