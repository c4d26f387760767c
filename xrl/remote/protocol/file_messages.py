"""How `xrl fetch` and `output_dir` ask a worker for the files that its jobs wrote."""

from typing import Annotated

from msgspec import Meta

from xrl.remote.protocol.master_messages import Count, Message, Record
from xrl.remote.system.memory import Bytes

#: The most bytes of a file in one message.
CHUNK = 256 << 10
#: Seconds after its last write for which a living job's file counts as fresh.
FRESH = 1.0


class AskFolders(Message):
    """The jobs that may have files: of an actor, or of a session. Answered by `Folders`."""

    actor_or_session: str


class JobFolder(Record):
    actor: str
    incarnation: Count
    number: Count
    class_name: str
    name: str | None
    #: Whether the job has ended, so that its files no longer change.
    is_final: bool = False


class Folders(Message):
    folders: list[JobFolder]


class ListFiles(Message):
    """Answered by `FileList`. A list goes on after the last path of the one before it."""

    job: str
    after: bytes = b""


class FileEntry(Record):
    path: bytes  # from the job's working folder
    size: Count = 0
    mtime_ns: int = 0
    is_executable: bool = False
    #: Whether the job wrote to it only a moment ago, and so may not have finished.
    is_fresh: bool = False
    link_target: bytes = b""
    trouble: str = ""  # why it cannot be read


class FileList(Message):
    entries: list[FileEntry]
    has_more: bool


class ReadFile(Message):
    """Answered by `FileChunk`. `known` is the `digest` of the asker's own copy of these bytes."""

    job: str
    path: bytes
    offset: Count
    length: Annotated[int, Meta(ge=0, le=CHUNK)]
    known: bytes = b""


class FileChunk(Message):
    """The size and the time are the whole file's, after the read. A deleted file has no size."""

    data: bytes | None = b""  # None if the asker has it already
    size: Count | None = None
    mtime_ns: int = 0
    trouble: str = ""


Question = AskFolders | ListFiles | ReadFile
Answer = Folders | FileList | FileChunk


def digest(data: Bytes) -> bytes:
    import hashlib  # only now: it loads OpenSSL, which a job may never need

    return hashlib.sha256(data).digest()
