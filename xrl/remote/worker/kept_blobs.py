"""The values of `Ref`s that actors returned to callers on other hosts.

Such a value stays with the worker of the actor that made it, until its caller drops the `Ref` or
ends. Another worker downloads it once, when one of its jobs first needs it, and keeps that copy
until the first worker tells it to drop it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from xrl.remote.protocol import worker_messages as m
from xrl.remote.protocol.master_messages import WorkerAddress
from xrl.remote.system import memory, shortage
from xrl.remote.system.memory import Bytes, Descriptor
from xrl.remote.transport.channel import Channel

#: A worker takes no job or blob that would leave it fewer, so that it can still do its own work.
SPARE_DESCRIPTORS = 12

#: Gets the blob, or the reason why there is none.
OnBlob = Callable[[Descriptor | str], None]
Dial = Callable[[WorkerAddress], Channel]


def store(parts: Sequence[Bytes], key: bytes) -> Descriptor:
    """A blob of what has come over the network. Raises OSError or MemoryError without room."""
    shortage.require(SPARE_DESCRIPTORS)
    return memory.seal(parts, key)


@dataclass
class _Kept:
    blob: Descriptor
    client: str
    downloaders: set[Channel] = field(default_factory=set)


class _Source:
    """Owns the channel to another worker, and the copies of that worker's blobs."""

    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        channel.on_message, channel.on_break = self._on_message, self._on_break
        self._copies: dict[bytes, Descriptor] = {}
        self._waiting: dict[bytes, list[OnBlob]] = {}

    @property
    def is_in_use(self) -> bool:
        return bool(self._copies or self._waiting)

    def fetch(self, key: bytes, on_blob: OnBlob) -> None:
        if key in self._copies:
            on_blob(self._copies[key])
            return
        if key not in self._waiting:
            m.send(self.channel, m.Download(key))
        self._waiting.setdefault(key, []).append(on_blob)

    def _on_message(
        self, kind: int, number: int, body: Bytes, parts: Sequence[Bytes], _: Any
    ) -> None:
        message = m.read(body)
        if isinstance(message, m.Upload):
            try:
                self._copies[message.key] = store(parts, message.key)
            except (OSError, MemoryError) as error:
                self._answer(message.key, f"this worker {shortage.explain(error) or error}")
            else:
                self._answer(message.key, self._copies[message.key])
        elif isinstance(message, m.Drop):
            self._copies.pop(message.key, None)
            self._answer(message.key, m.BLOB_GONE)

    def _answer(self, key: bytes, outcome: Descriptor | str) -> None:
        for on_blob in self._waiting.pop(key, ()):
            on_blob(outcome)

    def _on_break(self, reason: str) -> None:
        self._copies.clear()
        for key in list(self._waiting):
            self._answer(key, reason)


class KeptBlobs:
    """Owns the blobs that this worker keeps for clients. Jobs and `ClientEndpoint` call it."""

    def __init__(self, worker: str, dial: Dial) -> None:
        self._worker, self._dial = worker, dial
        self._kept: dict[bytes, _Kept] = {}
        self._sources: dict[str, _Source] = {}

    def peers(self) -> set[str]:
        """The clients and workers whose end matters. A frozen worker's channel does not break."""
        sources = (worker for worker, source in self._sources.items() if source.is_in_use)
        return {*sources, *(kept.client for kept in self._kept.values())}

    def keep(self, key: bytes, client: str, blob: Descriptor, on_blob: OnBlob) -> None:
        try:
            # Twice over, so that these values never keep a job from starting.
            shortage.require(2 * SPARE_DESCRIPTORS)
        except OSError as error:
            on_blob(str(error))
        else:
            self._kept[key] = _Kept(blob, client)
            on_blob(blob)

    def release(self, key: bytes) -> None:
        if kept := self._kept.pop(key, None):
            for channel in kept.downloaders:
                m.send(channel, m.Drop(key))

    def on_peer_ended(self, peer: str) -> None:
        for key in [key for key, kept in self._kept.items() if kept.client == peer]:
            self.release(key)
        if source := self._sources.pop(peer, None):
            source.channel.fail(m.WORKER_GONE)

    def upload(self, key: bytes, channel: Channel) -> None:
        if kept := self._kept.get(key):
            kept.downloaders.add(channel)
            m.send(channel, m.Upload(key), memory.open_blob(kept.blob))
        else:
            m.send(channel, m.Drop(key))

    def fetch(self, key: bytes, source: WorkerAddress, on_blob: OnBlob) -> None:
        if source.id == self._worker:
            on_blob(self._kept[key].blob if key in self._kept else m.BLOB_GONE)
            return
        self._sources = {id: s for id, s in self._sources.items() if not s.channel.closed}
        if source.id not in self._sources:
            try:
                self._sources[source.id] = _Source(self._dial(source))
            except OSError as error:
                on_blob(str(error))
                return
        self._sources[source.id].fetch(key, on_blob)
