"""A caller's end of a relayed connection. master/relay.py describes the whole."""

import os
import struct
from collections.abc import Callable
from weakref import WeakKeyDictionary

from xrl.remote.transport.channel import Channel
from xrl.remote.transport.event_loop import EventLoop
from xrl.remote.transport.zmq_channel import RELAYED_ID, SLOW_HANDSHAKE, DialedChannel

TICKET_LENGTH = 32
#: What a caller and a worker write before their tickets.
FROM_CALLER, FROM_WORKER = b"\1", b"\0"
#: ZeroMQ's first ten bytes hold the length of the socket's id, plus one. No id that is used on a
#: control connection has this length, so the relay knows to wait for a ticket.
CALLER_SIGNATURE = struct.pack(">BQB", 0xFF, len(RELAYED_ID) + TICKET_LENGTH + 1, 0x7F)


class RelayRoute:
    """Owns a process's relayed channels.

    `request(ticket, name)` asks the master to admit one. `silence()` is the seconds since the
    master was last heard.
    """

    def __init__(self, request: Callable[[str, str], None], silence: Callable[[], float]) -> None:
        #: The master's IP address and port.
        self.address = "", 0
        #: The hosts whose latest channel was relayed.
        self.hosts: set[str] = set()
        self._request, self._silence = request, silence
        self._channels: WeakKeyDictionary[Channel, tuple[str, str]] = WeakKeyDictionary()

    def dial(self, loop: EventLoop, name: str, token: str, liveness: float) -> Channel:
        ticket = os.urandom(TICKET_LENGTH // 2).hex()
        preface, identity = FROM_CALLER + ticket.encode(), RELAYED_ID + ticket.encode()
        # No `tcp_maxrt`: a busy tunnel can take nothing for longer, and `break_all` does its job.
        channel = DialedChannel(
            loop,
            *self.address,
            token,
            liveness,
            preface,
            routing_id=identity,
            tcp_maxrt=0,
            handshake_ivl=int(liveness * SLOW_HANDSHAKE * 1000),
        )
        channel.relayed = True
        self._channels[channel] = ticket, name
        self._request(ticket, name)
        self._watch_handshake(loop, channel, liveness / 2)
        return channel

    def _watch_handshake(self, loop: EventLoop, channel: DialedChannel, interval: float) -> None:
        """A slow handshake goes on only while the master is heard, over the same slow path."""

        def check() -> None:
            if channel.opened or channel.closed:
                return
            if self._silence() < interval / 2:
                loop.later(interval / 2, check)
            else:
                channel.fail(f"the master at {channel.address} relayed no connection to it")

        loop.later(interval, check)

    def repeat_requests(self) -> None:
        """For a new control connection: those that were made without one were dropped."""
        for channel, request in list(self._channels.items()):
            if not (channel.opened or channel.closed):
                self._request(*request)

    def break_all(self) -> None:
        """The control connection is lost. Behind a stalled tunnel, nothing else would show that."""
        for channel in [channel for channel in self._channels if channel.opened]:
            channel.drain()
            if not channel.closed:
                channel.fail("the connection through the master's port was lost")
