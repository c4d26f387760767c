"""Reaches paths that another process has named, without leaving a folder by `..` or by a link."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress


def split(path: bytes) -> list[bytes]:
    """The names in a relative path. Raises OSError if it could lead out of its folder."""
    names = path.split(b"/")
    if b"\0" in path or not {b"", b".", b".."}.isdisjoint(names):
        raise OSError("its path could lead out of the folder")
    return names


def link_stays_inside(path: bytes, target: bytes) -> bool:
    """Whether a link at `path` leads to a place within the folder, if all its other links do."""
    names = [name for name in target.split(b"/") if name not in (b"", b".")]
    up = names.count(b"..")
    # After another link, `..` would go up from wherever that one leads.
    is_plain = names[:up] == [b".."] * up and b"\0" not in target
    return is_plain and not target.startswith(b"/") and up <= path.count(b"/")


@contextmanager
def parent_of(
    root: str | os.PathLike[str], path: bytes, create: bool = False
) -> Iterator[tuple[int, bytes]]:
    """A descriptor for the folder that holds `root`/`path`, and the last name of `path`.

    Raises NotADirectoryError if a file or a link is in the way.
    """
    *folders, last = split(path)
    fd = os.open(root, os.O_PATH | os.O_DIRECTORY)
    try:
        for name in folders:
            if create:
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=fd)
            outer, fd = fd, os.open(name, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=fd)
            os.close(outer)
        yield fd, last
    finally:
        os.close(fd)


def open_to_read(folder: int, name: bytes) -> int:
    """Follows no link, and does not wait if a pipe has taken the file's place."""
    return os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
