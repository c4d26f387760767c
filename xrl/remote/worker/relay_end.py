"""A worker's end of a relayed connection. master/relay.py describes the whole."""

import asyncio
import socket
from contextlib import ExitStack, suppress
from functools import cache

from xrl.remote.settings import LOOPBACK
from xrl.remote.system import shortage
from xrl.remote.transport.channel import ListenSettings
from xrl.remote.transport.forwarder import Forwarder
from xrl.remote.transport.relay_route import FROM_WORKER
from xrl.remote.worker.blob_copies import SPARE_DESCRIPTORS


@cache
def _forwarder() -> Forwarder:
    return Forwarder("xrl-relay")


def connect(relay: tuple[str, int], ticket: str, own: list[str], network: ListenSettings) -> None:
    """Join the holder of `ticket` to the listener on this host that has the routes `own`.

    If that cannot be done, the caller's attempt times out.
    """
    host = LOOPBACK if network.interface == "0.0.0.0" else network.interface
    listener, timeout = (host, int(own[-1].rpartition(":")[2])), network.liveness / 2

    async def join(forwarder: Forwarder) -> None:
        with suppress(OSError, asyncio.TimeoutError), ExitStack() as on_failure:
            inner, outer = (on_failure.enter_context(socket.socket()) for _ in range(2))
            for sock, address in ((inner, listener), (outer, relay)):
                sock.setblocking(False)
                await asyncio.wait_for(forwarder.loop.sock_connect(sock, address), timeout)
            outer.send(FROM_WORKER + ticket.encode())
            on_failure.pop_all()
            await forwarder.join(inner, outer, timeout)

    with suppress(OSError, RuntimeError):  # out of descriptors or of threads
        shortage.require(SPARE_DESCRIPTORS)
        _forwarder().run(join, _forwarder())
