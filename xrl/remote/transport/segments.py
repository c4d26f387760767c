"""The shared memory that carries one local channel's large messages.

Fresh pages cost ten times more than the copy itself, so segments are reused. The sender marks a
segment busy in its first byte; the receiver copies the parts out and clears the mark.

While it writes a long part, the sender reports its progress, so that the two copies overlap. Any
report may be left out, and none delivers anything: only the message itself does.
"""

import struct
from collections.abc import Callable, Sequence

from xrl.remote.system import memory
from xrl.remote.system.memory import Bytes, Descriptor

SLOTS = 4
_HEAD = 64
_SMALLEST = 1 << 20  # untouched pages cost nothing
#: A long part is written in steps of at least this size. A message has few steps, because reports
#: that filled the socket would leave no room for the message itself.
_LEAST_STEP, _STEPS = 4 << 20, 16
#: A segment's head has the mark, and then the number of the write. A write that could not be sent
#: is made again under a new number, so that nothing which was copied from the first is used.
_HEAD_FIELDS = struct.Struct("<BQ")
# The slot, the write's number, and a part's index, offset, size and bytes written.
_PROGRESS = struct.Struct("<BQIQQQ")


class Outgoing:
    def __init__(self) -> None:
        self._views: list[memoryview] = []
        self._unannounced: dict[int, Descriptor] = {}
        self._used: set[int] = set()
        self._resident: set[int] = set()
        self._writes = 0

    def full(self) -> bool:
        return len(self._views) == SLOTS and all(view[0] for view in self._views)

    def write(
        self, parts: Sequence[Bytes], report: Callable[[bytes], object]
    ) -> tuple[int, Descriptor | None]:
        """Fill a free segment. Returns its slot, and its descriptor if the peer lacks it.

        What `report` is given is for the peer's `Incoming.on_progress`.
        """
        placed, size = memory.lay_out(parts)
        slot = next((i for i, view in enumerate(self._views) if not view[0]), len(self._views))
        if slot == len(self._views) or len(self._views[slot]) < _HEAD + size:
            file = memory.create("xrl-segment", max(_SMALLEST, 1 << (_HEAD + size).bit_length()))
            self._views[slot : slot + 1] = [memory.map_file(file.fd)]
            self._unannounced[slot] = file
        view, new = self._views[slot], self._unannounced.get(slot)
        memory.use_huge_pages(view[: _HEAD + size])
        self._writes += 1
        step = max(_LEAST_STEP, size // _STEPS)
        for index, (offset, part) in enumerate(placed, -1):  # the table of sizes comes first
            target = view[_HEAD + offset : _HEAD + offset + len(part)]
            if new or len(part) <= step:
                target[:] = part
                continue
            for start in range(0, len(part), step):
                end = min(start + step, len(part))
                target[start:end] = memoryview(part)[start:end]
                report(_PROGRESS.pack(slot, self._writes, index, offset, len(part), end))
        _HEAD_FIELDS.pack_into(view, 0, 1, self._writes)
        self._used.add(slot)
        return slot, new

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
        #: The write that was last reported, and by their indices, the copies of its parts so far.
        self._write = 0
        self._begun: dict[int, tuple[Bytes, int]] = {}

    def on_progress(self, report: bytes) -> None:
        slot, write, index, offset, size, written = _PROGRESS.unpack(report)
        if write != self._write:
            self._write, self._begun = write, {}
        part = self._views[slot][_HEAD + offset :][:size]
        self._begun[index] = self._copy(index, part, written), written

    def _copy(self, index: int, part: memoryview, end: int) -> Bytes:
        begun = self._begun.pop(index, None)
        block, start = begun or (memory.allocate(len(part)), 0)
        memoryview(block)[start:end] = part[start:end]
        return block

    def read(self, slot: int, file: Descriptor | None) -> list[Bytes]:
        if file is not None:
            self._views[slot] = memory.map_file(file.fd)
        view = self._views[slot]
        if self._begun and _HEAD_FIELDS.unpack_from(view)[1] != self._write:
            self._begun.clear()
        parts = [
            self._copy(index, part, len(part))
            if index in self._begun
            else memory.private_copy(part)
            for index, part in enumerate(memory.split(view[_HEAD:]))
        ]
        view[0] = 0
        return parts
