"""A project's files as one blob, and that blob as a job's folder.

A job's folder mirrors the client's absolute paths, so every relative path keeps its meaning.
"""

import os
from collections.abc import Sequence

import msgspec

from xrl.remote.protocol.master_messages import Record
from xrl.remote.system.blob_memory import seal
from xrl.remote.system.memory import KEY_SIZE, Bytes, Descriptor

CWD_LINK = "cwd"


class Snapshot(Record):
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


def inside(root: str, path: str | bytes) -> str:
    """Where a path of the client's is, in a snapshot that was unpacked at `root`."""
    text = os.fsdecode(path)
    if not text.startswith("/") or os.pardir in text.split("/"):
        raise ValueError(f"the snapshot holds the path {text!r}, which could leave its folder")
    return os.path.join(root, text.lstrip("/"))


def unpack(parts: Sequence[Bytes], folder: str, cwd: str) -> str:
    """Fill a job's `folder`, and make the working folder `cwd` in it. Returns the root."""
    snapshot = msgspec.msgpack.decode(parts[0], type=Snapshot)
    root = os.path.join(folder, "root")
    for path in (os.fsencode(cwd), *snapshot.folders):
        os.makedirs(inside(root, path), exist_ok=True)
    for path, executable, data in snapshot.files:
        target = inside(root, path)
        os.makedirs(os.path.dirname(target), exist_ok=True)
        with open(target, "wb") as file:
            file.write(data)
        if executable:
            os.chmod(target, 0o755)
        os.utime(target, (stamp(target),) * 2)
    # Last, because until a file is stamped it would pass for one that the job wrote.
    os.symlink(inside(root, cwd), os.path.join(folder, CWD_LINK))
    return os.path.realpath(root)
