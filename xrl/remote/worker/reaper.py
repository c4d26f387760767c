"""Makes sure that nothing outlives a worker.

The worker and its parent, the reaper, both adopt orphans. Whichever outlives the other kills
every descendant and removes the temporary folder. If both die, the next worker does so.
Whoever removes the folder first keeps the files that actors wrote in it.
"""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

from xrl.remote import settings
from xrl.remote.system import files, processes

_PREFIX = "xrl-run-"
#: A Unix socket's path holds 107 bytes, and ours add this many to the temporary folder's.
_LONGEST_BASE = 60


def bases() -> list[str]:
    """Where workers' folders may be. The first is the likeliest to outlast a reboot."""
    chosen = os.path.abspath(os.environ.get("TMPDIR") or "/")
    if chosen != "/" and len(os.fsencode(chosen)) <= _LONGEST_BASE and os.access(chosen, os.W_OK):
        return [chosen]
    return ["/var/tmp", "/tmp"] if os.access("/var/tmp", os.W_OK) else ["/tmp"]


def new_folder_path(private: bool = False) -> str:
    """A private cluster's actors write nothing there, so its folder need not outlast a reboot."""
    return os.path.join(bases()[-1 if private else 0], _PREFIX + os.urandom(8).hex())


def fork_worker(folder: str, ready: int) -> int:
    """The parent becomes the reaper and never returns. The child gets a pipe that ends with it."""
    # From here on, ending at once would leave the folder behind.
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    os.mkdir(folder, 0o700)
    files.lock(os.open(folder, os.O_RDONLY), shared=True)  # held until both of us are gone
    os.mkdir(os.path.join(folder, "jobs"))  # shows `remove_stale` that the lock has been taken
    os.environ[settings.WORKER_VARIABLE] = folder
    reaper_pipe, held = os.pipe()
    processes.adopt_orphans()
    worker = os.fork()
    if worker:
        signal.signal(signal.SIGTERM, lambda *_: os.kill(worker, signal.SIGTERM))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM})
    if not worker:
        os.close(held)
        processes.adopt_orphans()
        return reaper_pipe
    processes.set_title("worker's reaper")
    os.close(ready)
    os.waitid(os.P_PID, worker, os.WEXITED | os.WNOWAIT)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # before the id can be given to another process
    status = os.waitpid(worker, 0)[1]
    clean_up(folder)
    os._exit(1 if status else 0)


def _kill_until_gone(find: Callable[[], list[int]]) -> None:
    deadline = time.monotonic() + 3
    while (pids := find()) and time.monotonic() < deadline:
        processes.kill_all(pids)
        time.sleep(0.002)
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass


def clean_up(folder: str) -> None:
    _kill_until_gone(processes.children)  # each round's orphans are the next round's children
    for thread in threading.enumerate():
        if not thread.daemon and thread is not threading.current_thread():
            thread.join()  # it is keeping a job's files
    _remove(folder, may_copy=True)


def _remove(folder: str, may_copy: bool) -> None:
    """Never by `rmtree`: a job's folder that cannot be sorted out now stays for `remove_stale`."""
    jobs, copies = os.path.join(folder, "jobs"), []
    with suppress(OSError):
        for name in os.listdir(jobs):
            from pathlib import Path

            from xrl.remote.worker import kept_files  # only now, so that the reaper stays small

            copies.append(kept_files.set_aside(Path(jobs, name), may_copy=may_copy))
    with suppress(OSError):
        for name in set(os.listdir(folder)) - {"jobs"}:
            os.unlink(os.path.join(folder, name))
    for emptied in (jobs, folder):
        with suppress(OSError):
            os.rmdir(emptied)
    for copy in filter(None, copies):
        copy()


def _folders() -> Iterator[tuple[str, bool]]:
    """This user's workers' folders, and whether each is in use."""
    for entry in (entry for base in bases() for entry in os.scandir(base)):
        if not entry.name.startswith(_PREFIX):
            continue
        try:
            fd = os.open(entry.path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        except OSError:  # gone, or another user's
            continue
        try:
            if os.fstat(fd).st_uid == os.getuid() and "jobs" in os.listdir(fd):
                files.lock(fd)
                yield entry.path, False
        except BlockingIOError:
            yield entry.path, True
        except OSError:
            pass
        finally:
            os.close(fd)


def folders_in_use() -> list[str]:
    return [folder for folder, in_use in _folders() if in_use]


def remove_stale() -> None:
    """Remove what was left by workers that died together with their reapers."""
    for folder, in_use in _folders():
        if not in_use:
            _kill_until_gone(partial(_processes_of, folder))
            _remove(folder, may_copy=False)  # a slow copy would hold up the start of a cluster


def _processes_of(folder: str) -> list[int]:
    import psutil

    environs = {p.pid: p.info["environ"] or {} for p in psutil.process_iter(["environ"])}
    return [pid for pid, env in environs.items() if env.get(settings.WORKER_VARIABLE) == folder]
