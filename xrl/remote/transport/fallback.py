"""A channel that goes on to the next route if the first one never opens."""

from collections.abc import Callable
from typing import Any

from xrl.remote.transport.channel import Channel


class FallbackChannel(Channel):
    """Holds its messages back until a route has opened, so that none can arrive twice."""

    opened = False

    def __init__(self, first: Channel, dial_others: Callable[[], Channel]) -> None:
        super().__init__()
        self._dial_others: Callable[[], Channel] | None = dial_others
        self._use(first)

    def _use(self, channel: Channel) -> None:
        self._inner = channel
        channel.on_message = lambda *message: self.on_message(*message)
        channel.on_open, channel.on_break = self._on_open, self._on_break
        if channel.opened:
            self._on_open()

    def _on_open(self) -> None:
        self.opened, self._dial_others = True, None
        self._flush()
        self.on_open()

    def _on_break(self, reason: str) -> None:
        dial, self._dial_others = self._dial_others, None
        if dial is None:
            self.fail(reason)
            return
        try:
            self._use(dial())
        except OSError as error:
            self.fail(f"{reason}; {error}")

    def _try_send(self, *message: Any, **named: Any) -> bool:
        if self.opened:
            self._inner.send(*message, **named)
        return self.opened

    def drain(self) -> None:
        self._inner.drain()

    def _release(self) -> None:
        self._inner.close()
