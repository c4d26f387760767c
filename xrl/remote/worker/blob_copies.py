"""The blobs that reach a worker from other hosts. `blob_transfer` says how they travel."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from xrl.remote.protocol import worker_messages as m
from xrl.remote.protocol.blob_transfer import Download, IncomingBlob, send_pieces
from xrl.remote.protocol.master_messages import WorkerAddress
from xrl.remote.system import shortage
from xrl.remote.system.memory import Bytes, Descriptor
from xrl.remote.transport.channel import Channel

#: A worker takes no job or blob that would leave it fewer, so that it can still do its own work.
SPARE_DESCRIPTORS = 12
#: Checks after which a channel to another worker is closed, if nothing has needed it.
_IDLE_CHECKS = 60

#: Gets the blob, or the reason why there is none.
OnBlob = Callable[[Descriptor | str], None]


@dataclass
class _Claim:
    """One sender's hold on a copy."""

    download: Download | None = None
    #: Checks since its source was heard from.
    silence: int = 0


@dataclass
class _Copy:
    incoming: IncomingBlob
    #: By the channel to each sender. Several may offer the same snapshot.
    claims: dict[Channel, _Claim] = field(default_factory=dict)


@dataclass
class _Wanted:
    """Bytes that another worker has asked for, and that are not here yet."""

    channel: Channel
    start: int
    end: int
    #: Checks for which no sender has offered the blob.
    unknown_for: int = 0


@dataclass
class _Dialed:
    channel: Channel
    idle_for: int = 0


class BlobCopies:
    """Owns those blobs, and the channels that this worker has opened to others.

    A copy lasts until each of its senders has dropped it, or lost its channel.
    """

    def __init__(self, dial: Callable[[WorkerAddress], Channel]) -> None:
        self._dial = dial
        self._copies: dict[bytes, _Copy] = {}
        self._wanted: dict[bytes, list[_Wanted]] = defaultdict(list)
        self._dialed: dict[str, _Dialed] = {}
        #: For each blob that jobs wait for: the channel to its keeper, and those jobs.
        self._fetches: dict[bytes, tuple[Channel, list[OnBlob]]] = {}

    def get(self, key: bytes) -> Descriptor | None:
        copy = self._copies.get(key)
        return copy.incoming.blob if copy and copy.incoming.is_whole else None

    def fetch(self, key: bytes, keeper: WorkerAddress, us: WorkerAddress, on_blob: OnBlob) -> None:
        if blob := self.get(key):
            on_blob(blob)
        elif key in self._fetches:
            self._fetches[key][1].append(on_blob)
        else:
            try:
                channel = self._channel_to(keeper)
            except OSError as error:
                on_blob(str(error))
            else:
                self._fetches[key] = channel, [on_blob]
                m.send(channel, m.AskForBlob(key, us))

    # Messages.

    def on_message(
        self, channel: Channel, message: m.WorkerMessage, parts: Sequence[Bytes]
    ) -> None:
        if isinstance(message, m.Offer | m.Piece):
            try:
                if isinstance(message, m.Offer):
                    self._on_offer(channel, message)
                else:
                    self._on_piece(channel, message, parts)
            except (OSError, MemoryError) as error:
                self._refuse(message.key, error, channel if isinstance(message, m.Offer) else None)
        elif isinstance(message, m.AskForBlob):
            m.send(channel, m.Drop(message.key))  # it is not kept here any more
        elif isinstance(message, m.Want):
            self._wanted[message.key].append(_Wanted(channel, message.start, message.end))
            self._pass_on(message.key)
        elif isinstance(message, m.Drop):
            self._release(message.key, channel)
            self._end_fetch(message.key, m.BLOB_GONE)

    def _on_offer(self, sender: Channel, offer: m.Offer) -> None:
        if offer.key not in self._copies:
            shortage.require(SPARE_DESCRIPTORS)
            self._copies[offer.key] = _Copy(IncomingBlob(offer))
        copy = self._copies[offer.key]
        claim = copy.claims[sender] = _Claim()
        if copy.incoming.is_whole:
            m.send(sender, m.Stored(offer.key))
            return
        try:
            source = self._channel_to(offer.source) if offer.source else sender
        except OSError:
            m.send(sender, m.SourceLost(offer.key))
        else:
            claim.download = Download(source, copy.incoming)

    def _on_piece(self, source: Channel, piece: m.Piece, parts: Sequence[Bytes]) -> None:
        copy = self._copies.get(piece.key)
        if copy is None or copy.incoming.is_whole:
            return
        for data in parts:
            copy.incoming.add(piece.start, data)
        self._pass_on(piece.key)
        for sender, claim in copy.claims.items():
            if copy.incoming.is_whole:
                claim.download = None
                m.send(sender, m.Stored(piece.key))
            elif claim.download and claim.download.channel is source:
                claim.silence = 0
                claim.download.ask()
        if copy.incoming.is_whole:
            self._end_fetch(piece.key, copy.incoming.blob)

    def _pass_on(self, key: bytes) -> None:
        if key in self._copies:
            incoming = self._copies[key].incoming
            for wanted in self._wanted.pop(key, ()):
                end = min(wanted.end, incoming.filled)
                send_pieces(wanted.channel, key, incoming.blob, wanted.start, end)
                wanted.start = max(wanted.start, end)
                if wanted.start < wanted.end and not incoming.is_whole:
                    self._wanted[key].append(wanted)

    def _refuse(self, key: bytes, error: OSError | MemoryError, sender: Channel | None) -> None:
        lack, copy = shortage.explain(error), self._copies.pop(key, None)
        for channel in filter(None, {sender, *(copy.claims if copy else ())}):
            m.send(channel, m.Stored(key, str(lack or error), bool(lack)))
        self._end_fetch(key, f"this worker {lack or error}")

    def _release(self, key: bytes, sender: Channel) -> None:
        if copy := self._copies.get(key):
            copy.claims.pop(sender, None)
            if not copy.claims:
                del self._copies[key]

    def _end_fetch(self, key: bytes, outcome: Descriptor | str) -> None:
        if key in self._fetches:
            for on_blob in self._fetches.pop(key)[1]:
                on_blob(outcome)

    # Channels, and their ends.

    def _channel_to(self, worker: WorkerAddress) -> Channel:
        if worker.id not in self._dialed or self._dialed[worker.id].channel.closed:
            shortage.require(SPARE_DESCRIPTORS)
            channel = self._dial(worker)

            def on_message(
                kind: int, number: int, body: Bytes, parts: Sequence[Bytes], _: Any
            ) -> None:
                self.on_message(channel, m.read(body), parts)

            channel.on_message, channel.on_break = on_message, partial(self.on_break, channel)
            self._dialed[worker.id] = _Dialed(channel)
        self._dialed[worker.id].idle_for = 0
        return self._dialed[worker.id].channel

    def on_break(self, channel: Channel, reason: str) -> None:
        for key, copy in list(self._copies.items()):
            self._release(key, channel)
            for sender, claim in copy.claims.items():
                if claim.download and claim.download.channel is channel:
                    self._lose_source(key, sender, claim)
        for key in [key for key, (keeper, _) in self._fetches.items() if keeper is channel]:
            self._end_fetch(key, reason)

    def _lose_source(self, key: bytes, sender: Channel, claim: _Claim) -> None:
        claim.download = None
        m.send(sender, m.SourceLost(key))

    def peers(self) -> set[str]:
        """The workers whose end matters. A frozen worker's channel does not break."""
        needed = {keeper for keeper, _ in self._fetches.values()}
        for copy in self._copies.values():
            needed.update(copy.claims)
            needed.update(c.download.channel for c in copy.claims.values() if c.download)
        return {worker for worker, dialed in self._dialed.items() if dialed.channel in needed}

    def on_peer_ended(self, peer: str) -> None:
        if dialed := self._dialed.pop(peer, None):
            dialed.channel.fail(m.WORKER_GONE)

    def check(self, patience: int) -> None:
        """Run regularly. Gives up a source that has been silent for more than `patience` checks.

        A sender may be silent for any time, since it runs the user's code.
        """
        for key, copy in self._copies.items():
            for sender, claim in copy.claims.items():
                if claim.download and claim.download.channel is not sender:
                    claim.silence += 1
                    if claim.silence > patience:
                        self._lose_source(key, sender, claim)
        self._check_readers(patience)
        needed = self.peers()
        for worker, dialed in list(self._dialed.items()):
            dialed.idle_for = 0 if worker in needed else dialed.idle_for + 1
            if dialed.idle_for > _IDLE_CHECKS:
                self._dialed.pop(worker).channel.close()

    def _check_readers(self, patience: int) -> None:
        for key in list(self._wanted):
            for wanted in self._wanted.pop(key):
                if key in self._copies:
                    m.send(wanted.channel, m.Piece(key, wanted.start))  # we are waiting too
                else:
                    wanted.unknown_for += 1  # a reader's request can overtake the sender's offer
                if wanted.unknown_for <= patience and not wanted.channel.closed:
                    self._wanted[key].append(wanted)
