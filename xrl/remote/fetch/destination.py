"""A folder that fetched files are written to.

Nothing is written outside it, and a file appears in it whole or not at all. What is there already
is replaced only on request, or if this very `Destination` wrote it and nobody has changed it since.
"""

import errno
import os
import stat
from contextlib import ExitStack, suppress
from pathlib import Path

from xrl.remote import settings
from xrl.remote.protocol.file_messages import FileEntry
from xrl.remote.system import beneath


class Conflict(OSError):
    """Another file is in the place of a fetched one."""


class Destination:
    def __init__(self, root: Path, overwrite: bool = False) -> None:
        self.root, self._overwrite = root, overwrite
        #: A hash of the path, size and time of each file that we wrote.
        self._written: set[int] = set()

    def may_replace(self, path: bytes, old: os.stat_result) -> bool:
        return self._overwrite or _identity(path, old) in self._written

    def note(self, path: bytes, old: os.stat_result | None, new: os.stat_result) -> None:
        if old is not None:
            self._written.discard(_identity(path, old))
        self._written.add(_identity(path, new))


def _identity(path: bytes, status: os.stat_result) -> int:
    return hash((path, status.st_size, status.st_mtime_ns))


class Draft:
    """The new version of one file or link, under a hidden name until `commit`.

    `old` describes what is in its place now. `close` must follow, whatever happens.
    """

    def __init__(self, destination: Destination, path: bytes) -> None:
        self._destination, self._path = destination, path
        self._hidden = f".xrl-partial-{settings.new_id()}".encode()
        self._fd: int | None = None
        self._old_fd: int | None = None
        with ExitStack() as stack:
            self._folder, self._name = stack.enter_context(
                beneath.parent_of(destination.root, path, create=True)
            )
            self.old = self._look()
            if self.old and stat.S_ISDIR(self.old.st_mode):
                raise OSError("a folder is in its place")
            self._stack = stack.pop_all()
        self.may_replace = self.old is None or destination.may_replace(path, self.old)

    def _look(self) -> os.stat_result | None:
        try:
            return os.lstat(self._name, dir_fd=self._folder)
        except FileNotFoundError:
            return None

    @property
    def old_size(self) -> int | None:
        """None unless a plain file is in its place."""
        return self.old.st_size if self.old and stat.S_ISREG(self.old.st_mode) else None

    def is_there_already(self, entry: FileEntry) -> bool:
        """Judged by size and time, without reading the file."""
        if self.old is None:
            return False
        if entry.link_target and stat.S_ISLNK(self.old.st_mode):
            return os.readlink(self._name, dir_fd=self._folder) == entry.link_target
        return (self.old_size, self.old.st_mtime_ns) == (entry.size, entry.mtime_ns)

    def read_old(self, offset: int, length: int) -> bytes:
        if not self.old_size:
            return b""
        if self._old_fd is None:
            self._old_fd = beneath.open_to_read(self._folder, self._name)
            self._stack.callback(os.close, self._old_fd)
        return os.pread(self._old_fd, length, offset)

    def start_file(self, entry: FileEntry) -> None:
        disk = os.fstatvfs(self._folder)
        if disk.f_blocks and entry.size > disk.f_bavail * disk.f_frsize:  # so as not to fill it
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        flags, mode = os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o777 if entry.is_executable else 0o666
        self._stack.callback(self._discard)
        self._fd = os.open(self._hidden, flags, mode, dir_fd=self._folder)
        self._stack.callback(os.close, self._fd)

    def append(self, data: bytes) -> None:
        assert self._fd is not None
        while data:
            data = data[os.write(self._fd, data) :]

    def finish_file(self, mtime_ns: int) -> None:
        assert self._fd is not None
        if self.old is not None:  # or a power cut could cost both versions
            os.fsync(self._fd)
        os.close(os.dup(self._fd))  # a network disk reports failed writes only on a close
        os.utime(self._fd, ns=(mtime_ns, mtime_ns))

    def make_link(self, target: bytes) -> None:
        self._stack.callback(self._discard)
        os.symlink(target, self._hidden, dir_fd=self._folder)

    def commit(self) -> None:
        now = self._look()  # it may have appeared, or been edited, during a long download
        if now is not None and not self._destination.may_replace(self._path, now):
            raise Conflict
        os.replace(self._hidden, self._name, src_dir_fd=self._folder, dst_dir_fd=self._folder)
        self._destination.note(self._path, now, os.lstat(self._name, dir_fd=self._folder))

    def _discard(self) -> None:
        with suppress(FileNotFoundError):
            os.unlink(self._hidden, dir_fd=self._folder)

    def close(self) -> None:
        with suppress(OSError):
            self._stack.close()
