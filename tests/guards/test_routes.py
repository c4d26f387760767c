"""Dialling tries each route in turn, and sends each message by exactly one."""

import socket
from contextlib import closing

import pytest

from xrl.remote.protocol.call_messages import CALL
from xrl.remote.transport import routes
from xrl.remote.transport.channel import ListenSettings
from xrl.remote.transport.event_loop import EventLoop


@pytest.fixture
def dialer():
    with closing(EventLoop()) as loop:
        yield routes.Dialer(loop, "127.0.0.1", "token", 10)


@pytest.fixture
def dead_routes(box):
    with socket.socket() as holder:  # its port is ours, and refuses connections
        holder.bind(("127.0.0.1", 0))
        refused = f"tcp::{holder.getsockname()[1]}"
        yield [f"unix:{box.root}/nothing", "unknown:scheme", refused, refused]


@pytest.mark.parametrize("scheme", ["unix", "tcp"])
def test_messages_wait_for_the_first_route_that_opens(box, dialer, dead_routes, scheme):
    replies, data = [], bytearray(b"a" * 100_000)

    def accept(channel):
        channel.on_message = lambda kind, number, body, parts, _: channel.send(
            kind, number, parts[0][:1]
        )

    listen = ListenSettings("127.0.0.1", "", None, "token", 10)
    own, listener = routes.serve(dialer.loop, "job", f"{box.root}/job", listen, accept)
    live = [route for route in own if route.startswith(scheme)]
    with closing(listener), closing(routes.dial(dialer, "job", dead_routes + live)) as channel:
        channel.on_message = lambda kind, number, body, *_: replies.append((number, bytes(body)))
        channel.send(CALL, 1, b"", [data])
        data[:1] = b"b"
        channel.send(CALL, 2, b"", [data])
        assert dialer.loop.wait(lambda: len(replies) == 2, 20)
        channel.send(CALL, 3, b"", [data])
        assert dialer.loop.wait(lambda: len(replies) == 3, 20)
    assert replies == [(1, b"a"), (2, b"b"), (3, b"b")]


def test_channel_breaks_once_every_route_has_failed(dialer, dead_routes):
    reasons = []
    routes.dial(dialer, "job", dead_routes).on_break = reasons.append
    assert dialer.loop.wait(lambda: reasons, 20)
    assert len(reasons) == 1 and "nothing answered" in reasons[0]
    with pytest.raises(OSError, match="nothing listens"):
        routes.dial(dialer, "job", dead_routes[:2])
