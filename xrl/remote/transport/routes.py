"""An address is a list of routes, best first: `unix:PATH`, then `tcp:HOST:PORT`.

An empty HOST means the master's host, under whatever name the caller knows it. After the last TCP
route comes the relay on the master's port, which is in no list.
"""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from xrl.remote.settings import forced_transport
from xrl.remote.transport import unix_channel
from xrl.remote.transport.channel import HELLO, Channel, ListenSettings
from xrl.remote.transport.event_loop import EventLoop
from xrl.remote.transport.fallback import FallbackChannel, Opener
from xrl.remote.transport.resumable import Resumptions

if TYPE_CHECKING:
    from xrl.remote.transport.relay_route import RelayRoute
    from xrl.remote.transport.zmq_channel import Listener

#: Seconds for which a route is tried alone; and the same, if its host last needed the relay.
_HEAD_START, _SHORT_HEAD_START = 0.3, 0.02
#: The number of a `HELLO` that begins or continues a resumable channel.
_RESUMABLE = 1 << 32


def serve(
    loop: EventLoop,
    name: str,
    path: str,
    network: ListenSettings | None,
    accept: Callable[[Channel], None],
) -> "tuple[list[str], Listener | None]":
    """Accept channels that ask for `name`. Returns the routes, and the TCP listener if any."""

    resumptions = Resumptions(loop, accept)

    def on_hello(channel: Channel, number: int) -> None:
        (resumptions.accept if number == _RESUMABLE else accept)(channel)

    def on_channel(channel: Channel) -> None:
        channel.expect_hello(name.encode(), on_hello)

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
    relay: "RelayRoute | None" = None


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


def dial(dialer: Dialer, name: str, routes: list[str], resumable: bool = False) -> Channel:
    """A channel to the process called `name`, by the first route that works.

    Raises OSError if each can be ruled out at once. Otherwise the channel breaks when the last has.
    With `resumable`, a channel that is not `local` must be given to a `ResumingChannel`.
    """
    parsed = [route.partition(":")[::2] for route in routes]
    hosts = {address.rpartition(":")[0] for scheme, address in parsed if scheme == "tcp"}
    relay, forced = dialer.relay if hosts else None, forced_transport()
    if forced == "relay" and relay:
        parsed = []
    elif forced and hosts:
        parsed = [(scheme, address) for scheme, address in parsed if scheme != "unix"]

    def greet(connect: Opener) -> Channel | None:
        if channel := connect():
            channel.send(HELLO, _RESUMABLE if resumable and not channel.local else 0, name.encode())
        return channel

    def remember(channel: Channel) -> None:
        if relay:
            (relay.hosts.update if channel.relayed else relay.hosts.difference_update)(hosts)

    ways: list[Opener] = [partial(TRANSPORTS[s], dialer, at) for s, at in parsed if s in TRANSPORTS]
    if relay:
        ways.append(partial(relay.dial, dialer.loop, name, dialer.token, dialer.liveness))
    openers = [partial(greet, way) for way in ways]
    while openers:
        if (channel := openers[0]()) is None:
            del openers[0]
        elif channel.opened or len(openers) == 1:
            return channel
        else:
            head_start = _SHORT_HEAD_START if relay and hosts <= relay.hosts else _HEAD_START
            return FallbackChannel(dialer.loop, channel, openers, head_start, remember)
    raise OSError(f"nothing listens at {' or '.join(routes)}")
