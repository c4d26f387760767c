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
class _Connection:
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
        self._connections: dict[str, _Connection] = {}
        self._partings: dict[str, str] = {}
        # A job can print before its owner has connected.
        self._undelivered: deque[tuple[str, worker_messages.Output]] = deque(maxlen=256)

    def accept(self, channel: Channel) -> None:
        connection = _Connection(channel)
        channel.on_message = partial(self._on_message, connection)
        channel.on_break = lambda reason: self._leave(connection)

    def blob(self, key: bytes) -> Descriptor | None:
        return next((v.blobs[key] for v in self._connections.values() if key in v.blobs), None)

    def serves(self, client: str) -> bool:
        return client in self._connections

    def sessions(self) -> set[str]:
        return {connection.session for connection in self._connections.values()}

    def forward(self, client: str, output: worker_messages.Output) -> None:
        connection = self._connections.get(client)
        if connection is None:
            self._undelivered.append((client, output))
        elif connection.unread < _UNREAD_LIMIT:
            connection.unread += len(output.data)
            worker_messages.send(connection.channel, output)

    def tell(self, client: str, output: worker_messages.Output) -> None:
        """Like `forward`, for xrl's own notice, which is sent however much output is unread."""
        if connection := self._connections.get(client):
            connection.unread += len(output.data)
            worker_messages.send(connection.channel, output)
        else:
            self.forward(client, output)

    def set_parting(self, client: str, text: str) -> None:
        """See `worker_messages.DisconnectWarning`."""
        if text != self._partings.pop(client, "") and client in self._connections:
            worker_messages.send(
                self._connections[client].channel, worker_messages.DisconnectWarning(text)
            )
        if text:
            self._partings[client] = text

    def _leave(self, connection: _Connection) -> None:
        connection.blobs.clear()
        if self._connections.get(connection.client) is connection:
            del self._connections[connection.client]

    def _on_message(
        self,
        connection: _Connection,
        kind: int,
        number: int,
        body: Bytes,
        parts: Sequence[Bytes],
        _: Any,
    ) -> None:
        message, channel = worker_messages.read(body), connection.channel
        if isinstance(message, worker_messages.Introduce):
            self._leave(connection)
            connection.client, connection.session = message.client, message.session
            self._connections[message.client] = connection
            if message.client in self._partings:
                worker_messages.send(
                    channel, worker_messages.DisconnectWarning(self._partings[message.client])
                )
            for _ in range(len(self._undelivered)):
                self.forward(*self._undelivered.popleft())
        elif isinstance(message, worker_messages.Offer):
            blob = self.blob(message.key)
            if blob is not None:
                connection.blobs[message.key] = blob
            worker_messages.send(
                channel,
                worker_messages.Stored(message.key) if blob else worker_messages.Want(message.key),
            )
        elif isinstance(message, worker_messages.Upload):
            try:
                shortage.require(SPARE_DESCRIPTORS)
                connection.blobs[message.key] = memory.seal(parts, message.key)
                worker_messages.send(channel, worker_messages.Stored(message.key))
            except (OSError, MemoryError) as error:
                lack = shortage.explain(error)
                worker_messages.send(
                    channel, worker_messages.Stored(message.key, str(lack or error), bool(lack))
                )
        elif isinstance(message, worker_messages.Drop):
            connection.blobs.pop(message.key, None)
        elif isinstance(message, worker_messages.Shown):
            connection.unread -= message.size
        elif isinstance(message, worker_messages.Flush):
            worker_messages.send(channel, message)
        else:
            self._answer(
                message,
                lambda reply: channel.send(KIND, number, worker_messages.encode(reply)),
            )
