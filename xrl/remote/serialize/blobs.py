"""How the value of a `Ref` travels: beside a message, inside it, or not at all.

A pickle refers to a blob by its place among the message's blobs. `Attachments` collects them while
the pickle is written, and `loads` supplies them while it is read.
"""

import pickle
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, TypeAlias

from xrl.remote.exceptions import RemoteError
from xrl.remote.system import blob_memory
from xrl.remote.system.memory import Bytes, Descriptor


class RemoteBlob:
    """A value that a worker on another host keeps for this process."""

    def __init__(self, download: Callable[[], Descriptor], reduced: tuple[Any, ...]) -> None:
        #: Gives a copy on this host.
        self.download = download
        #: Pickles as a call that fetches the blob in a job.
        self.reduced = reduced


#: Where a value's pickle and buffers are: in shared memory, on another host, or in this process.
Storage: TypeAlias = Descriptor | RemoteBlob | Sequence[Bytes]


class MisplacedRef(TypeError):
    """A `Ref` was pickled where no blob can be attached."""


class LostBlob(RemoteError):
    """The value of a `Ref` cannot be had."""

    @classmethod
    def of(cls, host: str | None, reason: str) -> "LostBlob":
        if host is None:
            return cls(f"The value of a Ref is gone, because {reason}.")
        return cls(
            f"The value of a Ref could not be fetched from {host}: {reason}. The worker there "
            "keeps it, so check that worker and the network, or make the value again."
        )


class Reduced:
    """Pickles as `function(*args)`."""

    def __init__(self, function: Callable[..., Any], args: tuple[Any, ...]) -> None:
        self._reduced = function, args

    def __reduce__(self) -> Any:
        return self._reduced


def parts_of(storage: Storage) -> Sequence[Bytes]:
    """A private, writable view of a value's pickle and its buffers."""
    if isinstance(storage, RemoteBlob):
        storage = storage.download()
    if isinstance(storage, Descriptor):
        return blob_memory.parts_of(storage)
    return [*map(bytearray, storage)]


def load(storage: Storage) -> Any:
    body, *buffers = parts_of(storage)
    return pickle.loads(body, buffers=buffers)


class Attachments:
    """The blobs of one message that is being pickled."""

    def __init__(self, room: int) -> None:
        self._room = room
        self.blobs: list[Any] = []
        #: The remote blobs that the message names, which must live until it has been read.
        self.held: list[object] = []

    def add(self, storage: Storage) -> object:
        """What to pickle in place of `storage`. It unpickles as a `Storage` too."""
        if isinstance(storage, RemoteBlob):
            self.held.append(storage)
            return Reduced(*storage.reduced)
        if isinstance(storage, Descriptor):
            if len(self.blobs) < self._room and (blob := self._attach(storage)) is not None:
                self.blobs.append(blob)
                return Reduced(_attached, (len(self.blobs) - 1,))
            return [*map(pickle.PickleBuffer, blob_memory.parts_of(storage))]
        return storage

    def _attach(self, blob: Descriptor) -> object:
        """What the channel is to send for `blob`, or None to copy its bytes into the message."""
        return blob


#: Set while a result that holds `Ref`s is pickled.
outgoing: ContextVar[Attachments | None] = ContextVar("outgoing", default=None)
_incoming: ContextVar[Sequence[Storage]] = ContextVar("incoming")


def _attached(index: int) -> Storage:
    return _incoming.get()[index]


def loads(body: Bytes, buffers: Sequence[Bytes], blobs: Sequence[Storage]) -> Any:
    token = _incoming.set(blobs)
    try:
        return pickle.loads(body, buffers=buffers)
    finally:
        _incoming.reset(token)
