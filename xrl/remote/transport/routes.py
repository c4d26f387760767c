"""An address is a list of routes, best first: `unix:PATH`, then `tcp:HOST:PORT`.

An empty HOST means the master's host, under whatever name the caller knows it.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING

from xrl.remote.protocol.master_messages import ListenSettings
from xrl.remote.settings import forces_tcp
from xrl.remote.transport import unix_channel
from xrl.remote.transport.channel import HELLO, Channel
from xrl.remote.transport.event_loop import EventLoop

if TYPE_CHECKING:
    from xrl.remote.transport.zmq_channel import Listener


def serve(
    loop: EventLoop,
    name: str,
    path: str,
    network: ListenSettings | None,
    accept: Callable[[Channel], None],
) -> "tuple[list[str], Listener | None]":
    """Accept channels that ask for `name`. Returns the routes, and the TCP listener if any."""

    def greet(channel: Channel) -> None:
        channel.expect_hello(name.encode(), accept)

    unix_channel.listen(loop, path, greet)
    if network is None:
        return [f"unix:{path}"], None
    from xrl.remote.transport.zmq_channel import Listener  # only now: it loads ZeroMQ

    listener = Listener(loop, network, greet)
    return [f"unix:{path}", f"tcp:{network.advertise}:{listener.port}"], listener


def dial(
    loop: EventLoop, name: str, routes: list[str], master_host: str, token: str, liveness: float
) -> Channel:
    """Open a channel to the process called `name`. Raises OSError if no route can be tried."""
    channel: Channel | None = None
    for route in routes:
        scheme, _, place = route.partition(":")
        if scheme == "unix" and (len(routes) == 1 or not forces_tcp()):
            channel = unix_channel.connect(loop, place)
        elif scheme == "tcp":
            from xrl.remote.transport.zmq_channel import DialedChannel

            host, _, port = place.rpartition(":")
            channel = DialedChannel(loop, host or master_host, int(port), token, liveness)
        if channel is not None:
            channel.send(HELLO, 0, name.encode())
            return channel
    raise OSError(f"nothing listens at {' or '.join(routes)}")
