"""What a worker exchanges with its jobs and with clients, over channels. Never pickles."""

import os
from collections.abc import Sequence
from typing import Annotated, Any

import msgspec

from xrl.remote.protocol import file_messages, profile_messages
from xrl.remote.protocol.job_stats import MethodStats
from xrl.remote.protocol.master_messages import (
    MAX_COUNT,
    Assignment,
    Count,
    Death,
    JobSample,
    Message,
    WorkerAddress,
)
from xrl.remote.system.memory import Bytes
from xrl.remote.transport.channel import Channel, ListenSettings

#: The kind of channel message whose body is one of the structs below.
KIND = 30

# Between a worker and a job.


class Setup(Message):
    assignment: Assignment
    hostname: str
    address: str
    socket: str
    folder: str
    master: str
    token: str
    network: ListenSettings | None

    @property
    def temporary_folder(self) -> str:
        """The temporary folder that holds the worker's folder."""
        return os.path.dirname(os.path.dirname(self.socket))


class Forked(Message):
    pid: int


class Listening(Message):
    routes: list[str]


class Quit(Message):
    pass


class Quitting(Message):
    death: Death


class CommandEnded(Message):
    """From a submitted run, just before its job ends."""

    status: int  # as `os.wait` gives it


class Fetch(Message):
    """Answered by `Fetched`. With a `source`, that worker keeps the blob."""

    key: bytes
    source: WorkerAddress | None = None


class Keep(Message):
    """Keep the attached blob, a returned `Ref`, for this client. Answered by `Fetched`."""

    key: bytes
    client: str


class Fetched(Message):
    """Has the question's number, and carries the blob unless there is trouble."""

    trouble: str = ""


# Between a client and a worker.


class Introduce(Message):
    client: str
    session: str


class Offer(Message):
    """Take this blob from `source`, or else from its sender. Answered by `Stored`."""

    key: bytes
    size: Annotated[int, msgspec.Meta(gt=0, le=MAX_COUNT)]
    source: WorkerAddress | None


class Want(Message):
    """Asks a source for these bytes of a blob. It sends each `Piece` once it has it."""

    key: bytes
    start: Count
    end: Count


class Piece(Message):
    """The bytes are the message's buffer. Without one, the source says that it still waits."""

    key: bytes
    start: Count


class SourceLost(Message):
    """Answered by another `Offer`."""

    key: bytes


class Stored(Message):
    key: bytes
    trouble: str = ""
    is_shortage: bool = False


class Drop(Message):
    key: bytes


#: Why a kept blob cannot be downloaded.
BLOB_GONE, WORKER_GONE = "it is no longer kept there", "that worker has left the cluster"


class AskForBlob(Message):
    """Asks for a kept blob. Answered by `Offer`, or by `Drop` if it is gone."""

    key: bytes
    #: Who asks, unless it is a client. A worker may be made the source of others.
    worker: WorkerAddress | None = None


class Release(Message):
    """The client has dropped the `Ref` to a kept blob."""

    key: bytes


BlobMessage = Offer | Want | Piece | SourceLost | Stored | Drop | AskForBlob | Release


class Output(Message):
    label: str
    stream: int
    data: bytes


class Shown(Message):
    """Acknowledges that many bytes of `Output`, so that the worker sends more."""

    size: int


class DisconnectWarning(Message, tag="Parting"):
    """What to show the user if the channel ends before another of these comes. It may be empty."""

    text: str


class Flush(Message):
    """Comes back once all output before it has been sent."""


# From the dashboard or a command to a worker, each followed by its answer.


class AskLog(Message):
    actor: str
    offset: int  # counted from the job's first byte, or if negative, back from its last
    incarnation: int | None = None  # by default the latest


class LogChunk(Message):
    incarnation: int
    start: int
    data: bytes
    written: int
    deleted: int = 0  # how many of its first bytes are no longer on disk
    unwritten: int = 0  # bytes that the disk did not take


class AskProfile(Message):
    actor: str


class Profile(Message):
    sample: JobSample
    methods: list[MethodStats]
    active: dict[str, int]


class AskStack(Message):
    actor: str


class Stack(Message):
    text: str


class OpenPort(Message):
    pass


class PortOpen(Message):
    route: str


class QueryFailed(Message):
    reason: str


WorkerMessage = (
    Setup | Forked | Listening | Quit | Quitting | Fetch | Keep | Fetched | BlobMessage
    | Introduce | Output | Shown | Flush
    | AskLog | LogChunk | AskProfile | Profile | AskStack | Stack | OpenPort | PortOpen
    | DisconnectWarning | QueryFailed | CommandEnded
    | file_messages.Question | file_messages.Answer
    | profile_messages.AskSamples | profile_messages.Samples
)  # fmt: skip

_decoder = msgspec.msgpack.Decoder(WorkerMessage)
encode = msgspec.msgpack.encode


def send(
    channel: Channel,
    message: WorkerMessage,
    buffers: Sequence[Bytes] = (),
    blobs: Sequence[Any] = (),
    number: int = 0,
) -> None:
    channel.send(KIND, number, encode(message), buffers, blobs)


def read(body: Bytes) -> WorkerMessage:
    try:
        message: WorkerMessage = _decoder.decode(body)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(str(error)) from None
    return message
