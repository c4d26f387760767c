"""A channel carries messages in order between two processes, until it breaks.

Its socket never reconnects. Only resumable.py carries a channel on over a new connection.

A message is a kind, a number, a body, large buffers that travel beside the body, and blobs.
`send` never blocks, and has copied everything when it returns. The event loop's lock guards it.
"""

import abc
import struct
from collections.abc import Callable, Sequence
from typing import Any, Final

import msgspec

from xrl.remote.system import shortage
from xrl.remote.system.memory import Bytes
from xrl.remote.system.shortage import Shortage
from xrl.remote.transport.framing import Decoder

# The kinds of message that channels use themselves. Those from 10 up are for the protocols.
HELLO: Final = 0  # opens a channel; the body names whom the caller expects to find
BYE: Final = 1  # the body, if any, says what the sender ran out of
WAKE: Final = 2  # the receiver looks at shared memory again; a body is a segment's progress
MAILBOX: Final = 3  # on one host: sets up shared memory for later messages

OnMessage = Callable[[int, int, Bytes, Sequence[Bytes], Sequence[Any]], None]


class Refusal(str):
    """The reason for a break that one end chose, as opposed to one that the network caused."""


def _ignore(*args: object) -> None:
    pass


class ListenSettings(msgspec.Struct, array_like=True):
    """How a worker and its jobs listen for other hosts."""

    interface: str
    advertise: str
    ports: tuple[int, int] | None
    token: str
    liveness: float


class Channel(abc.ABC):
    """One end of a connection. Its holder sets `on_message` and `on_break`."""

    #: False while a connection is being made. `on_open` is called when that changes.
    opened = True
    #: Whether blobs arrive as descriptors. If not, only their keys arrive.
    local = False
    #: Whether it goes through the master's port.
    relayed = False

    def __init__(self) -> None:
        self.closed = False
        self._bye_reason = b""
        self.on_open: Callable[[], None] = _ignore
        #: Called if the connection is lost, and the channel hopes to go on over a new one.
        self.on_pause: Callable[[], None] = _ignore
        self.on_message: OnMessage = _ignore
        self.on_break: Callable[[str], None] = _ignore

    @abc.abstractmethod
    def send(
        self,
        kind: int,
        number: int = 0,
        body: Bytes = b"",
        buffers: Sequence[Bytes] = (),
        blobs: Sequence[Any] = (),
    ) -> None: ...

    def send_atomically(self, kind: int, number: int, body: Bytes) -> bool:
        """Send in one step, which no exception can leave half done. False if it takes `send`."""
        return False

    def send_idempotent(self, kind: int, number: int = 0, body: bytes = b"") -> None:
        """Send a small first message, which may be repeated if the connection is tried again."""
        self.send(kind, number, body)

    @abc.abstractmethod
    def drain(self) -> None:
        """Deliver the messages that have already arrived."""

    @abc.abstractmethod
    def _release(self) -> None: ...

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self.on_message = self.on_break = _ignore
            self._release()

    def fail(self, reason: str) -> None:
        on_break = self.on_break
        self.close()
        on_break(reason)

    def unfinished(self) -> Decoder | None:
        """The decoder, if it holds some but not all chunks of a message from another host."""
        return None

    def redial_if_stalled(self) -> None:  # noqa: B027
        """A message now waits for this channel to open."""

    def probe(self) -> None:  # noqa: B027
        """Break if the peer is gone, for a channel that would not otherwise notice."""

    def _reason(self, what: str, error: BaseException) -> str:
        """The reason to give `on_break`. A shortage is also kept for the peer, to go with BYE."""
        if isinstance(error, (OSError, MemoryError)) and (lack := shortage.explain(error)):
            self._bye_reason = lack.encode()
            return Shortage(f"cannot be called, because this process {lack}")
        return Refusal(f"{what} ({type(error).__name__}: {error})")

    def on_bye(self, reason: Bytes) -> None:
        text = bytes(reason[:1000]).decode(errors="replace")
        self.fail(Shortage(text) if text else "the connection was closed")

    def reject(self, error: BaseException) -> None:
        """End the channel after an unreadable message, since later ones would be out of order."""
        self.fail(self._reason("a message could not be read", error))
        if not isinstance(error, (ValueError, LookupError, struct.error, OSError, MemoryError)):
            raise error  # not the message's fault: a signal handler raised it, perhaps

    def expect_hello(self, name: bytes, accept: "Callable[[Channel, int], None]") -> None:
        """If the first message asks for `name`, give `accept` this channel and that number."""

        def check(kind: int, number: int, body: Bytes, *rest: object) -> None:
            if kind == HELLO and body == name:
                accept(self, number)
            else:
                self.send(BYE)
                self.close()

        self.on_message = check
