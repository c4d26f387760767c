"""Logs on disk, and the files that jobs leave, all under one cap."""

import os
import shutil
import stat
import time
from contextlib import suppress
from pathlib import Path

from xrl.remote.wire import snapshot
from xrl.remote.wire.settings import format_size

#: A log is two files of at most this size: the current one, and the one before it.
FILE_LIMIT = 8 << 20
#: The limit on everything under $XRL_HOME/logs. The oldest goes first.
TOTAL_LIMIT = 1 << 30
_FOLDER_COST = 64 << 10  # so that the number of folders is bounded too


class Log:
    """One job's output. A disk that is full or read-only costs the log and nothing else."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.path = folder / "output.log"
        self._old_path = folder / "output.old.log"
        self.written = 0
        self._size = 0

    def write(self, data: bytes) -> None:
        # Opened each time, so that a job costs no descriptor for it.
        with suppress(OSError):
            if not self._size or not self.folder.exists():
                self.folder.mkdir(0o700, parents=True, exist_ok=True)
            elif self._size + len(data) > FILE_LIMIT:
                self._size = 0
                self.path.replace(self._old_path)
            with self.path.open("ab") as file:
                file.write(data)
            self._size += len(data)
            self.written += len(data)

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


def keep_new_files(job_folder: Path, log_folder: Path) -> str:
    """Move what a job wrote beside its log, and remove the rest. Returns what to tell its owner."""
    cwd = Path(os.path.realpath(job_folder / snapshot.CWD_LINK))
    kept = lost = total = 0
    for parent, folders, names in os.walk(job_folder):
        folders[:] = [name for name in folders if name != "__pycache__"]
        for path in (Path(parent, name) for name in names):
            try:
                status = path.lstat()
                if not stat.S_ISREG(status.st_mode) or status.st_mtime == snapshot.stamp(path):
                    continue
                if total + status.st_size > TOTAL_LIMIT // 2:
                    raise OSError("over the limit")
                base = cwd if path.is_relative_to(cwd) else job_folder
                target = log_folder / "files" / path.relative_to(base)
                log_folder.mkdir(0o700, parents=True, exist_ok=True)
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.move(path, target)
                kept, total = kept + 1, total + status.st_size
            except OSError:
                lost += 1
    shutil.rmtree(job_folder, ignore_errors=True)
    news = [f"The files that it wrote are kept in {log_folder / 'files'}."] if kept else []
    if lost:
        news.append(
            f"{lost} of its files could not be kept: the limit is {format_size(TOTAL_LIMIT // 2)}, "
            "if the disk has room. Write large files to an absolute path."
        )
    return " ".join(news)


def enforce_cap(root: Path, limit: int = TOTAL_LIMIT) -> None:
    found = []
    for folder in root.glob("2*-*"):
        with suppress(OSError):  # another worker is at it too
            files = [path.lstat() for path in (folder, *folder.rglob("*"))]
            size = _FOLDER_COST + sum(file.st_size for file in files)
            found.append((max(file.st_ctime for file in files), size, folder))
    total = sum(size for _, size, _ in found)
    for _, size, folder in sorted(found):
        if total <= limit:
            break
        shutil.rmtree(folder, ignore_errors=True)
        total -= size
