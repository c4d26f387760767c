"""Proportional prioritized replay (Schaul et al., 2016)."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from xrl._checks import fraction
from xrl.utils._arrays import Array, numeric_array
from xrl.utils._memory_file import SavedMemory
from xrl.utils._sum_tree import SumTree
from xrl.utils.replay_memory import Batch, ReplayMemory

__all__ = ["PrioritizedMemory"]

_MIN_PRIORITY = 1e-6  # so that a transition with no error can still be drawn


class PrioritizedMemory(ReplayMemory):
    """Draws a transition in proportion to `priority ** alpha`.

    A new transition gets the highest priority so far.

    Its other arguments are `ReplayMemory`'s. Call `update_priorities` after learning from a batch.
    """

    _KIND = "prioritized"
    _max_priority: float

    def __init__(
        self,
        max_size: int,
        obs_dim: int | Sequence[int],
        act_dim: int | Sequence[int],
        *,
        alpha: float = 0.6,
        obs_dtype: DTypeLike | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(max_size, obs_dim, act_dim, obs_dtype=obs_dtype, seed=seed)
        self._alpha = fraction("alpha", alpha)

    def make_index(self, batch_size: int) -> Array:
        """One index from each of `batch_size` equal segments of the total priority."""
        n = self._checked_batch_size(batch_size)
        # Shuffled, so that any slice of a batch is a fair sample too.
        segments = self._rng.permutation(n) + self._rng.random(n)
        return self._tree.find(segments * (self._tree.total / n))

    def sample(self, batch_size: int, beta: float = 0.4) -> Batch:
        """A batch whose largest importance weight is 1. `beta=1` undoes all of the bias."""
        beta = fraction("beta", beta)
        batch = super().sample(batch_size)
        mass = self._tree.get(batch.indices)
        return batch._replace(weights=((mass.min() / mass) ** beta).astype(np.float32))

    def update_priorities(self, indices: Any, td_errors: Any) -> None:
        """Set the priorities at `indices` to the size of their errors."""
        indices = self._checked_indices(indices).reshape(-1)
        priorities = (
            np.abs(numeric_array("td_errors", td_errors).astype(float)).reshape(-1) + _MIN_PRIORITY
        )
        if len(priorities) != len(indices):
            raise ValueError(f"There are {len(indices)} indices but {len(priorities)} td_errors.")
        if not np.isfinite(priorities).all():
            raise ValueError("td_errors has a NaN or an infinity. Has the loss diverged?")
        self._max_priority = max(self._max_priority, float(priorities.max()))
        self._set(indices, priorities)

    def _clear(self) -> None:
        super()._clear()
        self._priorities = np.zeros(self.max_size)  # without alpha, so that any alpha loads them
        self._tree = SumTree(self.max_size)
        self._max_priority = 1.0

    def _set(self, indices: Array, priorities: Array | float) -> None:
        self._priorities[indices] = priorities
        # Read back, so that the tree and the array agree on an index that was given twice.
        self._tree.set(indices, self._priorities[indices] ** self._alpha)

    def _store(self, rows: tuple[int, ...], values: tuple[Any, ...]) -> Array:
        indices = super()._store(rows, values)
        self._set(indices, self._max_priority)
        return indices

    def _to_saved(self) -> SavedMemory:
        saved = super()._to_saved()
        saved.header["max_priority"] = self._max_priority
        saved.arrays["priority"] = self._priorities[: self._size]
        return saved

    def _attributes_from(self, saved: SavedMemory) -> dict[str, Any]:
        attributes = super()._attributes_from(saved)
        size, max_priority = attributes["_size"], float(saved.header["max_priority"])
        found = self._in_ring_order(saved, saved.array("priority", (size,), np.float64))
        if not (0 < max_priority < np.inf and ((found > 0) & (found <= max_priority)).all()):
            raise ValueError("its priorities are not all positive and finite")
        priorities, tree = np.zeros(self.max_size), SumTree(self.max_size)
        priorities[:size] = found
        tree.set(np.arange(size), found**self._alpha)
        return attributes | {
            "_priorities": priorities,
            "_tree": tree,
            "_max_priority": max_priority,
        }
