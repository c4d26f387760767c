"""A client's `reconnect_grace`: whether it is cut off, and whether its calls should wait."""

from collections.abc import Callable
from functools import partial
from time import monotonic
from weakref import WeakSet

from xrl.remote.master_connection import MasterConnection
from xrl.remote.transport.channel import Channel
from xrl.remote.transport.event_loop import EventLoop
from xrl.remote.transport.resumable import ResumingChannel

#: The master pings each client every 0.05 of the liveness timeout. After this share, it is silent.
_SILENT = 0.15


class Grace:
    """Owns the resumable channels of a `Client`, which sets `seconds` and `outage`."""

    def __init__(self, loop: EventLoop, master: MasterConnection) -> None:
        self._loop, self._master = loop, master
        #: The grace, and for how long there has been no connection to the master.
        self.seconds = self.outage = 0.0
        self._channels: WeakSet[Channel] = WeakSet()

    def has_run_out(self) -> bool:
        return self.outage >= self.seconds

    def may_wait(self) -> bool:
        """Whether the whole cluster is out of reach, and the grace has not run out.

        If any part answers, the fault is in the cluster, and must become an error in time.
        """
        master = self._master
        is_heard = master.connected and monotonic() - master.heard_at < master.liveness * _SILENT
        if is_heard or self.has_run_out():
            return False
        channels = [channel for channel in self._channels if not channel.closed]
        return bool(channels) and not any(c.opened and not c.relayed for c in channels)

    def dial(self, dial: Callable[[bool], Channel]) -> Channel:
        """`dial(resumable)` opens one connection."""
        first = dial(self.seconds > 0)
        if first.local or not self.seconds:
            return first
        liveness = self._master.liveness
        # The other end can notice a break sooner than we do, and we go on trying a little longer.
        grace = self.seconds + 2 * liveness
        channel = ResumingChannel(
            self._loop, first, partial(dial, True), self.may_wait, self.has_run_out, liveness, grace
        )
        self._channels.add(channel)
        return channel
