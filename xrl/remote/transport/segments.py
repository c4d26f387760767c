"""The shared memory that carries one local channel's large messages.

Fresh pages cost ten times more than the copy itself, so segments are reused. The sender marks a
segment busy in its first byte, and leaves it alone until the receiver changes the mark.

The receiver *lends* a long buffer: the array that is made of it stays where the sender wrote it,
and the segment stays busy until the last such array has gone. Other parts are copied out.

While it writes a long part that will be copied, the sender reports its progress, so that the two
copies overlap. Any report may be left out, and none delivers anything: only the message does.
"""

import operator
import struct
import weakref
from collections.abc import Callable, Sequence
from functools import partial

from xrl._forks import AtFork
from xrl.remote.system import memory
from xrl.remote.system.memory import Bytes, Descriptor

SLOTS = 4
#: Only the first slots lend, so that arrays which are kept for good cannot stop the channel.
_LENDING_SLOTS = 2
#: A lent buffer is at least this share of its segment, all of which it keeps in memory.
_LEAST_LENT = 1 / 4
#: Values of a segment's first byte, in which 0 and 1 mean free. The sender replaces one that the
#: receiver has given up, and never writes to it again.
_BUSY, _GIVEN_UP = 2, 3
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


def _is_lent(slot: int, segment: memoryview, index: int, part: Bytes) -> bool:
    """Part 0 is the message's body, and the rest are its buffers."""
    return slot < _LENDING_SLOTS and index > 0 and len(part) >= _LEAST_LENT * len(segment)


class Outgoing:
    def __init__(self) -> None:
        self._views: list[memoryview] = []
        self._unannounced: dict[int, Descriptor] = {}
        self._used: set[int] = set()
        self._resident: set[int] = set()
        self._writes = 0

    def full(self) -> bool:
        return len(self._views) == SLOTS and all(view[0] == _BUSY for view in self._views)

    def write(
        self, parts: Sequence[Bytes], report: Callable[[bytes], object]
    ) -> tuple[int, Descriptor | None]:
        """Fill a free segment. Returns its slot, and its descriptor if the peer lacks it.

        What `report` is given is for the peer's `Incoming.on_progress`.
        """
        placed, size = memory.lay_out(parts)
        views = self._views
        slot = next((i for i, view in enumerate(views) if view[0] != _BUSY), len(views))
        if slot == len(views) or views[slot][0] == _GIVEN_UP or len(views[slot]) < _HEAD + size:
            file = memory.create("xrl-segment", max(_SMALLEST, 1 << (_HEAD + size).bit_length()))
            views[slot : slot + 1] = [memory.map_file(file.fd)]
            self._unannounced[slot] = file
        view, new = views[slot], self._unannounced.get(slot)
        memory.use_huge_pages(view[: _HEAD + size])
        self._writes += 1
        view[0] = _GIVEN_UP  # stays so if an exception leaves a thread of `memory.copy` writing
        step = max(_LEAST_STEP, size // _STEPS)
        for index, (offset, part) in enumerate(placed, -1):  # the table of sizes comes first
            target = view[_HEAD + offset : _HEAD + offset + len(part)]
            if new or len(part) <= step or _is_lent(slot, view, index, part):
                memory.copy(target, part)
                continue
            for start in range(0, len(part), step):
                end = min(start + step, len(part))
                target[start:end] = memoryview(part)[start:end]
                report(_PROGRESS.pack(slot, self._writes, index, offset, len(part), end))
        _HEAD_FIELDS.pack_into(view, 0, _BUSY, self._writes)
        self._used.add(slot)
        return slot, new

    def sent(self, slot: int) -> None:
        self._unannounced.pop(slot, None)

    def not_sent(self, slot: int) -> None:
        self._views[slot][0] = 0

    def trim(self) -> bool:
        """Free the pages of segments unused since the last trim. True if any pages remain."""
        for slot in self._resident - self._used:
            if (mark := self._views[slot][0]) == _GIVEN_UP:
                self._views[slot] = memoryview(bytes([mark]))
            elif mark == _BUSY:
                continue
            else:
                memory.free_pages(self._views[slot])
            self._resident.remove(slot)
        self._resident |= self._used
        self._used.clear()
        return bool(self._resident)


class _Segment:
    """The receiver's mapping of one segment. It lasts for as long as any array that it has lent."""

    def __init__(self, file: Descriptor) -> None:
        self.view = memory.map_file(file.fd)
        self._make_private = memory.private_switch(self.view, file.fd)
        self._loan: Callable[[], object] = lambda: None
        _at_fork.add(self)

    def lend(self) -> memoryview:
        """Another view of the segment. The mark is cleared once nothing uses that."""
        view = memory.own_view(self.view)
        view.obj.segment = self  # type: ignore[attr-defined]
        # The callback sets the mark to 1. Python code there could swallow a Ctrl-C, so it has none.
        self._loan = weakref.ref(view.obj, partial(operator.setitem, self.view.cast("?"), 0))
        return view

    def give_up(self) -> None:
        """If anything is on loan, make it private memory that lasts only as long as its arrays."""
        if (_keep_alive := self._loan()) is not None and (view := self.view):
            view[0] = _GIVEN_UP
            self._make_private()
            self.view, self._loan = memoryview(b""), lambda: None
            self._make_private = lambda: None


# In the child too, since another thread may lend between the first hook and the fork.
_at_fork = AtFork(before=_Segment.give_up, in_child=_Segment.give_up)


class Incoming:
    def __init__(self) -> None:
        self._segments: dict[int, _Segment] = {}
        #: The write that was last reported, and by their indices, the copies of its parts so far.
        self._write = 0
        self._begun: dict[int, tuple[Bytes, int]] = {}

    def on_progress(self, report: bytes) -> None:
        slot, write, index, offset, size, written = _PROGRESS.unpack(report)
        if write != self._write:
            self._write, self._begun = write, {}
        part = self._segments[slot].view[_HEAD + offset :][:size]
        self._begun[index] = self._copy(index, part, written), written

    def _copy(self, index: int, part: memoryview, end: int) -> Bytes:
        begun = self._begun.pop(index, None)
        block, start = begun or (memory.allocate(len(part)), 0)
        memoryview(block)[start:end] = part[start:end]
        return block

    def read(self, slot: int, file: Descriptor | None) -> list[Bytes]:
        if file is not None:
            self._segments[slot] = _Segment(file)
        view = (segment := self._segments[slot]).view
        if self._begun and _HEAD_FIELDS.unpack_from(view)[1] != self._write:
            self._begun.clear()
        parts: list[Bytes] = memory.split(view[_HEAD:])
        lent = []
        for index, part in enumerate(parts):
            if _is_lent(slot, view, index, part):
                lent.append(index)
            elif index in self._begun:
                parts[index] = self._copy(index, part, len(part))
            else:
                parts[index] = memory.private_copy(part)
        if not lent:
            view[0] = 0
            return parts
        on_loan = memory.split(segment.lend()[_HEAD:])
        for index in lent:
            parts[index] = memory.own_view(on_loan[index])
        return parts
