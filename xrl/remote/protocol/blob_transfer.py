"""How a blob reaches many hosts, while its sender uploads it once.

The *sender* is the client that has the blob, or the worker that keeps it. It offers the blob to a
host and names a *source*: itself for the first host, and then a host that has had an earlier offer.
The host asks its source for ranges of bytes, and gets them in pieces. A source passes each piece on
as soon as it has it, so all hosts receive at once. A host that loses its source tells the sender,
and gets the rest from there.
"""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from time import monotonic

from xrl.remote.protocol import worker_messages as m
from xrl.remote.protocol.master_messages import WorkerAddress
from xrl.remote.system import blob_memory, files
from xrl.remote.system.memory import Bytes, Descriptor
from xrl.remote.transport.channel import Channel
from xrl.remote.transport.framing import CHUNK

#: Bytes that a host asks for ahead. It bounds what a source copies in one turn of its event loop.
_WINDOW = 8 << 20
#: Seconds for which a host that has lost a source is not sent to it again.
_AVOID_FOR = 300.0


def offer_of(key: bytes, blob: Descriptor) -> m.Offer:
    return m.Offer(key, os.fstat(blob.fd).st_size, None)


def send_pieces(channel: Channel, key: bytes, blob: Descriptor, start: int, end: int) -> None:
    for offset in range(start, end, CHUNK):
        if not (data := os.pread(blob.fd, min(CHUNK, end - offset), offset)):
            raise ValueError("more was asked for than the blob holds")
        m.send(channel, m.Piece(key, offset), [data])


class IncomingBlob:
    """A blob that is filled from its start on. Making one raises OSError if there is no room."""

    def __init__(self, offer: m.Offer) -> None:
        self.blob = blob_memory.create(offer.size, offer.key)
        self.size, self.filled = offer.size, 0

    @property
    def is_whole(self) -> bool:
        return self.filled == self.size

    def add(self, start: int, data: Bytes) -> None:
        """Two sources may send the same piece, so any but the next one is ignored."""
        if start == self.filled and start + len(data) <= self.size and not self.is_whole:
            blob_memory.write(self.blob, start, data)
            self.filled += len(data)
            if self.is_whole:
                files.forbid_changes(self.blob.fd)


class Download:
    """Asks one source for what an `IncomingBlob` lacks. Call `ask` again after each piece."""

    def __init__(self, channel: Channel, incoming: IncomingBlob) -> None:
        self.channel, self.incoming = channel, incoming
        self._asked = 0
        self.ask()

    def ask(self) -> None:
        incoming = self.incoming
        start, end = max(self._asked, incoming.filled), incoming.filled + _WINDOW
        if start < incoming.size and end - start >= _WINDOW // 4:
            self._asked = min(end, incoming.size)
            m.send(self.channel, m.Want(incoming.blob.key, start, self._asked))


@dataclass(eq=False)
class _Host:
    channel: Channel
    worker: WorkerAddress
    #: While it receives: the host that it reads from, and by how many pieces it trails the sender.
    source: "_Host | None" = None
    lag: int = 0
    #: How many hosts are reading from it.
    readers: int = 0

    def leave_source(self) -> None:
        if self.source is not None:
            self.source.readers -= 1
        self.source, self.lag = None, 0


@dataclass
class _Spread:
    """The hosts that have been offered one blob."""

    size: int
    hosts: dict[Channel, _Host] = field(default_factory=dict)

    def delay(self, source: _Host) -> int:
        """In pieces, for one more reader. Large blobs then form a chain, and small ones a tree."""
        return source.lag + source.readers * -(-self.size // CHUNK) + 1


class Sender:
    """Chooses the source of each host that needs a blob. Its holder answers `Want`s."""

    def __init__(self) -> None:
        self._spreads: dict[bytes, _Spread] = {}
        #: When a worker last lost a source, by the ids of both.
        self._losses: dict[tuple[str, str], float] = {}

    def offer(self, channel: Channel, worker: WorkerAddress, key: bytes, blob: Descriptor) -> None:
        for old in [host for host in self._hosts(key) if host.worker.id == worker.id]:
            self._remove(key, old.channel)  # we have not yet seen that channel break
        spread = self._spreads.setdefault(key, _Spread(offer_of(key, blob).size))
        host, others = _Host(channel, worker), spread.hosts.values()
        # A firewall may keep workers apart, and each try would then cost seconds.
        since = monotonic() - _AVOID_FOR
        self._losses = {pair: time for pair, time in self._losses.items() if time > since}
        if others and not any((worker.id, other.worker.id) in self._losses for other in others):
            host.source = min(others, key=spread.delay)
            host.lag = spread.delay(host.source)
            host.source.readers += 1
        spread.hosts[channel] = host
        m.send(channel, m.Offer(key, spread.size, host.source.worker if host.source else None))

    def on_answer(self, channel: Channel, answer: m.Stored | m.SourceLost) -> None:
        spread = self._spreads.get(answer.key)
        if spread is None or (host := spread.hosts.get(channel)) is None:
            return
        if isinstance(answer, m.SourceLost):
            if host.source is not None:
                self._losses[host.worker.id, host.source.worker.id] = monotonic()
                self._send_directly(answer.key, spread, host)
        elif answer.trouble:
            self._remove(answer.key, channel)
        else:
            host.leave_source()

    def drop(self, key: bytes, channel: Channel) -> None:
        self._remove(key, channel)
        m.send(channel, m.Drop(key))

    def drop_everywhere(self, key: bytes) -> None:
        for channel in self._spreads.pop(key, _Spread(0)).hosts:
            m.send(channel, m.Drop(key))

    def on_break(self, channel: Channel) -> None:
        for key in list(self._spreads):
            self._remove(key, channel)

    def _hosts(self, key: bytes) -> Iterable[_Host]:
        return self._spreads[key].hosts.values() if key in self._spreads else ()

    def _remove(self, key: bytes, channel: Channel) -> None:
        spread = self._spreads.get(key)
        if spread is None or (host := spread.hosts.pop(channel, None)) is None:
            return
        host.leave_source()
        for reader in spread.hosts.values() if host.readers else ():
            if reader.source is host:
                self._send_directly(key, spread, reader)
        if not spread.hosts:
            del self._spreads[key]

    def _send_directly(self, key: bytes, spread: _Spread, host: _Host) -> None:
        host.leave_source()
        m.send(host.channel, m.Offer(key, spread.size, None))
