"""Where clients reach a worker directly: they leave blobs, and collect their actors' output."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from xrl.remote.protocol import worker_messages
from xrl.remote.protocol.worker_messages import KIND
from xrl.remote.system import memory, shortage
from xrl.remote.system.memory import Bytes, Descriptor
from xrl.remote.transport.channel import Channel

#: Output that a client has not acknowledged, in bytes. Beyond it, only the log gets the output.
_UNREAD_LIMIT = 4 << 20
#: A worker takes no job or blob that would leave it fewer, so that it can still do its own work.
SPARE_DESCRIPTORS = 12


@dataclass(eq=False)
class _Visitor:
    channel: Channel
    client: str = ""
    session: str = ""
    blobs: dict[bytes, Descriptor] = field(default_factory=dict)
    unread: int = 0


class ClientEndpoint:
    def __init__(
        self,
        answer: Callable[
            [worker_messages.WorkerMessage, Callable[[worker_messages.WorkerMessage], None]], None
        ],
    ) -> None:
        self._answer = answer
        self._visitors: dict[str, _Visitor] = {}
        self._partings: dict[str, str] = {}
        # A job can print before its owner has connected.
        self._undelivered: deque[tuple[str, worker_messages.Output]] = deque(maxlen=256)

    def accept(self, channel: Channel) -> None:
        visitor = _Visitor(channel)
        channel.on_message = partial(self._on_message, visitor)
        channel.on_break = lambda reason: self._leave(visitor)

    def blob(self, key: bytes) -> Descriptor | None:
        return next((v.blobs[key] for v in self._visitors.values() if key in v.blobs), None)

    def serves(self, client: str) -> bool:
        return client in self._visitors

    def sessions(self) -> set[str]:
        return {visitor.session for visitor in self._visitors.values()}

    def forward(self, client: str, output: worker_messages.Output) -> None:
        visitor = self._visitors.get(client)
        if visitor is None:
            self._undelivered.append((client, output))
        elif visitor.unread < _UNREAD_LIMIT:
            visitor.unread += len(output.data)
            worker_messages.send(visitor.channel, output)

    def tell(self, client: str, output: worker_messages.Output) -> None:
        """Like `forward`, for xrl's own news, which is sent however much output is unread."""
        if visitor := self._visitors.get(client):
            visitor.unread += len(output.data)
            worker_messages.send(visitor.channel, output)
        else:
            self.forward(client, output)

    def set_parting(self, client: str, text: str) -> None:
        """See `worker_messages.DisconnectWarning`."""
        if text != self._partings.pop(client, "") and client in self._visitors:
            worker_messages.send(
                self._visitors[client].channel, worker_messages.DisconnectWarning(text)
            )
        if text:
            self._partings[client] = text

    def _leave(self, visitor: _Visitor) -> None:
        visitor.blobs.clear()
        if self._visitors.get(visitor.client) is visitor:
            del self._visitors[visitor.client]

    def _on_message(
        self, visitor: _Visitor, kind: int, number: int, body: Bytes, parts: Sequence[Bytes], _: Any
    ) -> None:
        note, channel = worker_messages.read(body), visitor.channel
        if isinstance(note, worker_messages.Introduce):
            self._leave(visitor)
            visitor.client, visitor.session = note.client, note.session
            self._visitors[note.client] = visitor
            if note.client in self._partings:
                worker_messages.send(
                    channel, worker_messages.DisconnectWarning(self._partings[note.client])
                )
            for _ in range(len(self._undelivered)):
                self.forward(*self._undelivered.popleft())
        elif isinstance(note, worker_messages.Offer):
            blob = self.blob(note.key)
            if blob is not None:
                visitor.blobs[note.key] = blob
            worker_messages.send(
                channel,
                worker_messages.Stored(note.key) if blob else worker_messages.Want(note.key),
            )
        elif isinstance(note, worker_messages.Upload):
            try:
                shortage.require(SPARE_DESCRIPTORS)
                visitor.blobs[note.key] = memory.seal(parts, note.key)
                worker_messages.send(channel, worker_messages.Stored(note.key))
            except (OSError, MemoryError) as error:
                lack = shortage.explain(error)
                worker_messages.send(
                    channel, worker_messages.Stored(note.key, str(lack or error), bool(lack))
                )
        elif isinstance(note, worker_messages.Drop):
            visitor.blobs.pop(note.key, None)
        elif isinstance(note, worker_messages.Shown):
            visitor.unread -= note.size
        elif isinstance(note, worker_messages.Flush):
            worker_messages.send(channel, note)
        else:
            self._answer(
                note,
                lambda reply: channel.send(KIND, number, worker_messages.encode(reply)),
            )
