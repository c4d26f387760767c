"""Shared memory. It is all `memfd`, which needs no /dev/shm and vanishes with its last holder."""

import ctypes
import functools
import mmap
import os
import struct
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from xrl.remote.system import files, two_threads
from xrl.remote.system.libc import checked, libc

#: Anything with the buffer protocol whose `len` counts bytes.
Bytes = Any

#: The length of the name that a blob has on other hosts.
KEY_SIZE = 16

#: Whether other cores see one core's writes in the order in which it made them. Python has no
#: barrier with which to get that on other processors.
HAS_ORDERED_WRITES = os.uname().machine == "x86_64"

#: From this size on, a block is worth the system calls that give it huge pages.
HUGE = 4 << 20

_ALIGN = 64
_HUGE_PAGE = 2 << 20
_MAP_FIXED, _MREMAP_MAYMOVE, _MREMAP_FIXED = 0x10, 1, 2
_MADV_REMOVE, _MADV_HUGEPAGE, _MADV_POPULATE_READ, _MADV_COLLAPSE = 9, 14, 22, 25

# Python's own mmap keeps a descriptor open for each mapping, and descriptors are scarce.
libc.mmap.restype = libc.mremap.restype = ctypes.c_ssize_t
libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
libc.mremap.argtypes = [ctypes.c_void_p, *[ctypes.c_size_t] * 2, ctypes.c_int, ctypes.c_void_p]
libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
libc.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


def _map(address: int | None, size: int, protection: int, flags: int, fd: int) -> int:
    return checked(libc.mmap(address, size, protection, flags, fd, 0))


def map_file(fd: int, flags: int = mmap.MAP_SHARED) -> memoryview:
    """Map all of `fd`, writable. The mapping lasts as long as any view of it."""
    size = os.fstat(fd).st_size
    # Huge pages are used only at aligned addresses, so reserve enough room to align.
    room = _map(None, size + _HUGE_PAGE, 0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1)
    address = room + -room % _HUGE_PAGE
    # ctypes makes a type for each array length, so lengths are rounded to a power of two.
    block = (ctypes.c_char * (1 << size.bit_length())).from_address(address)
    weakref.finalize(block, libc.munmap, room, size + _HUGE_PAGE).atexit = False
    _map(address, size, mmap.PROT_READ | mmap.PROT_WRITE, flags | _MAP_FIXED, fd)
    return memoryview(block).cast("B")[:size]


def own_view(view: memoryview) -> memoryview:
    """The same bytes, in a view whose `obj` is new and has no others.

    A class that is unpickled from a buffer may read all of its `obj`, as PEP 574's example does.
    """
    return memoryview(_array_type(len(view)).from_buffer(view)).cast("B") if view else view


@functools.lru_cache(maxsize=256)
def _array_type(length: int) -> Any:
    return ctypes.c_char * length


def _address(view: memoryview) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(view))


def private_switch(view: memoryview, fd: int) -> Callable[[], None]:
    """A function that turns `view`, a shared mapping of all of `fd`, into a copy-on-write one.

    It moves a private mapping, made now, to the view's address. So it needs no descriptor later,
    and loses no other thread's writes.
    """
    size = len(view)
    spare = _map(None, size, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE, fd)

    def switch() -> None:
        if unmap_spare.detach():
            flags = _MREMAP_MAYMOVE | _MREMAP_FIXED
            checked(libc.mremap(spare, size, size, flags, _address(view)))

    unmap_spare = weakref.finalize(switch, libc.munmap, spare, size)
    unmap_spare.atexit = False
    return switch


def _advise(view: memoryview, advice: int) -> None:
    libc.madvise(_address(view), len(view), advice)


def free_pages(view: memoryview) -> None:
    """Give a shared mapping's memory back. It then reads as zeros."""
    _advise(view, _MADV_REMOVE)


def populate(view: memoryview) -> None:
    """Map every page for reading, by one system call in place of a fault for every few."""
    _advise(view, _MADV_POPULATE_READ)


def use_huge_pages(view: memoryview) -> None:
    """Back a mapped file, or a part that starts on a huge page, with huge pages (Linux 6.1).

    Filling, mapping and freeing them is several times faster.
    """
    if len(view) >= HUGE:
        whole = view[: len(view) - len(view) % _HUGE_PAGE]
        whole[::_HUGE_PAGE].tobytes()  # each range needs one page to start from
        _advise(whole, _MADV_COLLAPSE)


def allocate(size: int) -> Bytes:
    """Private, aligned, writable memory."""
    if size < HUGE:
        return bytearray(size)
    block = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    # Huge pages save 511 of every 512 page faults. A kernel without them declines, harmlessly.
    _advise(memoryview(block), _MADV_HUGEPAGE)
    return block


def copy(target: memoryview, source: Bytes) -> None:
    """`target[:] = source`, perhaps by two threads. If it raises, one may still be writing."""
    size = len(target)
    # ctypes, which copies without the GIL, gives no address for memory that is read-only.
    if not two_threads.is_worthwhile(size) or (source := memoryview(source)).readonly:
        target[:] = source
        return

    def copy_range(start: int, end: int) -> None:
        ctypes.memmove(_address(target) + start, _address(source) + start, min(end, size) - start)

    # The C library copies a very long range faster, past the cache, so most is left in one piece.
    # The rest is in short ones, so that this thread can take them over if no other core is free.
    most = size * 2 // 3
    starts = range(most, size, _HUGE_PAGE)
    others = [functools.partial(copy_range, start, start + _HUGE_PAGE) for start in starts]
    two_threads.run(functools.partial(copy_range, 0, most), others)


def private_copy(view: Bytes) -> Bytes:
    if len(view) < HUGE:
        return bytearray(view)
    block = allocate(len(view))
    copy(memoryview(block), view)
    return block


def lay_out(parts: Sequence[Bytes]) -> tuple[list[tuple[int, Bytes]], int]:
    """Where a table of sizes and each part go in one block, and the size of that block."""
    table = struct.pack(f"<{len(parts) + 1}Q", len(parts), *map(len, parts))
    placed, end = [], 0
    for part in (table, *parts):
        start = end + -end % _ALIGN
        placed.append((start, part))
        end = start + len(part)
    return placed, end


def split(block: memoryview) -> list[memoryview]:
    """The parts of a block that follows `lay_out`."""
    (count,) = struct.unpack_from("<Q", block)
    end = 8 * (count + 1)
    if not count or end > len(block):
        raise ValueError("a block has a damaged table")
    parts = []
    for size in struct.unpack_from(f"<{count}Q", block, 8):
        start = end + -end % _ALIGN
        end = start + size
        parts.append(block[start:end])
    if end > len(block):
        raise ValueError("a block is shorter than its table says")
    return parts


class Descriptor:
    """An open file that can be sent with a local message. It closes with its last reference."""

    def __init__(self, fd: int, key: bytes = b"") -> None:
        self.fd = fd
        self.key = key
        # Not `__del__`: while that closed the file, `adopt` in another thread could still find us.
        weakref.finalize(self, os.close, fd).atexit = False

    @classmethod
    def adopt(cls, fd: int) -> "Descriptor":
        """Take `fd` over. A thousand queued calls with the same `Ref` then cost one descriptor."""
        new, status = cls(fd), os.fstat(fd)
        return _adopted.setdefault((status.st_dev, status.st_ino), new)


_adopted: "weakref.WeakValueDictionary[tuple[int, int], Descriptor]" = weakref.WeakValueDictionary()


def create(name: str, size: int, key: bytes = b"") -> Descriptor:
    """New shared memory, which reads as zeros."""
    file = Descriptor(files.in_memory(name), key)
    os.ftruncate(file.fd, size)
    return file
