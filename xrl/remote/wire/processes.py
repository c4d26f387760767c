"""Starting xrl's own processes, and telling whether a process still lives."""

import fcntl
import os
import resource
import sys
import time
from signal import SIGCHLD

_PACKAGE_PARENT = os.path.abspath(os.path.join(__file__, *[os.pardir] * 4))
_PR_SET_CHILD_SUBREAPER = 36


def spawn(module: str, files: list[int], env: dict[str, str], *args: str) -> int:
    """Run `module.main()` in a new interpreter, with `files` as its descriptors 0, 1, 2 and so on.

    It gets this very copy of xrl, and no working directory on its import path.
    """
    code = (
        "import os, sys; os.setsid(); "
        f"os.closerange({len(files)}, os.sysconf('SC_OPEN_MAX')); "
        "sys.path[: not sys.path[0]] = [sys.argv.pop()]; import xrl; del sys.path[0]; "
        f"from {module} import main; main()"
    )
    # Move the files out of the way first, so that placing one cannot overwrite another.
    spare = [fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, len(files)) for fd in files]
    try:
        actions = [(os.POSIX_SPAWN_DUP2, fd, target) for target, fd in enumerate(spare)]
        argv = [sys.executable, "-c", code, *args, _PACKAGE_PARENT]
        # An ignored SIGCHLD is inherited, and would hide the ends of its children from it.
        return os.posix_spawn(
            sys.executable, argv, env, file_actions=actions, setsigmask=(), setsigdef=[SIGCHLD]
        )
    finally:
        for fd in spare:
            os.close(fd)


def stat(pid: int) -> list[bytes]:
    """The fields of /proc/PID/stat from the state on, or none if there is no such process."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            return file.read().rpartition(b")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return []


def started_at(pid: int) -> int | None:
    """When `pid` started, which tells it from a later process of that id. None if it has ended."""
    fields = stat(pid)
    return int(fields[19]) if fields and fields[0] not in b"ZX" else None


class Freeze:
    """Times a process's stop by a signal. A debugger's stop is another state, and may last."""

    def __init__(self) -> None:
        self._since: float | None = None

    def lasted(self, pid: int, seconds: float) -> bool:
        now = time.monotonic()
        self._since = (self._since or now) if stat(pid)[:1] == [b"T"] else None
        return self._since is not None and now - self._since > seconds


def machine_id() -> str:
    """Equal for two processes exactly when they mean the same process by the same id."""
    with open("/proc/sys/kernel/random/boot_id") as file:
        return f"{file.read().strip()}-{os.stat('/proc/self/ns/pid').st_ino}"


def adopt_orphans() -> None:
    """Become the parent of any descendant whose own parent ends."""
    import ctypes

    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def raise_descriptor_limit() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 65536)), hard))
