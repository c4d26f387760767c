"""Steps a whole share through an `xrl.lane`, when it is on this host and its spaces are arrays."""

import math
from typing import Any

import numpy as np

import xrl
from xrl.env.layout import FIXED, LARGE


def _size(count: int, space: Any) -> int:
    return int(count * math.prod(space.shape) * space.dtype.itemsize)


def halves(memory: memoryview, count: int, space: Any) -> list[Any]:
    """Steps write to these in turn, so the last good observations outlive a crash in mid-write."""
    if not len(memory):
        return [None, None]
    return list(np.ndarray((2, count, *space.shape), space.dtype, memory))


class Express:
    """It reads like the future of its latest step."""

    def __init__(self, lane: Any) -> None:
        middle = len(lane.memory) // 2
        self._lane, self._half, self._succeeded = lane, 0, True
        self._observations = [(lane.memory[:middle],), (lane.memory[middle:],)] if middle else None

    @classmethod
    def open(cls, actor: Any, count: int, observed: Any, acted: Any) -> "Express | None":
        arrays = isinstance(observed, FIXED) and isinstance(acted, FIXED)
        if not arrays or count * math.prod(acted.shape) > LARGE // 16:  # in the widest dtype
            return None
        size = _size(count, observed)
        try:
            lane = xrl.lane(actor.open_lane, 2 * size if size >= LARGE else 0)
        except xrl.ActorDiedError:  # the ordinary call that follows fails too, and is mended
            return None
        return cls(lane) if lane else None

    def start(self, dtype: str, actions: bytes) -> None:
        self._half ^= self._succeeded
        self._succeeded = False
        self._lane.start(b"%b%c%c" % (actions, self._half, ord(dtype)))

    def get(self) -> Any:
        block = self._lane.get()
        self._succeeded = True
        return block + self._observations[self._half] if self._observations else block

    def done(self) -> bool:
        """Whether its latest step gave a block."""
        return self._succeeded
