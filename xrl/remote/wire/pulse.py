"""A page that a job writes and its worker reads: it works under the GIL, and outlasts a crash."""

import mmap
import os
import signal

from xrl.remote.wire import memory
from xrl.remote.wire.memory import Descriptor

# Its cells, each a float.
PROGRESS = 0  # what the running call last gave to `xrl.progress`, or -1
DEADLINE = 1  # on the monotonic clock, or 0
TIMEOUT = 2
_CELLS = 3

#: Makes a job write its stack to standard error. Programs rarely use this signal themselves.
STACK_SIGNAL = signal.SIGRTMAX - 2


def private() -> "memoryview[float]":
    """A page that nobody else reads."""
    page = memoryview(bytearray(8 * _CELLS)).cast("d")
    page[PROGRESS] = -1
    return page


def create() -> Descriptor:
    file = Descriptor(os.memfd_create("xrl-pulse"))
    os.write(file.fd, private())
    return file


def open_page(file: Descriptor) -> "memoryview[float]":
    return memory.map_file(file.fd, mmap.MAP_SHARED).cast("d")


def progress_on(page: "memoryview[float]") -> int | None:
    return int(page[PROGRESS]) if 0 <= page[PROGRESS] < 2**53 else None
