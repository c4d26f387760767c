"""The master's TCP port. It sorts control connections from those that are to be relayed.

A relayed connection is made in four steps:

1. The caller makes up a ticket, and sends it to the master over its encrypted control connection.
2. The master tells the relay to `admit` that ticket, and passes it on to the worker.
3. The caller and the worker each connect to this port, and show the ticket. The worker also
   connects to its own port, or to its job's.
4. The relay copies bytes between the two. The caller and the job do their own handshake through it.

So the relay dials no address that a peer could choose, and a worker needs no open port.
"""

import asyncio
import socket
from contextlib import ExitStack, suppress
from dataclasses import dataclass

from xrl.remote.transport.forwarder import Forwarder
from xrl.remote.transport.relay_route import (
    CALLER_SIGNATURE,
    FROM_CALLER,
    FROM_WORKER,
    TICKET_LENGTH,
)

_RETRY_ACCEPT_AFTER = 0.1


@dataclass
class _Ticket:
    #: Gets the worker's connection, or None if the master has refused the ticket.
    worker: "asyncio.Future[socket.socket | None]"
    awaits_worker: bool = False
    has_caller: bool = False


class Relay:
    """Owns the port and two threads, so that relayed bytes never hold up a control message.

    `control` is the Unix socket on which the master's ZeroMQ socket listens.
    """

    def __init__(self, interface: str, port: int, control: str, liveness: float) -> None:
        self._listener = socket.socket()
        self._listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._listener.bind((interface, port))
        self._listener.listen(4096)
        self._listener.setblocking(False)
        self.port: int = self._listener.getsockname()[1]
        self._control_path, self._timeout = control, liveness / 2
        #: Seconds for a caller's first bytes, which may be queued in a full tunnel.
        self._caller_timeout = liveness
        self._control, self._data = Forwarder("xrl-control"), Forwarder("xrl-relay")
        self._loop = self._control.loop
        self._tickets: dict[bytes, _Ticket] = {}
        self._control.run(self._accept)

    def admit(self, ticket: str, is_granted: bool) -> None:
        """The master's verdict on a ticket. It is called from the master's thread."""

        def record() -> None:
            known = self._ticket(ticket.encode())
            if not known.worker.done():
                known.awaits_worker = is_granted
                if not is_granted:
                    known.worker.set_result(None)

        self._loop.call_soon_threadsafe(record)

    def _ticket(self, key: bytes) -> _Ticket:
        """A caller can arrive before the master's verdict, so either makes the entry."""
        if key not in self._tickets:
            self._tickets[key] = _Ticket(self._loop.create_future())
            self._loop.call_later(self._caller_timeout, self._expire, key)
        return self._tickets[key]

    def _expire(self, key: bytes) -> None:
        ticket = self._tickets.pop(key)
        if not ticket.worker.done():
            ticket.worker.set_result(None)
        elif not ticket.has_caller and (unused := ticket.worker.result()):
            unused.close()

    async def _accept(self) -> None:
        while True:
            try:
                sock, _ = await self._loop.sock_accept(self._listener)
            except OSError:  # out of descriptors, or the peer has left already
                await asyncio.sleep(_RETRY_ACCEPT_AFTER)
            else:
                self._control.run(self._serve, sock)
                await asyncio.sleep(0)  # a flood of connections must not stop the open ones

    async def _serve(self, sock: socket.socket) -> None:
        with suppress(OSError, asyncio.TimeoutError), ExitStack() as on_failure:
            on_failure.enter_context(sock)
            start = await self._read(sock, len(CALLER_SIGNATURE))
            if start == CALLER_SIGNATURE or start.startswith(FROM_CALLER):
                start += await self._read(sock, len(FROM_CALLER) + TICKET_LENGTH)
                key = start.replace(CALLER_SIGNATURE, b"").removeprefix(FROM_CALLER)
                worker = on_failure.enter_context(await self._await_worker(key))
                worker.send(CALLER_SIGNATURE)
                self._data.run(self._data.join, sock, worker, self._timeout)
            elif start.startswith(FROM_WORKER):
                key = start.removeprefix(FROM_WORKER)
                self._pass_to_caller(sock, key + await self._read(sock, TICKET_LENGTH - len(key)))
            else:
                master = on_failure.enter_context(socket.socket(socket.AF_UNIX))
                master.setblocking(False)
                master.connect(self._control_path)
                master.send(start)
                await self._control.join(sock, master)
            on_failure.pop_all()

    async def _await_worker(self, key: bytes) -> socket.socket:
        ticket = self._ticket(key)
        if ticket.has_caller:
            raise ConnectionError("the ticket has been used")
        ticket.has_caller = True
        # The caller cannot tell a missing worker from a slow tunnel, so it is told in good time.
        await asyncio.wait([ticket.worker], timeout=self._timeout * 0.75)
        if not ticket.worker.done():
            ticket.worker.set_result(None)
        if (worker := ticket.worker.result()) is None:
            raise ConnectionError("the ticket was not admitted")
        return worker

    def _pass_to_caller(self, sock: socket.socket, key: bytes) -> None:
        ticket = self._tickets.get(key)
        if ticket is None or not ticket.awaits_worker or ticket.worker.done():
            raise ConnectionError("the ticket was not admitted, or has been used")
        ticket.worker.set_result(sock)

    async def _read(self, sock: socket.socket, size: int) -> bytes:
        async def read() -> bytes:
            data = b""
            while len(data) < size:
                if not (more := await self._loop.sock_recv(sock, size - len(data))):
                    raise ConnectionError("the peer has left")
                data += more
            return data

        return await asyncio.wait_for(read(), self._caller_timeout)
