"""The block of shared memory in which a caller and its actors meet, for steps by lane."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from xrl.env.parallel import infos

Array = np.ndarray[Any, Any]
_CACHE_LINE = 64
#: Actions keep the dtype that they were given in, so their room fits the widest.
_WIDEST = np.dtype(np.longdouble)


class ResultBuffer(NamedTuple):
    """One step's results, with a row for each env."""

    observations: Array
    rewards: Array
    terminated: Array
    truncated: Array

    def row_bytes(self, rows: slice) -> list[memoryview]:
        """The bytes of those rows, for each column."""
        return [column[rows].reshape(-1).view(np.uint8).data for column in self]

    def writer(self, rows: slice) -> Callable[[list[Any]], infos.PackedInfos]:
        """A function that writes what those envs' steps returned, and packs their infos."""
        out, rewards_out = self.observations[rows], self.rewards[rows]
        *_, terminated_out, truncated_out = self.row_bytes(rows)
        # Concatenating checks every axis but the first, casts as Gymnasium does, and copies once.
        end_to_end = out.reshape(-1, *out.shape[2:]) if out.ndim > 1 and out.size else None
        lengths = [*out.shape[1:2]] * len(out)

        def write(steps: list[Any]) -> infos.PackedInfos:
            observations, rewards, terminated, truncated, info_list = zip(*steps, strict=True)
            if end_to_end is not None and [*map(len, observations)] == lengths:
                np.concatenate(observations, out=end_to_end)
            else:
                np.concatenate([observations], out=out)
            rewards_out[...] = np.fromiter(rewards, np.float64)
            terminated_out[:] = bytes(map(bool, terminated))
            truncated_out[:] = bytes(map(bool, truncated))
            return infos.pack(info_list)

        return write


class StepBuffers:
    """Says where everything lies, the same in every process.

    There are two sides for results. Steps write to them in turn, so that the last good
    observations outlive a crash in mid-write.
    """

    def __init__(self, count: int, observation_space: Any, action_space: Any) -> None:
        scalars = [((count,), np.dtype(kind)) for kind in (np.float64, np.bool_, np.bool_)]
        slot = [((count, *observation_space.shape), observation_space.dtype), *scalars]
        self.action_shape = count, *action_space.shape
        self.size = _padded(self.action_shape, _WIDEST)
        self._columns = []
        for shape, dtype in slot * 2:
            self._columns.append((shape, dtype, self.size))
            self.size += _padded(shape, dtype)

    def actions(self, memory: memoryview, dtype: Any) -> Array:
        return np.ndarray(self.action_shape, dtype, memory)

    def results(self, memory: memoryview) -> tuple[ResultBuffer, ResultBuffer]:
        columns = [np.ndarray(shape, dtype, memory, at) for shape, dtype, at in self._columns]
        return ResultBuffer(*columns[:4]), ResultBuffer(*columns[4:])


def _padded(shape: tuple[int, ...], dtype: np.dtype[Any]) -> int:
    size = math.prod(shape) * dtype.itemsize
    return size + -size % _CACHE_LINE
