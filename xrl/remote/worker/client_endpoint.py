"""Where clients reach a worker directly: they leave blobs, and collect their actors' output."""

from collections import Counter, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from time import monotonic
from typing import Any

from xrl.remote.protocol import worker_messages as m
from xrl.remote.system.memory import Bytes, Descriptor
from xrl.remote.transport.channel import Channel
from xrl.remote.worker.blob_copies import BlobCopies
from xrl.remote.worker.kept_blobs import KeptBlobs

#: Output that a client has not acknowledged, in bytes. Beyond it, only the log gets the output.
_UNREAD_LIMIT = 4 << 20
#: Seconds for which a client that has lost the relay may be waiting for the next master.
_AWAIT_RELAY = 120.0

Reply = Callable[[m.WorkerMessage], None]


@dataclass(eq=False)
class _Peer:
    channel: Channel
    client: str = ""
    session: str = ""
    unread: int = 0


class ClientEndpoint:
    """Owns the clients' channels. `Worker` and its jobs call it."""

    def __init__(
        self,
        answer: Callable[[m.WorkerMessage, Reply], None],
        warning: str,
        kept: KeptBlobs,
        copies: BlobCopies,
    ) -> None:
        self._answer, self._warning, self.kept = answer, warning, kept
        self._copies = copies
        self._peers: dict[str, _Peer] = {}
        #: Until when each client whose relayed channel has broken is expected back.
        self._lost_relay: dict[str, float] = {}
        #: For each client, how many job folders may hold files that it has not been told of.
        self.job_folders: Counter[str] = Counter()
        # A job can print before its owner has connected.
        self._undelivered: deque[tuple[str, m.Output]] = deque(maxlen=256)

    def accept(self, channel: Channel) -> None:
        peer = _Peer(channel)
        channel.on_message = partial(self._on_message, peer)
        channel.on_break = partial(self._on_break, peer)

    def blob(self, key: bytes) -> Descriptor | None:
        return self._copies.get(key)

    def serves(self, client: str) -> bool:
        return client in self._peers

    def may_await_relay(self, client: str) -> bool:
        """The relay ends with the master, so a break there does not show that a client has gone."""
        return self._lost_relay.get(client, 0) > monotonic()

    def absent(self) -> set[str]:
        """The clients whose channels wait for a new connection."""
        return {client for client, peer in self._peers.items() if not peer.channel.opened}

    def drop(self, client: str) -> None:
        if client in self._peers:
            self._peers[client].channel.fail("its client has ended, or has opened another")

    def sessions(self) -> set[str]:
        return {peer.session for peer in self._peers.values()}

    def forward(self, client: str, output: m.Output, always: bool = False) -> None:
        """`always` is for xrl's own notices, which are sent however much output is unread."""
        peer = self._peers.get(client)
        if peer is None:
            self._undelivered.append((client, output))
        elif always or peer.unread < _UNREAD_LIMIT:
            peer.unread += len(output.data)
            m.send(peer.channel, output)

    def count_folder(self, client: str, change: int) -> None:
        """A client holds the `DisconnectWarning`, if there is one, while it has job folders."""
        before = self.job_folders.pop(client, 0)
        if self._warning and (after := before + change):
            self.job_folders[client] = after
        if bool(before) != (client in self.job_folders) and client in self._peers:
            text = "" if before else self._warning
            m.send(self._peers[client].channel, m.DisconnectWarning(text))

    def _on_break(self, peer: _Peer, reason: str) -> None:
        self._copies.on_break(peer.channel, reason)
        self.kept.on_break(peer.channel)
        # A resumable channel is not `opened` by now, and its client has had a grace of its own.
        if peer.client and peer.channel.relayed and peer.channel.opened:
            now = monotonic()
            self._lost_relay = {c: until for c, until in self._lost_relay.items() if until > now}
            self._lost_relay[peer.client] = now + _AWAIT_RELAY
        self._forget(peer)

    def _forget(self, peer: _Peer) -> None:
        if self._peers.get(peer.client) is peer:
            del self._peers[peer.client]

    def _on_message(
        self, peer: _Peer, kind: int, number: int, body: Bytes, parts: Sequence[Bytes], _: Any
    ) -> None:
        message, channel = m.read(body), peer.channel
        if isinstance(message, m.Introduce):
            self._forget(peer)
            self.drop(message.client)
            peer.client, peer.session = message.client, message.session
            self._peers[peer.client] = peer
            if peer.client in self.job_folders:
                m.send(channel, m.DisconnectWarning(self._warning))
            for _ in range(len(self._undelivered)):
                self.forward(*self._undelivered.popleft())
        elif isinstance(message, m.BlobMessage):
            if message.key in self.kept:
                self.kept.on_message(channel, message)
            else:
                self._copies.on_message(channel, message, parts)
        elif isinstance(message, m.Shown):
            peer.unread -= message.size
        elif isinstance(message, m.Flush):
            m.send(channel, message)
        else:
            self._answer(message, partial(_reply, channel, number))


def _reply(channel: Channel, number: int, answer: m.WorkerMessage) -> None:
    if not channel.closed:  # an answer can take a while
        m.send(channel, answer, number=number)
