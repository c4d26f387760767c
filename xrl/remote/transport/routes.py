"""An address is a list of routes, best first: `unix:PATH`, then `tcp:HOST:PORT`.

An empty HOST means the master's host, under whatever name the caller knows it.
"""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from xrl.remote.settings import forces_tcp
from xrl.remote.transport import unix_channel
from xrl.remote.transport.channel import HELLO, Channel, ListenSettings
from xrl.remote.transport.event_loop import EventLoop
from xrl.remote.transport.fallback import FallbackChannel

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

    def on_channel(channel: Channel) -> None:
        channel.expect_hello(name.encode(), accept)

    unix_channel.listen(loop, path, on_channel)
    if network is None:
        return [f"unix:{path}"], None
    from xrl.remote.transport.zmq_channel import Listener  # only now: it loads ZeroMQ

    listener = Listener(loop, network, on_channel)
    return [f"unix:{path}", f"tcp:{network.advertise}:{listener.port}"], listener


class Dialer(NamedTuple):
    """What a process needs to open channels."""

    loop: EventLoop
    master_host: str
    token: str
    liveness: float


def _dial_unix(dialer: Dialer, path: str) -> Channel | None:
    return unix_channel.connect(dialer.loop, path)


def _dial_tcp(dialer: Dialer, address: str) -> Channel:
    from xrl.remote.transport.zmq_channel import DialedChannel

    host, _, port = address.rpartition(":")
    return DialedChannel(
        dialer.loop, host or dialer.master_host, int(port), dialer.token, dialer.liveness
    )


#: For each scheme, what opens a channel. It gives None if the route leads nowhere from this host.
TRANSPORTS: dict[str, Callable[[Dialer, str], Channel | None]] = {
    "unix": _dial_unix,
    "tcp": _dial_tcp,
}


def dial(dialer: Dialer, name: str, routes: list[str]) -> Channel:
    """A channel to the process called `name`, by the first route that works.

    Raises OSError if each can be ruled out at once. Otherwise the channel breaks when the last has.
    """
    for index, route in enumerate(routes, start=1):
        (scheme, _, address), others = route.partition(":"), routes[index:]
        if scheme not in TRANSPORTS or (scheme == "unix" and others and forces_tcp()):
            continue
        if channel := TRANSPORTS[scheme](dialer, address):
            channel.send_idempotent(HELLO, 0, name.encode())
            if channel.opened or not others:
                return channel
            return FallbackChannel(channel, partial(dial, dialer, name, others))
    raise OSError(f"nothing listens at {' or '.join(routes)}")
