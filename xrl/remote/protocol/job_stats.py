"""A job's statistics, in shared memory: its worker can read them even if it hangs or crashes."""

import os
from time import monotonic
from typing import NamedTuple, TypeAlias

from xrl.remote.system import memory
from xrl.remote.system.memory import Descriptor

# The page's cells, each a float. Times are on the monotonic clock.
PROGRESS = 0  # what the running call last gave to `xrl.progress`, or -1
DEADLINE = 1  # or 0
TIMEOUT = 2
RUNNING = 3  # the slot of the method that has been running longest, or 0
SINCE = 4
QUEUE_PEAK = 5  # the most bytes that waiting calls have taken, if the actor has a max_memory
QUEUED = 6  # how many calls have arrived and not started
BUILT = 7  # 1 once the constructor has succeeded
_METHODS = 8  # how many slots are in use
_FIRST_SLOT = 9
# A slot's cells: finished calls, their seconds, running calls, the finished calls that raised, and
# then the method's name. Only a `Scheduler` counts the running calls.
CALLS, SECONDS, ACTIVE, ERRORS, _NAME = range(5)
_NAME_CELLS = 8
_SLOT_CELLS = _NAME + _NAME_CELLS
_MOST_METHODS = 100
_SIZE = 8 * (_FIRST_SLOT + _MOST_METHODS * _SLOT_CELLS)

Page: TypeAlias = "memoryview[float]"


class MethodStats(NamedTuple):
    name: str
    calls: int  # that have finished
    seconds: float
    errors: int  # of those calls


def private() -> Page:
    """A page that nobody else reads."""
    page = memoryview(bytearray(_SIZE)).cast("d")
    page[PROGRESS] = -1
    return page


def create() -> Descriptor:
    file = memory.create("xrl-job-stats", _SIZE)
    os.write(file.fd, private()[:_FIRST_SLOT])
    return file


def open_page(file: Descriptor) -> Page:
    return memory.map_file(file.fd).cast("d")


def stack_file(socket: str) -> str:
    return f"{socket}.stack"


def progress_on(page: Page) -> int | None:
    return int(page[PROGRESS]) if 0 <= page[PROGRESS] < 2**53 else None


def _name_at(page: Page, slot: int) -> memoryview:
    return page[slot + _NAME : slot + _SLOT_CELLS].cast("B")


def _slots(page: Page) -> range:
    # A job that corrupts its own memory must not take its worker with it.
    count = int(page[_METHODS]) if 0 <= page[_METHODS] <= _MOST_METHODS else 0
    return range(_FIRST_SLOT, _FIRST_SLOT + count * _SLOT_CELLS, _SLOT_CELLS)


def add_slot(page: Page, name: str) -> int:
    """A slot for another method. Once the page is full, further methods share the last one."""
    slots = _slots(page)
    if len(slots) == _MOST_METHODS:
        return slots[-1]
    text = ("(others)" if len(slots) == _MOST_METHODS - 1 else name).encode()[: 8 * _NAME_CELLS]
    _name_at(page, slots.stop)[: len(text)] = text
    page[_METHODS] += 1
    return slots.stop


def _name(page: Page, slot: int) -> str:
    return bytes(_name_at(page, slot)).rstrip(b"\0").decode(errors="replace")


def _finite(value: float) -> float:
    return value if 0 <= value < 2**53 else 0


def queue_peak(page: Page) -> float:
    return _finite(page[QUEUE_PEAK])


def methods(page: Page) -> list[MethodStats]:
    return [
        MethodStats(
            _name(page, s),
            int(_finite(page[s])),
            _finite(page[s + SECONDS]),
            int(_finite(page[s + ERRORS])),
        )
        for s in _slots(page)
    ]


def totals(page: Page) -> tuple[int, float, int]:
    """Calls, seconds and errors."""
    slots = _slots(page)
    calls, seconds, errors = (
        sum(page[slots.start + i : slots.stop : _SLOT_CELLS]) for i in (CALLS, SECONDS, ERRORS)
    )
    return int(_finite(calls)), _finite(seconds), int(_finite(errors))


def running(page: Page) -> tuple[str | None, float]:
    """The method that is running, and for how many seconds."""
    slot, since = page[RUNNING], page[SINCE]
    if not slot or slot not in _slots(page):
        return None, 0.0
    return _name(page, int(slot)), _finite(monotonic() - since)


def active(page: Page) -> dict[str, int]:
    """How many calls of each method are running, if a `Scheduler` runs them."""
    counts = ((slot, int(_finite(page[slot + ACTIVE]))) for slot in _slots(page))
    return {_name(page, slot): count for slot, count in counts if count}


def queued(page: Page) -> int:
    return int(_finite(page[QUEUED]))
