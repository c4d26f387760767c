"""The base of algorithms that put each rollout in a memory, and learn from samples of that."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces

from xrl.train.config import fields
from xrl.train.learning.batch import GROUP_BYTES, Batch, Stats, split_batches
from xrl.train.learning.recipe import Memory, Recipe
from xrl.train.nets.base import Exploration
from xrl.train.rollout import Rollout
from xrl.utils import PrioritizedMemory, ReplayMemory, replay_memory
from xrl.utils._arrays import Array
from xrl.utils._frame_memory import FrameMemory, PrioritizedFrameMemory


class OffPolicy(Recipe):
    """A batch has `obs`, `action`, `reward`, `next_obs` and `discount`, 0 at a terminal state.

    With priorities it also has `weight` and `index`, and the update gives each sample's new
    priority as the stat "priority". By default, actions are random until `learning_starts`.
    """

    @dataclass(frozen=True, kw_only=True)
    class Config(Recipe.Config):
        batch_size: fields.Count = 128
        memory_size: fields.Count = 100_000  # transitions
        learning_starts: fields.Whole = 1000
        updates_per_step: fields.Positive = 1.0  # gradient steps for each env step
        her: bool = False  # hindsight experience replay, on a goal env
        her_goals: fields.Count = 4  # copies of each step, with other goals

    config: Config
    #: Settings that a saved memory depends on, so that a resumed run cannot change them.
    memory_settings: ClassVar[tuple[str, ...]] = ()

    @property
    def n_step(self) -> int:
        """The most env steps in a stored return."""
        return 1

    @property
    def priority_exponents(self) -> tuple[float, float] | None:
        """The (alpha, beta) of prioritized replay. None samples uniformly."""
        return None

    def exploration(self, steps: int, rank: float) -> Exploration:
        return Exploration(epsilon=float(steps < self.config.learning_starts))

    def make_memory(self) -> Memory | None:
        return self._new_memory(self.config.memory_size, self.config.seed)

    def updates_due(self, steps: range) -> int:
        """How many updates these env steps have earned."""
        start, rate = self.config.learning_starts, self.config.updates_per_step
        return int(max(steps.stop - start, 0) * rate) - int(max(steps.start - start, 0) * rate)

    def batches(self, rollout: Rollout, steps: range) -> Iterator[Batch]:
        memory, size, due = self.memory, self.config.batch_size, self.updates_due(steps)
        assert isinstance(memory, ReplayMemory)
        memory.extend(*rollout.n_step(self.n_step, self.config.gamma))
        if isinstance(memory, PrioritizedMemory) and self.priority_exponents:
            for _ in range(due):  # one at a time, since each update changes the priorities
                yield from self._split(memory.sample(size, self.priority_exponents[1]), 1)
            return
        at_once = max(GROUP_BYTES // (2 * rollout.obs[0].nbytes * size), 1)
        for start in range(0, due, at_once):
            count = min(at_once, due - start)
            yield from self._split(memory.sample(size * count), count)

    def after_update(self, batch: Batch, stats: Stats) -> None:
        if isinstance(self.memory, PrioritizedMemory) and "index" in vars(batch):
            self.memory.update_priorities(batch.index, priorities_in(stats))

    def _new_memory(self, size: int, seed: int, width: int = 0) -> ReplayMemory:
        """`width` is how many numbers are stored as an action, if that is not just the action."""
        layout, actions = self.net.layout, self.net.action_space
        if not (width or isinstance(actions, spaces.Discrete)):
            width = int(np.prod(actions.shape or ()))
        shape = size, layout.size, width
        options: dict[str, Any] = {"obs_dtype": layout.dtype, "seed": seed}
        options |= {"frames": layout.frames} if layout.bytes else {}
        if not self.priority_exponents:
            return (FrameMemory if layout.bytes else ReplayMemory)(*shape, **options)
        kind = PrioritizedFrameMemory if layout.bytes else PrioritizedMemory
        return kind(*shape, alpha=self.priority_exponents[0], **options)

    def _split(self, sample: replay_memory.Batch, count: int) -> Iterator[Batch]:
        discount = (self.config.gamma**sample.steps * ~sample.terminal).astype(np.float32)
        columns = {"obs": sample.obs, "action": sample.action, "reward": sample.reward}
        columns |= {"next_obs": sample.next_obs, "discount": discount}
        if self.priority_exponents:
            columns |= {"weight": sample.weights, "index": sample.indices}
        stacked = {name: x.reshape(count, -1, *x.shape[1:]) for name, x in columns.items()}
        return split_batches(stacked, self.device)


def priorities_in(stats: Stats) -> Array:
    priorities = stats["priority"].detach().cpu().numpy()
    if not np.isfinite(priorities).all():
        raise FloatingPointError("a priority is nan or inf")
    return priorities
