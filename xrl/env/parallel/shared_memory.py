"""Where envs share memory with their caller: the arrays of actions and results, in one block.

`xrl.lane` maps the block into the caller and each actor. `SharedStepper` writes the actions and
reads the results, and `EnvActor.open_lane` does the reverse.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from xrl.env.parallel.messages import Array, PackedStep

_CACHE_LINE = 64
#: Actions keep the dtype that they were given in, so their buffer is sized for the widest.
_WIDEST = np.dtype(np.longdouble)
#: A smaller batch of observations is about as quick to copy as to lend.
_LEAST_LENT = 128 << 10
#: Enough for a loop that holds this step's observations and the last one's.
_LENDABLE = 3


class ResultBuffer(NamedTuple):
    """One step's results in shared memory, with a row for each env."""

    observations: Array
    rewards: Array
    terminated: Array
    truncated: Array

    def as_packed_step(self, rows: slice) -> PackedStep:
        """A view of those rows in the form of an actor's reply, without infos."""
        observations, rewards, terminated, truncated = (_bytes(column[rows]) for column in self)
        return rewards, terminated, truncated, None, observations

    def writer(self, rows: slice) -> Callable[[Sequence[Any], Array, bytes, bytes, Any], Any]:
        """A function that writes a step's results to those rows, and returns its infos."""
        out, rewards_out = self.observations[rows], self.rewards[rows]
        terminated_out, truncated_out = _bytes(self.terminated[rows]), _bytes(self.truncated[rows])
        # Concatenating checks every axis but the first, casts as Gymnasium does, and copies once.
        end_to_end = out.reshape(-1, *out.shape[2:]) if out.ndim > 1 and out.size else None
        lengths = [*out.shape[1:2]] * len(out)

        def write(
            observations: Sequence[Any],
            rewards: Array,
            terminated: bytes,
            truncated: bytes,
            infos: Any,
        ) -> Any:
            if end_to_end is not None and [*map(len, observations)] == lengths:
                np.concatenate(observations, out=end_to_end)
            else:
                np.concatenate([observations], out=out)
            rewards_out[...] = rewards
            terminated_out[:] = terminated
            truncated_out[:] = truncated
            return infos

        return write


class StepBuffers:
    """The offsets of the arrays in the block: the actions, and then the `ResultBuffer`s.

    It owns no memory. The caller and each actor make their own from the spaces, and so agree.
    Steps write to the first two result buffers in turn, so that the last good observations survive
    an actor that crashes while it writes. Any others are for a `Lender`.
    """

    def __init__(self, num_envs: int, observation_space: Any, action_space: Any) -> None:
        scalars = [((num_envs,), np.dtype(kind)) for kind in (np.float64, np.bool_, np.bool_)]
        columns = [((num_envs, *observation_space.shape), observation_space.dtype), *scalars]
        self.action_shape = num_envs, *action_space.shape
        self.size = _padded(self.action_shape, _WIDEST)
        self.lendable = range(2, 2 + _LENDABLE * (_padded(*columns[0]) >= _LEAST_LENT))
        self._results: list[list[tuple[tuple[int, ...], np.dtype[Any], int]]] = []
        for _ in range(self.lendable.stop):
            self._results.append(buffer := [])
            for shape, dtype in columns:
                buffer.append((shape, dtype, self.size))
                self.size += _padded(shape, dtype)

    def actions(self, memory: memoryview, dtype: Any) -> Array:
        """A view of the actions in `memory`, as that dtype."""
        return np.ndarray(self.action_shape, dtype, memory)

    def observations(self, memory: memoryview, index: int) -> Array:
        """A view of the observations in that result buffer."""
        shape, dtype, at = self._results[index][0]
        return np.ndarray(shape, dtype, memory, at)

    def results(self, memory: memoryview) -> list[ResultBuffer]:
        """Views of the result buffers in `memory`."""
        return [
            ResultBuffer(*(np.ndarray(shape, dtype, memory, at) for shape, dtype, at in buffer))
            for buffer in self._results
        ]


def _bytes(array: Array) -> memoryview:
    return array.reshape(-1).view(np.uint8).data


def _padded(shape: tuple[int, ...], dtype: np.dtype[Any]) -> int:
    size = math.prod(shape) * dtype.itemsize
    return size + -size % _CACHE_LINE
