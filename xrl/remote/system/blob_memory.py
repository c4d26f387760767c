"""Makes and opens blobs: shared memory that nobody can change once it is written."""

import mmap
import os
from collections.abc import Sequence
from functools import partial

from xrl.remote.system import files, memory, two_threads
from xrl.remote.system.memory import HUGE, Bytes, Descriptor

#: Each part's offset in the blob, and its bytes.
_Placed = list[tuple[int, Bytes]]


def create(size: int, key: bytes) -> Descriptor:
    """Shared memory to `write` to, until `files.forbid_changes` makes a blob of it."""
    blob = memory.create("xrl-blob", size, key)
    memory.use_huge_pages(memory.map_file(blob.fd, mmap.MAP_PRIVATE))
    return blob


def write(file: Descriptor, offset: int, data: Bytes) -> None:
    view, done = memoryview(data), 0
    while done < len(view):
        done += os.pwrite(file.fd, view[done:], offset + done)


def seal(parts: Sequence[Bytes], key: bytes) -> Descriptor:
    """A blob of `parts`."""
    placed, size = memory.lay_out(parts)
    if two_threads.is_worthwhile(size):
        _write_by_range(blob := memory.create("xrl-blob", size, key), placed)
    else:
        _write_all(blob := create(size, key), placed)
    files.forbid_changes(blob.fd)
    return blob


def _write_all(blob: Descriptor, placed: _Placed) -> None:
    for offset, part in placed:
        write(blob, offset, part)


def _write_by_range(blob: Descriptor, placed: _Placed) -> None:
    """The kernel zeroes new pages, which takes as long as the copy. Two threads overlap the two."""
    view = memory.map_file(blob.fd, mmap.MAP_PRIVATE)

    def fill(start: int, pieces: _Placed) -> None:
        memory.use_huge_pages(view[start : start + HUGE])
        _write_all(blob, pieces)

    first, *others = (partial(fill, *each) for each in _by_range(placed).items())
    two_threads.run(first, others)


def _by_range(placed: _Placed) -> dict[int, _Placed]:
    """The same parts, cut at each multiple of `HUGE`, and keyed by where their range starts."""
    ranges: dict[int, _Placed] = {}
    for offset, part in placed:
        end = offset + len(part)
        for start in range(offset - offset % HUGE, end, HUGE):
            first = max(start, offset)
            piece = memoryview(part)[first - offset : start + HUGE - offset]
            ranges.setdefault(start, []).append((first, piece))
    return ranges


def parts_of(blob: Descriptor) -> list[memoryview]:
    """A copy-on-write view of each of a blob's parts."""
    view = memory.map_file(blob.fd, mmap.MAP_PRIVATE)
    memory.populate(view)
    return [*map(memory.own_view, memory.split(view))]
