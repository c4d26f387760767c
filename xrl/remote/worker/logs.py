"""Logs on disk: each job's, all under one cap, and the daemons' own."""

import os
import socket
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from xrl.remote import settings
from xrl.remote.system import shortage

#: A log is two files of at most this size: the current one, and the one before it.
FILE_LIMIT = 8 << 20
#: The limit on all jobs' logs together. The oldest goes first.
TOTAL_LIMIT = 1 << 30
_FOLDER_COST = 64 << 10  # so that the number of folders is bounded too
#: The folder beside a log for the files that its job wrote. xrl never deletes it.
KEPT = "files"


class Log:
    """One job's output. A disk that is full or read-only costs the log and nothing else."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.path = folder / "output.log"
        self._old_path = folder / "output.old.log"
        self.written = self.unwritten = 0
        self._size = 0
        #: Called once, with a notice, if the disk runs out of room.
        self.on_shortage: Callable[[str], object] | None = None

    def write(self, data: bytes) -> None:
        # Opened each time, so that a job costs no descriptor for it.
        try:
            if not self._size or not self.folder.exists():
                self.folder.mkdir(0o700, parents=True, exist_ok=True)
            elif self._size + len(data) > FILE_LIMIT:
                self._size = 0
                self.path.replace(self._old_path)
            with self.path.open("ab") as file:
                file.write(data)
            self._size += len(data)
            self.written += len(data)
        except OSError as error:
            self.unwritten += len(data)
            lack = shortage.explain(error, settings.home(), "XRL_HOME")
            if lack and self.on_shortage:
                tell, self.on_shortage = self.on_shortage, None
                tell(f"Its log on {socket.gethostname()} is incomplete: the worker {lack}.")

    def read(self, offset: int, limit: int) -> tuple[int, bytes]:
        """Bytes from `offset`, or from the oldest that remain, and where they really start."""
        offset, end = offset + self.written * (offset < 0), self.written
        found = self.written, b""
        for path in (self.path, self._old_path):  # newest first
            with suppress(OSError), path.open("rb") as file:
                begin = end - os.fstat(file.fileno()).st_size
                if offset < end:
                    file.seek(max(offset - begin, 0))
                    found = max(offset, begin), file.read(limit)
                end = begin
        return found


def folder_for(root: Path, worker: str, number: int, incarnation: int) -> Path:
    return root / f"{time.strftime('%Y%m%d-%H%M%S')}-{worker[:6]}-{number}.{incarnation}"


def root() -> Path:
    return Path(settings.home(), "logs")


def daemons_log() -> Path:
    return root() / "daemons.log"


def record(notice: str) -> None:
    """Add a line to daemons.log, and show it on standard error unless that is the same file."""
    with suppress(OSError):
        root().mkdir(0o700, parents=True, exist_ok=True)
        with daemons_log().open("ab") as file:
            file.write(os.fsencode(f"{time.strftime('%F %T')}{_host_tag()}{notice}\n"))
            if os.path.sameopenfile(file.fileno(), 2):
                return
    with suppress(OSError):
        os.write(2, os.fsencode(f"xrl: {notice}\n"))


@contextmanager
def relaying_records() -> Iterator[None]:
    """Afterwards, show what this host's daemons have recorded meanwhile."""
    start = 0
    with suppress(OSError):
        start = daemons_log().stat().st_size
    yield
    with suppress(OSError), daemons_log().open("rb") as file:
        file.seek(start)
        for line in file.read().decode(errors="replace").splitlines():
            if notice := line.partition(_host_tag())[2]:
                print(f"xrl: {notice}", file=sys.stderr)


def _host_tag() -> str:
    return f" [{socket.gethostname()}] "  # hosts may share a home folder


def enforce_cap(root: Path, limit: int = TOTAL_LIMIT) -> None:
    """Delete the oldest logs, and nothing else."""
    found = []
    for folder in root.glob("2*-*"):
        with suppress(OSError):  # another worker is at it too
            if files := {path: path.lstat() for path in folder.glob("output*.log")}:
                size = _FOLDER_COST + sum(file.st_size for file in files.values())
                found.append((max(file.st_ctime for file in files.values()), size, [*files]))
    total = sum(size for _, size, _ in found)
    for _, size, paths in sorted(found):
        if total <= limit:
            break
        with suppress(OSError):
            for path in paths:
                path.unlink()
            paths[0].parent.rmdir()  # fails if it holds kept files
        total -= size
