"""A page that a job writes and its worker reads: it works under the GIL, and outlasts a crash."""

import mmap
import os
from time import monotonic

from xrl.remote.system import files, memory
from xrl.remote.system.memory import Descriptor

# Its cells, each a float. Times are on the monotonic clock.
PROGRESS = 0  # what the running call last gave to `xrl.progress`, or -1
DEADLINE = 1  # or 0
TIMEOUT = 2
RUNNING = 3  # the slot of the method that is running, or 0
SINCE = 4
QUEUE_PEAK = 5  # the most bytes that waiting calls have taken, if the actor has a max_memory
_METHODS = 6  # how many slots are in use
_FIRST_SLOT = 7  # a slot is a count of calls, their seconds, and then the method's name
_NAME_CELLS = 8
_SLOT_CELLS = 2 + _NAME_CELLS
_MOST_METHODS = 100
_SIZE = 8 * (_FIRST_SLOT + _MOST_METHODS * _SLOT_CELLS)


def private() -> "memoryview[float]":
    """A page that nobody else reads."""
    page = memoryview(bytearray(_SIZE)).cast("d")
    page[PROGRESS] = -1
    return page


def create() -> Descriptor:
    file = Descriptor(files.in_memory("xrl-job-stats"))
    os.write(file.fd, private()[:_FIRST_SLOT])
    os.ftruncate(file.fd, _SIZE)
    return file


def open_page(file: Descriptor) -> "memoryview[float]":
    return memory.map_file(file.fd, mmap.MAP_SHARED).cast("d")


def stack_file(socket: str) -> str:
    return f"{socket}.stack"


def progress_on(page: "memoryview[float]") -> int | None:
    return int(page[PROGRESS]) if 0 <= page[PROGRESS] < 2**53 else None


def _name_at(page: "memoryview[float]", slot: int) -> memoryview:
    return page[slot + 2 : slot + _SLOT_CELLS].cast("B")


def _slots(page: "memoryview[float]") -> range:
    # A job that corrupts its own memory must not take its worker with it.
    count = int(page[_METHODS]) if 0 <= page[_METHODS] <= _MOST_METHODS else 0
    return range(_FIRST_SLOT, _FIRST_SLOT + count * _SLOT_CELLS, _SLOT_CELLS)


def add_slot(page: "memoryview[float]", name: str) -> int:
    """A slot for another method. The last one is shared by all that come too late."""
    slots = _slots(page)
    if len(slots) == _MOST_METHODS:
        return slots[-1]
    text = ("(others)" if len(slots) == _MOST_METHODS - 1 else name).encode()[: 8 * _NAME_CELLS]
    _name_at(page, slots.stop)[: len(text)] = text
    page[_METHODS] += 1
    return slots.stop


def _name(page: "memoryview[float]", slot: int) -> str:
    return bytes(_name_at(page, slot)).rstrip(b"\0").decode(errors="replace")


def _finite(value: float) -> float:
    return value if 0 <= value < 2**53 else 0


def queue_peak(page: "memoryview[float]") -> float:
    return _finite(page[QUEUE_PEAK])


def methods(page: "memoryview[float]") -> list[tuple[str, int, float]]:
    """Each method's name, finished calls, and their seconds."""
    return [(_name(page, s), int(_finite(page[s])), _finite(page[s + 1])) for s in _slots(page)]


def totals(page: "memoryview[float]") -> tuple[int, float]:
    slots = _slots(page)
    calls, seconds = (sum(page[slots.start + i : slots.stop : _SLOT_CELLS]) for i in (0, 1))
    return int(_finite(calls)), _finite(seconds)


def running(page: "memoryview[float]") -> tuple[str | None, float]:
    """The method that is running, and for how many seconds."""
    slot, since = page[RUNNING], page[SINCE]
    if not slot or slot not in _slots(page):
        return None, 0.0
    return _name(page, int(slot)), _finite(monotonic() - since)
