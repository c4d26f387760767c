"""A project's files as one blob, and that blob as a job's folder.

A job's folder mirrors the client's absolute paths, so every relative path keeps its meaning.
"""

import os
from collections.abc import Sequence

import msgspec

from xrl.remote.system.memory import KEY_SIZE, Bytes, Descriptor, seal
from xrl.remote.wire.messages import Record

CWD_LINK = "cwd"


class Snapshot(Record):
    cwd: bytes
    import_path: list[bytes]
    #: Top-level modules that no entry of the import path leads to.
    modules: dict[str, bytes]
    folders: list[bytes]
    #: Path, whether it is executable, and contents.
    files: list[tuple[bytes, bool, bytes]]


def stamp(path: str | os.PathLike[str]) -> int:
    """The modification time of a shipped file. One with another time was written by the job.

    It depends on the path, because a copy or a renamed file can keep its time.
    """
    return 1_000_000_000 + int.from_bytes(os.fsencode(path), "big") % 100_000_007


def pack(snapshot: Snapshot) -> Descriptor:
    import hashlib

    data = msgspec.msgpack.encode(snapshot)
    key = hashlib.sha256(data).digest()[:KEY_SIZE]
    return seal([data, key], key)


def key_of(parts: Sequence[Bytes]) -> bytes:
    """A job passes the snapshot on to its own actors, under the same key."""
    return bytes(parts[1])


def unpack(parts: Sequence[Bytes], folder: str) -> tuple[str, list[str]]:
    """Fill `folder`. Returns the working directory and the import path within it."""
    snapshot = msgspec.msgpack.decode(parts[0], type=Snapshot)

    def inside(path: bytes) -> str:
        text = os.fsdecode(path)
        if not text.startswith("/") or os.pardir in text.split("/"):
            raise ValueError(f"the snapshot holds the path {text!r}, which could leave its folder")
        return os.path.join(folder, "root", text.lstrip("/"))

    for path in (snapshot.cwd, *snapshot.folders):
        os.makedirs(inside(path), exist_ok=True)
    for path, executable, data in snapshot.files:
        target = inside(path)
        os.makedirs(os.path.dirname(target), exist_ok=True)
        with open(target, "wb") as file:
            file.write(data)
        if executable:
            os.chmod(target, 0o755)
        os.utime(target, (stamp(target),) * 2)
    links = os.path.join(folder, "modules")
    os.mkdir(links)
    for name, path in snapshot.modules.items():
        if not name.isidentifier():
            raise ValueError(f"the snapshot holds the module name {name!r}")
        target = inside(path)
        os.symlink(target, os.path.join(links, name + ".py" * os.path.isfile(target)))
    os.symlink(inside(snapshot.cwd), os.path.join(folder, CWD_LINK))
    return inside(snapshot.cwd), [*map(inside, snapshot.import_path), links]
