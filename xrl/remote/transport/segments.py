"""The shared memory that carries one local channel's large messages.

Fresh pages cost ten times more than the copy itself, so segments are reused. The sender marks a
segment busy in its first byte; the receiver copies the parts out and clears the mark.
"""

from collections.abc import Sequence

from xrl.remote.system import memory
from xrl.remote.system.memory import Bytes, Descriptor

SLOTS = 4
_HEAD = 64
_SMALLEST = 1 << 20  # untouched pages cost nothing


class Outgoing:
    def __init__(self) -> None:
        self._views: list[memoryview] = []
        self._unannounced: dict[int, Descriptor] = {}
        self._used: set[int] = set()
        self._resident: set[int] = set()

    def full(self) -> bool:
        return len(self._views) == SLOTS and all(view[0] for view in self._views)

    def write(self, parts: Sequence[Bytes]) -> tuple[int, Descriptor | None]:
        """Fill a free segment. Returns its slot, and its descriptor if the peer lacks it."""
        placed, size = memory.lay_out(parts)
        slot = next((i for i, view in enumerate(self._views) if not view[0]), len(self._views))
        if slot == len(self._views) or len(self._views[slot]) < _HEAD + size:
            file = memory.create("xrl-segment", max(_SMALLEST, 1 << (_HEAD + size).bit_length()))
            self._views[slot : slot + 1] = [memory.map_file(file.fd)]
            self._unannounced[slot] = file
        view = self._views[slot]
        memory.use_huge_pages(view[: _HEAD + size])
        for offset, part in placed:
            view[_HEAD + offset : _HEAD + offset + len(part)] = part
        view[0] = 1
        self._used.add(slot)
        return slot, self._unannounced.get(slot)

    def sent(self, slot: int) -> None:
        self._unannounced.pop(slot, None)

    def not_sent(self, slot: int) -> None:
        self._views[slot][0] = 0

    def trim(self) -> bool:
        """Free the pages of segments unused since the last trim. True if any pages remain."""
        for slot in self._resident - self._used:
            if not self._views[slot][0]:
                memory.free_pages(self._views[slot])
                self._resident.remove(slot)
        self._resident |= self._used
        self._used.clear()
        return bool(self._resident)


class Incoming:
    def __init__(self) -> None:
        self._views: dict[int, memoryview] = {}

    def read(self, slot: int, file: Descriptor | None) -> list[Bytes]:
        if file is not None:
            self._views[slot] = memory.map_file(file.fd)
        view = self._views[slot]
        parts = [memory.private_copy(part) for part in memory.split(view[_HEAD:])]
        view[0] = 0
        return parts
