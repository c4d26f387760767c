"""ZeroMQ sockets on an event loop, with CURVE on every TCP link."""

import errno
import functools
import hashlib
import os
import random
import struct
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import zmq
import zmq.backend
from zmq.utils import z85

from xrl.remote.system.memory import Bytes
from xrl.remote.transport.event_loop import EventLoop

# Plain integers: arithmetic on pyzmq's enums would cost more than the send.
_EVENTS, _POLLIN = zmq.EVENTS, int(zmq.POLLIN)
_NOW, _NOW_WITH_MORE = int(zmq.DONTWAIT), int(zmq.DONTWAIT | zmq.SNDMORE)

OPENED, REJECTED, REFUSED, LOST = "opened", "rejected", "refused", "lost"
_CONNECTION_EVENTS = {
    zmq.EVENT_HANDSHAKE_SUCCEEDED: OPENED,
    zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL: REJECTED,
    zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL: REJECTED,
    zmq.EVENT_HANDSHAKE_FAILED_AUTH: REJECTED,
    zmq.EVENT_CLOSED: REFUSED,
    zmq.EVENT_DISCONNECTED: LOST,
}


@functools.cache
def _context(pid: int) -> zmq.Context[Any]:
    context: zmq.Context[Any] = zmq.Context()
    context.set(zmq.MAX_SOCKETS, 16384)
    return context


def flush_context() -> None:
    """End ZeroMQ's threads, once the last messages have left or lingered."""
    _context(os.getpid()).destroy(linger=200)
    _context.cache_clear()


@functools.cache
def _server_keys(token: str) -> tuple[bytes, bytes]:
    # Knowing the public key is what admits a client, so both halves are as secret as the token.
    secret = z85.encode(hashlib.sha256(b"xrl curve server key:" + token.encode()).digest())
    return zmq.curve_public(secret), secret


def _as_os_error(error: zmq.ZMQError | OSError) -> OSError:
    return OSError(error.errno, os.strerror(error.errno or 0))


class Socket:
    """Owns one ZeroMQ socket, for a TCP channel or for the connection to the master."""

    def __init__(
        self,
        loop: EventLoop,
        kind: int,
        on_frames: Callable[[list[Any]], None],
        **options: int | bytes,
    ) -> None:
        self._loop, self._on_frames = loop, on_frames
        try:
            self._raw = _context(os.getpid()).socket(kind)
        except zmq.ZMQError as error:
            raise _as_os_error(error) from None
        # At a high-water mark ZeroMQ drops or blocks, so there is none; senders have windows.
        for name, value in {"linger": 0, "sndhwm": 0, "rcvhwm": 0, **options}.items():
            setattr(self._raw, name, value)
        self._fd = self._raw.fileno()
        # Bound once, because pyzmq's sockets look attributes up slowly. `zmq.Socket.send` only
        # adds arguments for the draft socket types to its base class's.
        self._send, self._recv = zmq.backend.Socket.send.__get__(self._raw), self._raw.recv
        self._is_router, self._is_closed = kind == zmq.ROUTER, False
        self._monitor: Socket | None = None
        self._drain_due = self._is_unchecked = False
        loop.watch(self._fd, self._on_readable)

    def bind(self, endpoint: str, token: str) -> None:
        if endpoint.startswith(("tcp:", "ipc://@")):  # no folder guards an abstract Unix socket
            self._raw.curve_secretkey = _server_keys(token)[1]
            self._raw.curve_server = True
        try:
            self._raw.bind(endpoint)
        except zmq.ZMQError as error:
            raise _as_os_error(error) from None
        self._schedule_drain()

    def bind_port(self, interface: str, ports: tuple[int, int] | None, token: str) -> int:
        """Bind any free port, or one within `ports`, and return it."""
        choices = list(range(ports[0], ports[1] + 1)) if ports else [0]
        random.SystemRandom().shuffle(choices)
        for port in choices:
            try:
                self.bind(f"tcp://{interface}:{port or '*'}", token)
                return int(self._raw.last_endpoint.rpartition(b":")[2])
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    raise
        span = f" from {ports[0]} to {ports[1]}" if ports else ""
        raise OSError(f"every port{span} is taken. Each actor needs one: widen --port-range")

    def connect(
        self, endpoint: str, token: str, on_event: Callable[[str], None], preface: bytes = b""
    ) -> None:
        """Connect, and report OPENED, REJECTED (no handshake), REFUSED (no TCP) and LOST.

        `preface` is written to the connection, just before or after ZeroMQ's first ten bytes.
        ZeroMQ sends no more than those until the other end has spoken.
        """

        def translate(frames: list[Any]) -> None:
            code, value = struct.unpack_from("=HI", frames[0])
            if code == zmq.EVENT_CONNECTED and preface:
                self._write_preface(value, preface)
            event = _CONNECTION_EVENTS.get(code)
            if event == OPENED:
                self._schedule_drain()  # a send alone may not notice the new connection, and drop
            if event is not None:
                on_event(event)

        if endpoint.startswith("tcp:"):
            self._raw.curve_serverkey = _server_keys(token)[0]
            self._raw.curve_publickey, self._raw.curve_secretkey = zmq.curve_keypair()
        events = f"inproc://{os.urandom(8).hex()}"
        try:
            self._raw.monitor(events)
            self._monitor = Socket(self._loop, zmq.PAIR, translate)
        except (zmq.ZMQError, OSError) as error:  # each needs a descriptor
            self.close()
            raise _as_os_error(error) from None
        self._monitor._raw.connect(events)
        self._monitor._schedule_drain()
        self._raw.connect(endpoint)
        self._schedule_drain()

    def _write_preface(self, fd: int, preface: bytes) -> None:
        # ZeroMQ's SOCKS client would do this job, but in libzmq 4.3.5 it aborts the process when a
        # socket is closed after its proxy has failed.
        def is_still_ours() -> bool:  # ZeroMQ reports a connection's end before it closes `fd`
            return self._monitor is not None and not self._monitor._raw.get(_EVENTS) & _POLLIN

        if is_still_ours():
            with suppress(OSError), open(os.dup(fd), "wb", 0) as connection:
                if is_still_ours():
                    connection.write(preface)

    def send(self, frame: Bytes, envelope: Sequence[Bytes] = ()) -> bool:
        """Queue one message: the frames of `envelope`, and then `frame`. False without a peer."""
        if self._is_closed:
            return False
        try:
            for part in envelope:
                self._send(part, _NOW_WITH_MORE)
            self._send(frame, _NOW)
        except zmq.ZMQError as error:
            if error.errno not in (zmq.EAGAIN, zmq.EHOSTUNREACH):
                raise
            return False
        finally:
            self._schedule_drain()
        return True

    def has_events(self) -> bool:
        """Whether a message or a connection's event waits to be handled."""
        self._schedule_drain()
        return self._drain_due or (self._monitor is not None and self._monitor.has_events())

    def _schedule_drain(self) -> None:
        # Any use of a socket can swallow the signal on its descriptor.
        self._is_unchecked = False
        if not self._drain_due and self._raw.get(_EVENTS) & _POLLIN:
            self._drain_due = True
            self._loop.soon(self.drain)

    def _on_readable(self) -> None:
        self.drain()

    def _receive(self) -> None:
        try:
            frame = self._recv(_NOW, False)
        except zmq.Again:
            return
        frames = [frame.buffer]
        while frame.more:
            frame = self._recv(_NOW, False)
            frames.append(frame.buffer)
        self._on_frames(frames)

    def drain(self, limit: int = 256) -> None:
        self._drain_due = True
        try:
            for _ in range(limit):
                if self._is_closed or not self._raw.get(_EVENTS) & _POLLIN:
                    self._drain_due = False
                    return
                self._receive()
        finally:
            if self._drain_due:
                self._loop.soon(self.drain)  # after the other sockets have had a turn

    def close(self, linger: float = 0) -> None:
        if self._is_closed:
            return
        self._is_closed = True
        self._loop.unwatch(self._fd)
        if self._monitor is not None:
            self._raw.monitor(None, 0)
            self._monitor.close()
        self._raw.close(int(linger * 1000))


class CallSocket(Socket):
    """Lets a message be acted on before it looks for the next, which takes system calls."""

    def _on_readable(self) -> None:
        self._is_unchecked = True
        self._loop.before_poll.append(self._check)
        self._receive()

    def _receive(self) -> None:
        # Bytes are quicker to receive than a `Frame`, but do not say whether another frame follows.
        # One follows a ROUTER's id, and otherwise only the empty frame that marks a chunk.
        try:
            frames = [self._recv(_NOW)]
        except zmq.Again:
            return
        has_more = self._is_router or (not frames[0] and self._raw.rcvmore)
        while has_more:
            frame = self._recv(_NOW, False)
            frames.append(frame.buffer)
            has_more = frame.more
        self._on_frames(frames)

    def _check(self) -> None:
        if self._is_unchecked and not self._is_closed:  # a send has often looked already
            self._schedule_drain()
