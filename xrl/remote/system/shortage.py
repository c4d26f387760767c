"""Recognises the errors that mean a resource has run out, and gives the remedy for each."""

import errno
import mmap
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from xrl.remote.exceptions import ClusterConnectionError
from xrl.remote.system import files

_NO_THREAD = "can't start new thread"
#: How Python, the loader and C libraries word a shortage that comes with no error number.
_ERRNO_BY_TEXT = {
    **{os.strerror(code): code for code in (errno.EAGAIN, errno.EMFILE, errno.ENOMEM)},
    _NO_THREAD: errno.EAGAIN,
    "failed to map segment": errno.ENOMEM,
    "MemoryError": errno.ENOMEM,
    "bad_alloc": errno.ENOMEM,
}
_THREAD_STACK = 8 << 20


class Shortage(str):
    """Completes a sentence whose subject is a process: what ran out, and what to do."""


class ShortageError(ClusterConnectionError):
    """A daemon or a command cannot start. The message holds the remedy, so add no other advice."""


def explain(error: BaseException, folder: str = "", variable: str = "TMPDIR") -> Shortage | None:
    """None unless `error` is a shortage.

    `folder` is the place that was being written to, and `variable` the setting that moves it.
    """
    code = errno.ENOMEM if isinstance(error, MemoryError) else getattr(error, "errno", None)
    if error.args == (_NO_THREAD,):
        code = _why_no_thread()
    elif isinstance(error, ImportError):
        return explain_output(str(error))
    if code == errno.ENOMEM:
        text = "memory. Send or hold less at once, or raise its limit (`ulimit -v`) or the host's"
    elif code in (errno.EMFILE, errno.ENFILE):
        text = (
            f"file descriptors, at a limit of {files.limit()}. "
            "Close files or actors, or raise the limit with `ulimit -n`"
        )
    elif code == errno.EAGAIN:  # from fork and spawn, it means the limit on processes
        text = (
            "processes and threads. Run fewer actors on that host, "
            "or raise `ulimit -u` or the container's limit on pids"
        )
    elif code in (errno.ENOSPC, errno.EDQUOT):
        place = folder or getattr(error, "filename", None) or "the folder that it wrote to"
        text = f"{_what_is_full(place, code)} in {place}. Free some there"
        if folder:
            text += f", or start xrl on that host with {variable} set to a folder on another disk"
    else:
        return None
    return Shortage(f"ran out of {text}")


def explain_output(text: str) -> Shortage | None:
    """The shortage that a process's last output names. ZeroMQ, for one, just prints and aborts."""
    code = next((code for words, code in _ERRNO_BY_TEXT.items() if words in text), None)
    return explain(OSError(code, text))


@contextmanager
def explained(subject: str, folder: str = "", variable: str = "TMPDIR") -> Iterator[None]:
    """Turn a shortage into a ShortageError about `subject`."""
    try:
        yield
    except Exception as error:
        if lack := explain(error, folder, variable):
            raise ShortageError(f"{subject} {lack}.") from None
        raise


def require(descriptors: int = 0, threads: int = 0) -> None:
    """Raise OSError unless this many more descriptors and threads can be had."""
    with ExitStack() as taken:
        for _ in range(descriptors):
            taken.callback(os.close, os.open(os.devnull, os.O_RDONLY))
        for _ in range(threads):
            done = threading.Event()
            thread = threading.Thread(target=done.wait)
            try:
                thread.start()
            except RuntimeError:  # told apart now, while the other threads still hold their stacks
                code = _why_no_thread()
                raise OSError(code, os.strerror(code)) from None
            taken.callback(thread.join)
            taken.callback(done.set)


def _why_no_thread() -> int:
    """Python gives no error number: if a stack still fits, it was the limit on threads."""
    with suppress(OSError, MemoryError), mmap.mmap(-1, _THREAD_STACK):
        return errno.EAGAIN
    return errno.ENOMEM


def _what_is_full(folder: str, code: int) -> str:
    if code == errno.EDQUOT:
        return "disk quota"
    while not os.path.exists(folder) and os.path.dirname(folder) != folder:
        folder = os.path.dirname(folder)
    with suppress(OSError):
        disk = os.statvfs(folder)
        if disk.f_files and not disk.f_favail:
            return "inodes (the disk's count of files)"
    return "disk space"
