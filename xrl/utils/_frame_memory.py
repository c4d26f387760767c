"""Replay memories for stacks of images, which store each frame once.

A frame is a `bytes` object, shared by every stack that has an equal frame. So nothing is assumed
about which transitions follow each other, and Python frees a frame with its last transition.
"""

from collections import OrderedDict
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from xrl.utils._arrays import Array
from xrl.utils._memory_file import SavedMemory
from xrl.utils.prioritized_memory import PrioritizedMemory
from xrl.utils.replay_memory import ReplayMemory

_STACKS = "obs", "next_obs"
_REMEMBERED = 8192  # recent frames that a new one is compared with
_FILE_PART = 2**26  # bytes of frames in one array of a file, so that saving needs little room


class _RecentFrames:
    def __init__(self, fewest: int) -> None:
        self._frames: OrderedDict[bytes, bytes] = OrderedDict()
        self._fewest = fewest

    def shared(self, rows: Array, frames: int) -> Array:
        """Rows of pixels as [rows, frames] objects, reusing equal frames that came lately."""
        known, found = self._frames, []
        for pixels in rows.reshape(len(rows) * frames, -1):
            frame = pixels.tobytes()
            found.append(known.setdefault(frame, frame))
            known.move_to_end(frame)
        while len(known) > max(self._fewest, 2 * len(rows)):
            known.popitem(last=False)
        return np.array(found, object).reshape(len(rows), frames)


class _StackColumn:
    """Stands in for the array of a memory's `obs` or `next_obs`."""

    def __init__(self, size: int, frames: int, recent: _RecentFrames) -> None:
        self.stacks, self._recent = np.empty((size, frames), object), recent

    def __setitem__(self, indices: Any, rows: Array) -> None:
        self.stacks[indices] = self._recent.shared(np.atleast_2d(rows), self.stacks.shape[1])

    def __getitem__(self, rows: slice) -> Array:
        return self.stacks[rows]

    def take(self, indices: Array, axis: int) -> Array:
        return _pixels(self.stacks[indices].ravel()).reshape(*indices.shape, -1)


class _FilePart:
    """Frames that become an array only while numpy writes them."""

    def __init__(self, frames: list[bytes]) -> None:
        self._frames = frames

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return _pixels(self._frames).reshape(len(self._frames), -1)


def _pixels(frames: Any) -> Array:
    return np.frombuffer(bytearray().join(frames), np.uint8)


class FrameMemory(ReplayMemory):
    """For observations that are flat `uint8` rows, each of `frames` frames of equal size.

    In its file, which is version 2, `obs` and `next_obs` hold frame numbers, and `frames-0`,
    `frames-1`... the frames. It also loads the file of a plain memory.
    """

    def __init__(self, *args: Any, frames: int, **options: Any) -> None:
        super().__init__(*args, **options)
        self._frames = frames

    def _allocate(self, obs_dtype: DTypeLike) -> dict[str, Any]:
        size = self.max_size
        recent = _RecentFrames(min(size, _REMEMBERED))
        return {
            name: _StackColumn(size, self._frames, recent)
            if name in _STACKS
            else np.zeros((size, *shape), dtype)
            for name, (shape, dtype) in self._column_types(obs_dtype).items()
        }

    def _to_saved(self) -> SavedMemory:
        saved = super()._to_saved()
        if not self._size:
            return saved
        numbers: dict[bytes, int] = {}
        for name in _STACKS:
            stacks = saved.arrays[name]
            found = [numbers.setdefault(frame, len(numbers)) for frame in stacks.ravel()]
            saved.arrays[name] = np.array(found, np.int32).reshape(stacks.shape)
        frames = [*numbers]
        each = max(_FILE_PART // len(frames[0]), 1)
        parts: dict[str, Any] = {
            f"frames-{index}": _FilePart(frames[start : start + each])
            for index, start in enumerate(range(0, len(frames), each))
        }
        header = {**saved.header, "version": 2, "frame_parts": len(parts)}
        return SavedMemory(header, saved.arrays | parts)

    def _columns_from(self, saved: SavedMemory, size: int, obs_dtype: DTypeLike) -> dict[str, Any]:
        if "frame_parts" not in saved.header:
            return super()._columns_from(saved, size, obs_dtype)
        width, frames = self._obs_shape[0] // self._frames, list[bytes]()
        for index in range(saved.header["frame_parts"]):
            name = f"frames-{index}"
            frames += map(bytes, saved.array(name, (len(saved.arrays[name]), width), np.uint8))
            del saved.arrays[name]
        columns, table = self._allocate(np.uint8), np.array(frames, object)
        for name, (shape, dtype) in self._column_types(np.uint8).items():
            if name in _STACKS:
                numbers = saved.array(name, (size, self._frames), np.int32)
                columns[name].stacks[:size] = table[self._in_ring_order(saved, numbers)]
            else:
                rows = saved.array(name, (size, *shape), dtype)
                columns[name][:size] = self._in_ring_order(saved, rows)
        return columns


class PrioritizedFrameMemory(FrameMemory, PrioritizedMemory):
    """A `FrameMemory` with priorities."""
