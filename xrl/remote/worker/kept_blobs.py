"""The values of `Ref`s that actors returned to callers on other hosts.

Such a value stays with the worker of the actor that made it, until its caller drops the `Ref` or
ends. Another worker gets it once, when one of its jobs first needs it, and keeps that copy until
the first worker tells it to drop it.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

from xrl.remote.protocol import worker_messages as m
from xrl.remote.protocol.blob_transfer import Sender, offer_of, send_pieces
from xrl.remote.protocol.master_messages import WorkerAddress
from xrl.remote.system import shortage
from xrl.remote.system.memory import Descriptor
from xrl.remote.transport.channel import Channel
from xrl.remote.worker.blob_copies import SPARE_DESCRIPTORS, BlobCopies, OnBlob


@dataclass
class _Kept:
    blob: Descriptor
    client: str
    #: The clients that have asked for it. `Sender` knows the workers.
    readers: set[Channel] = field(default_factory=set)


class KeptBlobs:
    """Owns the blobs that this worker keeps for clients. Jobs and `ClientEndpoint` call it."""

    def __init__(self, address: Callable[[], WorkerAddress], copies: BlobCopies) -> None:
        self._address, self._copies = address, copies
        self._kept: dict[bytes, _Kept] = {}
        self._sender = Sender()

    def __contains__(self, key: bytes) -> bool:
        return key in self._kept

    def clients(self) -> set[str]:
        return {kept.client for kept in self._kept.values()}

    def keep(self, key: bytes, client: str, blob: Descriptor, on_blob: OnBlob) -> None:
        try:
            # Twice over, so that these values never keep a job from starting.
            shortage.require(2 * SPARE_DESCRIPTORS)
        except OSError as error:
            on_blob(str(error))
        else:
            self._kept[key] = _Kept(blob, client)
            on_blob(blob)

    def fetch(self, key: bytes, keeper: WorkerAddress, on_blob: OnBlob) -> None:
        if keeper.id == self._address().id:
            on_blob(self._kept[key].blob if key in self._kept else m.BLOB_GONE)
        else:
            self._copies.fetch(key, keeper, self._address(), on_blob)

    def on_message(self, channel: Channel, message: m.BlobMessage) -> None:
        """For a blob that is kept here."""
        key, kept = message.key, self._kept[message.key]
        if isinstance(message, m.AskForBlob) and message.worker:
            self._sender.offer(channel, message.worker, key, kept.blob)
        elif isinstance(message, m.AskForBlob):
            kept.readers.add(channel)
            m.send(channel, offer_of(key, kept.blob))
        elif isinstance(message, m.Want):
            send_pieces(channel, key, kept.blob, message.start, message.end)
        elif isinstance(message, m.Stored | m.SourceLost):
            self._sender.on_answer(channel, message)
        elif isinstance(message, m.Release):
            self._release(key)

    def on_break(self, channel: Channel) -> None:
        self._sender.on_break(channel)

    def on_client_ended(self, client: str) -> None:
        for key in [key for key, kept in self._kept.items() if kept.client == client]:
            self._release(key)

    def _release(self, key: bytes) -> None:
        self._sender.drop_everywhere(key)
        for channel in self._kept.pop(key).readers:
            m.send(channel, m.Drop(key))
