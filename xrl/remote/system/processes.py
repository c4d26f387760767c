"""Starting xrl's own processes, and telling whether a process still lives."""

import fcntl
import os
import pwd
import resource
import signal
import sys
import time
from collections.abc import Iterable
from contextlib import suppress

_PACKAGE_PARENT = os.path.abspath(os.path.join(__file__, *[os.pardir] * 4))
_PR_SET_TIMERSLACK, _PR_SET_CHILD_SUBREAPER = 29, 36
_PREFIX, _LONGEST_NAME = "xrl: ", 15
_TICKS, _PAGE = os.sysconf("SC_CLK_TCK"), os.sysconf("SC_PAGE_SIZE")

# Programs rarely use these signals themselves.
#: Makes a job write its main thread's stack to standard error.
STUCK_SIGNAL = signal.SIGRTMAX - 2
#: Makes it write every thread's stack to its stack file.
STACK_SIGNAL = signal.SIGRTMAX - 3


def spawn(module: str, files: list[int], env: dict[str, str], title: str, *args: str) -> int:
    """Run `module.main()` in a new interpreter, with `files` as its descriptors 0, 1, 2 and so on.

    It gets this very copy of xrl, and no working directory on its import path. `title` is for
    `set_title`.
    """
    # It closes only what is open. Some builds' `closerange` tries each number, up to 2**30.
    # What imports make stays for good, so searching it for garbage only slows the start.
    code = (
        "import gc, os, sys; os.setsid(); gc.disable(); "
        "[os.closerange(n, n + 1) for n in map(int, os.listdir('/proc/self/fd')) "
        f"if n >= {len(files)}]; "
        "sys.path[: not sys.path[0]] = [sys.argv.pop()]; import xrl; del sys.path[0]; "
        f"from {__name__} import set_title; set_title(sys.argv[1][{len(_PREFIX)}:]); "
        f"from {module} import main; gc.freeze(); gc.enable(); main()"
    )
    # Move the files out of the way first, so that placing one cannot overwrite another.
    spare = [fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, len(files)) for fd in files]
    try:
        actions = [(os.POSIX_SPAWN_DUP2, fd, target) for target, fd in enumerate(spare)]
        argv = [sys.executable, "-c", code, _PREFIX + title, *args, _PACKAGE_PARENT]
        # An ignored SIGCHLD is inherited, and would hide the ends of its children from it.
        return os.posix_spawn(
            sys.executable,
            argv,
            env,
            file_actions=actions,
            setsigmask=(),
            setsigdef=[signal.SIGCHLD],
        )
    finally:
        for fd in spare:
            os.close(fd)


def set_title(title: str) -> None:
    """Make `ps` and `top` show this process as "xrl: `title`", as far as its arguments have room.

    The setproctitle package would also write over /proc/PID/environ, by which `reaper` finds what
    a dead worker has left. Python has its own copy of the arguments.
    """
    text = (_PREFIX + title).encode(errors="replace")
    with suppress(OSError):  # a sandbox may forbid it, and nothing depends on it
        with open("/proc/self/comm", "wb", 0) as name:
            name.write(_cut(text, _LONGEST_NAME))
        start, end = map(int, _stat(os.getpid())[45:47])
        with open("/proc/self/mem", "r+b", 0) as memory:
            memory.seek(start)
            memory.write(_cut(text, end - start - 1).ljust(end - start, b"\0"))


def _cut(text: bytes, size: int) -> bytes:
    return text[:size].decode(errors="ignore").encode()


def _stat(pid: int) -> list[bytes]:
    """The fields of /proc/PID/stat from the state on, or none if there is no such process."""
    # psutil takes 3 to 5 times as long, for each job twice a second, and its import slows clients.
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            return file.read().rpartition(b")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return []


def started_at(pid: int) -> int | None:
    """When `pid` started, which tells it from a later process of that id. None if it has ended."""
    fields = _stat(pid)
    return int(fields[19]) if fields and fields[0] not in b"ZX" else None


class FreezeTimer:
    """Times how long a process has been stopped by a signal. A debugger's stop does not count."""

    #: The most that the time between two looks counts for. After a longer gap, the process that
    #: looks was stopped too, as when a scheduler suspends a whole job.
    _LONGEST_GAP = 2.0

    def __init__(self) -> None:
        self._last_seen_stopped: float | None = None
        self._total = 0.0

    def lasted(self, pid: int, seconds: float) -> bool:
        now, last = time.monotonic(), self._last_seen_stopped
        is_stopped = _stat(pid)[:1] == [b"T"]
        self._last_seen_stopped = now if is_stopped else None
        self._total = self._total + min(now - last, self._LONGEST_GAP) if is_stopped and last else 0
        return self._total > seconds


def machine_id() -> str:
    """Equal for two processes exactly when they mean the same process by the same id."""
    with open("/proc/sys/kernel/random/boot_id") as file:
        return f"{file.read().strip()}-{os.stat('/proc/self/ns/pid').st_ino}"


def host_id() -> str:
    """Like `machine_id`, and no network can come between the two."""
    return f"{machine_id()}-{os.stat('/proc/self/ns/net').st_ino}"


def adopt_orphans() -> None:
    """Become the parent of any descendant whose own parent ends."""
    from xrl.remote.system.libc import libc

    libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def context_switches() -> int:
    """How many times this thread has given up its core, or lost it."""
    usage = resource.getrusage(resource.RUSAGE_THREAD)
    return usage.ru_nvcsw + usage.ru_nivcsw


def use_exact_timers() -> None:
    """Have this thread's timed waits end on time. Linux lets them run 50 microseconds over."""
    from xrl.remote.system.libc import libc

    libc.prctl(_PR_SET_TIMERSLACK, 1, 0, 0, 0)


def children(parent: int = 0) -> list[int]:
    parent = parent or os.getpid()
    found: list[int] = []
    if os.path.exists("/proc/thread-self/children"):
        with suppress(OSError):  # it has just ended
            for thread in os.listdir(f"/proc/{parent}/task"):
                with suppress(OSError), open(f"/proc/{parent}/task/{thread}/children") as file:
                    found += map(int, file.read().split())
        return found
    import psutil  # the second choice: it reads every process, and measured 55 times as slow

    return [child.pid for child in psutil.Process(parent).children()]


def cpu_and_memory(pid: int) -> tuple[float, int] | None:
    """A living process's CPU seconds and resident bytes."""
    fields = _stat(pid)
    if not fields or not int(fields[21]):
        return None
    return (int(fields[11]) + int(fields[12])) / _TICKS, int(fields[21]) * _PAGE


def descendants(parent: int) -> list[int]:
    return [pid for child in children(parent) for pid in (child, *descendants(child))]


def kill_all(pids: Iterable[int]) -> None:
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, signal.SIGKILL)


def user_name() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:  # a container's made-up user
        return f"user {os.getuid()}"
