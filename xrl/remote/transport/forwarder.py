"""Copies bytes between pairs of sockets, in a thread of its own. It cannot read what they say."""

import asyncio
import socket
import threading
from collections.abc import Callable, Coroutine
from typing import Any, cast

from xrl.remote.system import shortage, tcp


class _End(asyncio.Protocol):
    """One socket of a pair. It is read only as fast as the other takes the bytes."""

    transport: asyncio.Transport
    other: "_End"

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if not self.other.transport.is_closing():
            self.other.transport.write(data)

    def pause_writing(self) -> None:
        self.other.transport.pause_reading()

    def resume_writing(self) -> None:
        self.other.transport.resume_reading()

    def connection_lost(self, error: Exception | None) -> None:
        self.other.transport.close()  # once it has written what it holds


class Forwarder:
    """Owns a thread with an asyncio loop, which lasts as long as the process."""

    def __init__(self, name: str) -> None:
        shortage.require(descriptors=3)  # a half-made loop prints a traceback when it is freed
        self.loop = asyncio.new_event_loop()
        self._tasks: set[asyncio.Task[None]] = set()  # asyncio holds its tasks only weakly
        threading.Thread(target=self.loop.run_forever, name=name, daemon=True).start()

    def run(self, work: Callable[..., Coroutine[Any, Any, None]], *args: Any) -> None:
        """Start `work(*args)` in this thread. Any thread may call this."""

        def start() -> None:
            self._tasks.add(task := self.loop.create_task(work(*args)))
            task.add_done_callback(self._tasks.discard)

        self.loop.call_soon_threadsafe(start)

    async def join(self, one: socket.socket, two: socket.socket, timeout: float = 0) -> None:
        """Take over both sockets, and copy until either closes.

        With a `timeout`, also close them when a host has not answered for that many seconds.
        """
        ends = _End(), _End()
        ends[0].other, ends[1].other = ends[1], ends[0]
        for sock in (one, two):
            if sock.family == socket.AF_INET:
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if timeout:
                tcp.keep_alive(sock, timeout)
        # Together, so that both have their transports before either is read.
        await asyncio.gather(
            self.loop.connect_accepted_socket(lambda: ends[0], one),
            self.loop.connect_accepted_socket(lambda: ends[1], two),
        )
        while timeout and (open_fds := [s.fileno() for s in (one, two) if s.fileno() >= 0]):
            if any(tcp.unanswered_for(fd) > timeout for fd in open_fds):
                for end in ends:
                    end.transport.abort()
            await asyncio.sleep(timeout / 4)
