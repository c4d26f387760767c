"""A channel that goes on to the next route if the first one does not open soon."""

from collections.abc import Callable, Sequence
from functools import partial
from time import monotonic
from typing import Any

from xrl.remote.system.memory import Bytes, private_copy
from xrl.remote.system.shortage import Shortage
from xrl.remote.transport.channel import Channel
from xrl.remote.transport.event_loop import Action, EventLoop
from xrl.remote.transport.framing import Decoder

#: Begins to open a channel. It gives None if the route leads nowhere from this host.
Opener = Callable[[], Channel | None]
#: Seconds after which a connection that has not opened has probably lost a packet.
STALLED_AFTER = 0.2


class FallbackChannel(Channel):
    """Holds its messages back until a route has opened, so that none can arrive twice.

    A firewall drops packets in silence, so a route has only `head_start` seconds to itself. The
    next is then tried beside it, and the first to open wins. `first` was made by `openers[0]`.
    """

    opened = False

    def __init__(
        self,
        loop: EventLoop,
        first: Channel,
        openers: Sequence[Opener],
        head_start: float,
        on_choice: Callable[[Channel], None],
    ) -> None:
        super().__init__()
        self._loop, self._head_start, self._on_choice = loop, head_start, on_choice
        self._openers, self._untried = openers, [*openers[1:]]
        self._channels: list[Channel] = []
        self._outbox: list[tuple[Any, ...]] = []
        self._reasons: dict[str, None] = {}
        self._cancel_timer: Action = lambda: None
        self._dialed_at: float | None = monotonic()
        self._add(first)

    def _add(self, channel: Channel) -> None:
        def on_first_message(*message: Any) -> None:  # it can overtake the news of the opening
            self._choose(channel)
            self.on_message(*message)

        self._channels.append(channel)
        channel.on_open = partial(self._choose, channel)
        channel.on_message, channel.on_break = on_first_message, partial(self._on_failure, channel)
        if channel.opened:
            self._choose(channel)
        elif self._untried:
            self._cancel_timer = self._loop.later(self._head_start, self._try_next)

    def _try_next(self) -> None:
        self._cancel_timer()
        while self._untried:
            try:
                channel = self._untried.pop(0)()
            except OSError as error:
                self._reasons[self._reason("a route could not be tried", error)] = None
            else:
                if channel is not None:
                    self._add(channel)
                    return
        if not self._channels:
            shortages = (reason for reason in self._reasons if isinstance(reason, Shortage))
            self.fail(next(shortages, "; ".join(self._reasons)))

    def _on_failure(self, channel: Channel, reason: str) -> None:
        self._channels.remove(channel)
        self._reasons[reason] = None
        self._try_next()

    def _choose(self, channel: Channel) -> None:
        if self.opened:
            return
        self._channels.remove(channel)
        outbox = self._outbox
        self._release()
        self._channels, self.opened, self.relayed = [channel], True, channel.relayed
        channel.on_message, channel.on_break = self._on_message, self.fail
        self._on_choice(channel)
        # Nothing is held back any more, so messages need not pass through here.
        self.send, self.send_atomically = channel.send, channel.send_atomically  # type: ignore[method-assign]
        for message in outbox:
            channel.send(*message)
        self.on_open()

    def _on_message(self, kind: int, number: int, body: Bytes, buffers: Any, blobs: Any) -> None:
        self.on_message(kind, number, body, buffers, blobs)

    def send_idempotent(self, kind: int, number: int = 0, body: bytes = b"") -> None:
        if self.opened:
            self.send(kind, number, body)
        else:
            self._outbox.append((kind, number, body))

    def send(
        self,
        kind: int,
        number: int = 0,
        body: Bytes = b"",
        buffers: Sequence[Bytes] = (),
        blobs: Sequence[Any] = (),
    ) -> None:
        if not self.opened:
            self.redial_if_stalled()
        if self.opened:
            self._channels[0].send(kind, number, body, buffers, blobs)
        else:
            self._outbox.append((kind, number, body, [*map(private_copy, buffers)], blobs))

    def redial_if_stalled(self) -> None:
        """After a break, a caller redials at once and sends only idempotent messages.

        That attempt may time out just as the network heals, so the first other message dials again.
        """
        dialed_at, self._dialed_at = self._dialed_at, None
        if dialed_at is not None and monotonic() - dialed_at > STALLED_AFTER and not self.closed:
            self._untried = [*self._openers]
            self._try_next()

    def drain(self) -> None:
        if self.opened:
            self._channels[0].drain()

    def unfinished(self) -> Decoder | None:
        return self._channels[0].unfinished() if self.opened else None

    def _release(self) -> None:
        self._outbox = []
        self._cancel_timer()
        for channel in self._channels:
            channel.close()
