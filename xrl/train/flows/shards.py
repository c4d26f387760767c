"""Ape-X: samplers fill replay shards, which are actors too (Horgan et al., 2018)."""

import math
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from xrl.algorithms._batches import to_device
from xrl.train.flows.actor_group import ActorGroup, Call
from xrl.train.flows.asynchronous import Asynchronous
from xrl.train.run.results import Stats
from xrl.train.sampling.sampler import Progress, Sample, Sampler, Weights
from xrl.utils._arrays import Array
from xrl.utils._atomic_write import atomic_write


class Shard:
    """A part of the memory. One that is restarted is empty."""

    def __init__(self, memory: Any) -> None:
        self._memory = memory

    def add(self, transitions: tuple[Array, ...], errors: Array) -> None:
        indices = self._memory.extend(*transitions)
        self._memory.update_priorities(indices, errors[-len(indices) :])

    def exchange(self, errors: tuple[Array, Array] | None, size: int, beta: float) -> Any:
        """Take the last batch's priorities, and give the next batch if there is one."""
        if errors and errors[0].max() < len(self._memory):
            self._memory.update_priorities(*errors)
        return self._memory.sample(size, beta) if len(self._memory) else None

    def dump(self) -> bytes:
        """The memory's file. The trainer writes it, since this host may not share its disk."""
        with tempfile.TemporaryDirectory() as folder:
            self._memory.save(Path(folder, "memory"))
            return Path(folder, "memory").read_bytes()

    def replace(self, memory: Any) -> None:
        self._memory = memory

    def close(self) -> None:
        self._memory = None


class ApexSampler(Sampler):
    def fill(self, weights: Weights, now: Progress, shard: Any) -> Sample:
        """Send a rollout straight to a shard, with priorities by this sampler's own net."""
        sample = self.sample(weights, now)
        for name, rollout in sample.data.items():
            net = self.nets[name]
            transitions = rollout.n_step(net.config.n_step, net.config.gamma)
            obs, action, reward, next_obs, terminal, steps = to_device(net, *transitions)
            with net.acting(False):
                following = net.config.gamma**steps * ~terminal * net(next_obs).amax(1)
                errors = reward + following - net(obs)[torch.arange(len(obs)), action]
            shard.add(transitions, errors.cpu().numpy())
        return sample._replace(data=None)

    def _prepare(self, weights: Weights, steps: int) -> None:
        super()._prepare(weights, steps)
        for net in self.nets.values():
            net.epsilon **= 1 + 7 * self.index / max(self.peers - 1, 1)


class Sharded(Asynchronous):
    """Samplers wait for the learner, so that `updates_per_step` holds."""

    SAMPLER = ApexSampler

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        ((self._name, self._learner),) = self.learners.items()
        self._count, self._turn = self.config.num_shards, 0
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

    def read_memories(self, folder: Path) -> Callable[[], None]:
        memories = [self._empty(index) for index in range(self._count)]
        for index, memory in enumerate(memories):
            memory.load(folder / f"shard-{index}.npz")

        def use() -> None:
            for shard, memory in zip(self._shards, memories, strict=True):
                shard.each("replace", memory)

        return use

    def close(self) -> None:
        super().close()
        for shard in self._shards:
            shard.close()

    def _empty(self, index: int) -> Any:
        size = -(-self._learner.config.memory_size // self._count)
        return self._learner.transitions(size, self.config.seed + index, prioritized=True)

    def _ask(self, index: int, weights: Any, now: Progress) -> Call:
        self._turn += 1
        shard = self._shards[self._turn % self._count].members[0]
        return self.samplers.call(index, "fill", weights, now, shard)

    def _max_lag(self) -> float:
        return math.inf  # Q-learning can use any policy's experience

    def _learn(self, sample: Sample, steps: int) -> dict[str, list[Stats]]:
        learner, stats = self._learner, []
        wanted = learner.config.batch_size, learner.config.priority_beta
        # Each shard draws its next batch while the others' are being learned from.
        calls = [shard.call(0, "exchange", None, *wanted) for shard in self._shards]
        for update in range(learner.updates_due(steps, steps + sample.steps)):
            index, errors = (self._turn + update) % self._count, None
            if (batch := calls[index].get()) is not None:
                stats.append(learner.update(batch))
                errors = batch.indices, learner.alg.td_errors
            calls[index] = self._shards[index].call(0, "exchange", errors, *wanted)
        for call, shard in zip(calls, self._shards, strict=True):
            call.get()
            self.samplers.deaths += shard.deaths
            shard.deaths.clear()
        return {self._name: stats}
