"""Descriptors: files in memory, locks, what a process can wait on, and how many it may hold."""

import fcntl
import os
import resource
import select
from io import FileIO

Epoll = select.epoll
READABLE, WRITABLE = select.EPOLLIN, select.EPOLLOUT

_MFD_CLOEXEC, _MFD_ALLOW_SEALING = 1, 2
_F_ADD_SEALS, _SEAL_SHRINK, _SEAL_GROW, _SEAL_WRITE = 1033, 2, 4, 8
#: Enough for thousands of actors. Some programs loop over every number up to the limit.
_WANTED_LIMIT = 65536


def in_memory(name: str) -> int:
    """A new, empty file that has no path, and vanishes with its last holder."""
    from xrl.remote.system.libc import checked, libc  # only now: loading ctypes takes a while

    return checked(libc.memfd_create(name.encode(), _MFD_CLOEXEC | _MFD_ALLOW_SEALING))


def forbid_changes(fd: int) -> None:
    """For a file from `in_memory`."""
    fcntl.fcntl(fd, _F_ADD_SEALS, _SEAL_SHRINK | _SEAL_GROW | _SEAL_WRITE)


def event_counter() -> FileIO:
    """A file that is readable from a write until the next read."""
    return FileIO(os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC), "r+")


def lock(fd: int, shared: bool = False) -> None:
    """Lock a file or folder. A shared lock waits its turn; else BlockingIOError means in use."""
    fcntl.flock(fd, fcntl.LOCK_SH if shared else fcntl.LOCK_EX | fcntl.LOCK_NB)


def unlock(fd: int) -> None:
    fcntl.flock(fd, fcntl.LOCK_UN)


def limit() -> int:
    """How many descriptors this process may hold."""
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


def raise_limit() -> bool:
    """Raise that limit, if it is low and may be raised. True if it was."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft >= min(hard, _WANTED_LIMIT):
        return False
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, _WANTED_LIMIT), hard))
    return True
