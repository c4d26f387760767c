"""Keeps the files that a job wrote in its copy of the project, and says where they are.

Only what xrl can tell is its own is deleted. The rest is first renamed out of the worker's folder,
which takes no time and no room, and then moved beside the job's log if it fits there. Whichever
step fails or is cut short, every file is whole in a place that has been announced.
"""

import errno
import os
import shutil
import socket
import stat
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from xrl.remote import settings
from xrl.remote.protocol import snapshot
from xrl.remote.system import shortage
from xrl.remote.worker import logs

#: Starts the name of a folder of kept files that is still in the temporary folder.
PREFIX = "xrl-files-"
_AT_RISK = "which the system may empty, so fetch them soon"


def job_folder(worker_folder: str, log_folder: Path) -> str:
    """Named after its log, so that `set_aside` needs nothing else. Others cannot guess the rest."""
    return os.path.join(worker_folder, "jobs", f"{log_folder.name}-{settings.new_id()}")


def location_warning(worker_folder: str, worker: str) -> str:
    """For a client that loses touch with a worker before it has heard about each actor's files."""
    return (
        f"Any files that this program's actors wrote on {socket.gethostname()} are kept when they "
        f"end, in {logs.root() / f'*-{worker[:6]}-*' / logs.KEPT} or else "
        f"{Path(worker_folder).parent / PREFIX}*. If that host went down, they are in "
        f"{worker_folder}/jobs until xrl next starts there."
    )


def reminders(bases: Iterable[str]) -> list[str]:
    """A sentence for each of this user's folders of kept files that is in a temporary folder."""
    found, host = [], socket.gethostname()
    for path in (path for base in bases for path in sorted(Path(base).glob(f"{PREFIX}*"))):
        with suppress(OSError):
            if path.lstat().st_uid == os.getuid():
                found.append(f"Files that an actor wrote on {host} are in {path}, {_AT_RISK}.")
    return found


def _places(folder: Path) -> tuple[Path, Path]:
    """Where a job's files go when it ends: first, and for good."""
    name = folder.name.rpartition("-")[0] or folder.name
    return folder.parents[2] / (PREFIX + folder.name), logs.root() / name / logs.KEPT


def find(folder: Path) -> Path | None:
    """Where the files of the job with this folder are now: there, or in a folder of their own."""
    if os.path.islink(folder / snapshot.CWD_LINK):
        return folder
    return next(filter(os.path.isdir, reversed(_places(folder))), None)


def set_aside(
    folder: Path, tell: Callable[[str], object] = lambda notice: None, may_copy: bool = True
) -> Callable[[], None] | None:
    """Remove a job's folder, and keep what the job wrote. Notices go to `tell` and daemons.log.

    If the files have to be copied to another disk, it returns the function that does so.
    """
    aside, goal = _places(folder)

    def notify(notice: str) -> None:
        tell(f"The files that it wrote on {socket.gethostname()} {notice}.")
        actor = goal.parent.name.rpartition("-")[2].partition(".")[0]
        logs.record(f"The files that actor #{actor} wrote on {socket.gethostname()} {notice}.")

    def report_failure(error: OSError) -> None:
        with suppress(OSError):
            goal.parent.rmdir()
        lack = shortage.explain(error, settings.home(), "XRL_HOME")
        why = lack or f"failed ({error}). Set XRL_HOME to a folder that you can write to"
        notify(f"stay in {aside}, {_AT_RISK}. Moving them {why}")

    def copy() -> None:
        try:
            _copy_whole(aside, goal)
        except OSError as error:
            report_failure(error)
        else:
            shutil.rmtree(aside, ignore_errors=True)

    try:
        size = _remove_ours(folder)
        if size is None:
            return None
        _gather(folder, aside)
    except OSError as error:
        notify(f"stay in {folder} for now, because sorting them failed ({error})")
        return None
    try:
        goal.parent.mkdir(0o700, parents=True, exist_ok=True)
        if _renamed(aside, goal):
            notify(f"({settings.format_size(size)}) are kept in {goal}")
        elif not may_copy:
            notify(f"stay in {aside}, {_AT_RISK}")
        elif size > shutil.disk_usage(goal.parent).free // 2:  # other programs need that disk too
            raise OSError(errno.ENOSPC, "no room")
        else:
            notify(f"({settings.format_size(size)}) are in {aside}, on their way to {goal}")
            return copy
    except OSError as error:
        report_failure(error)
    return None


def _renamed(source: Path, goal: Path) -> bool:
    """False if they are on different disks."""
    try:
        source.rename(goal)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        return False
    return True


def _remove_ours(folder: Path) -> int | None:
    """Delete shipped files, bytecode and sockets. Returns the size of the rest, if there is any."""
    link = folder / snapshot.CWD_LINK
    if not link.is_symlink():  # unpacking did not get that far, so no actor ran here
        shutil.rmtree(folder, ignore_errors=True)
        return None
    size, folders = 0, [folder]
    for parent in folders:
        for path in list(parent.iterdir()):
            status = path.lstat()
            if stat.S_ISDIR(status.st_mode):
                if status.st_mode & 0o700 != 0o700:
                    path.chmod(status.st_mode | 0o700)
                folders.append(path)
            elif is_written(path, status, folder):
                size += status.st_size
            elif path != link:
                path.unlink()
    for parent in reversed(folders):
        with suppress(OSError):  # it is not empty
            parent.rmdir()
    if [*folder.iterdir()] != [link]:
        return size
    link.unlink()
    folder.rmdir()
    return None


def is_written(path: Path, status: os.stat_result, folder: Path) -> bool:
    """Whether this file or link in a job's `folder` is the job's own work."""
    if stat.S_ISLNK(status.st_mode):
        return path.is_relative_to(folder / "root")  # a snapshot's own links lie outside it
    return (
        stat.S_ISREG(status.st_mode)
        and status.st_mtime != snapshot.stamp(path)
        and path.parent.name != "__pycache__"
    )


def _gather(folder: Path, aside: Path) -> None:
    """Make the working directory `aside`. What lies outside it goes in under its whole path."""
    link = folder / snapshot.CWD_LINK
    if link.is_dir():
        link.chmod(0o700)
        link.readlink().rename(aside)
    aside.mkdir(0o700, exist_ok=True)
    for parent, _, _ in os.walk(folder / "root", topdown=False):
        with suppress(OSError):  # it is not empty
            os.rmdir(parent)
    for name, path in outside_cwd(folder, aside).items():
        path.rename(aside / name)
    link.unlink()
    folder.rmdir()


def outside_cwd(folder: Path, cwd: Path) -> dict[str, Path]:
    """The rest of a job's `folder`, by names that are free in its working directory `cwd`."""
    found: dict[str, Path] = {}
    for path in sorted(set(folder.iterdir()) - {folder / snapshot.CWD_LINK}):
        name = path.name
        while name in found or os.path.lexists(cwd / name):
            name += "_"
        found[name] = path
    return found


def _copy_whole(source: Path, goal: Path) -> None:
    """`goal` appears only once it is complete, and would outlast a power cut."""
    draft = goal.with_suffix(".partial")
    try:
        # copytree would carry on after a full disk, and rglob skip a folder that it cannot read.
        paths = [source]
        for path in paths:
            target = draft / path.relative_to(source)
            if path.is_symlink():
                target.symlink_to(path.readlink())
            elif path.is_dir():
                target.mkdir(0o700, parents=True)
                paths += path.iterdir()
            else:
                shutil.copy2(path, target)
                with target.open("rb") as file:
                    os.fsync(file.fileno())
        draft.rename(goal)
    except OSError:
        shutil.rmtree(draft, ignore_errors=True)
        raise
