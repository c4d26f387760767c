"""Channels between hosts: ZeroMQ over TCP, encrypted."""

from collections.abc import Callable, Sequence
from math import ceil
from typing import Any

import zmq

from xrl.remote.system import tcp
from xrl.remote.system.memory import Bytes
from xrl.remote.transport import zmq_socket
from xrl.remote.transport.channel import BYE, HELLO, WAKE, Channel, ListenSettings
from xrl.remote.transport.event_loop import EventLoop
from xrl.remote.transport.framing import SMALL_MESSAGE, Decoder, Frames, encode, encode_small

#: ZeroMQ hangs up on a peer that announces a longer frame, authenticated or not.
MAX_FRAME = 4 << 20
#: How the id of a caller's socket begins, if it comes through the relay.
RELAYED_ID = b"relayed-"
#: Liveness timeouts that a handshake may take through a full tunnel. It needs five round trips.
SLOW_HANDSHAKE = 3


def _options(liveness: float) -> dict[str, int]:
    # No ZMTP heartbeat here: it queues behind bulk data and then drops a healthy link.
    # The kernel's own probes need neither the GIL nor a turn in the queue.
    limit = int(liveness * 500)
    return {
        "maxmsgsize": MAX_FRAME,
        "tcp_keepalive": 1,
        "tcp_keepalive_idle": 1,
        "tcp_keepalive_intvl": 1,
        "connect_timeout": limit,
        "handshake_ivl": limit,
    }


class _ZmqChannel(Channel):
    def __init__(self, sock: zmq_socket.Socket, envelope: list[bytes]) -> None:
        super().__init__()
        self._sock, self._envelope = sock, envelope
        self._decoder = Decoder()

    def send(
        self,
        kind: int,
        number: int = 0,
        body: Bytes = b"",
        buffers: Sequence[Bytes] = (),
        blobs: Sequence[Any] = (),
    ) -> None:
        if self.closed:
            return
        if not (buffers or blobs) and len(body) <= SMALL_MESSAGE:
            self._sock.send(encode_small(kind, number, body), self._envelope)
        else:
            self._send_frames(encode(kind, number, body, buffers, [blob.key for blob in blobs]))

    def _send_frames(self, messages: list[Frames]) -> bool:
        return all(self._sock.send(last, [*self._envelope, *rest]) for *rest, last in messages)

    def drain(self) -> None:
        self._sock.drain(1 << 20)

    def unfinished(self) -> Decoder | None:
        return self._decoder if self._decoder.chunk_count else None

    def deliver(self, frames: Frames) -> None:
        try:
            if (message := self._decoder.add(frames)) is None:
                return
            kind, number, body, buffers, keys = message
            if kind == BYE:
                self.on_bye(body)
            elif kind != WAKE:
                self.on_message(kind, number, body, buffers, keys)
        except BaseException as error:
            self.reject(error)


class DialedChannel(_ZmqChannel):
    """The caller's end of a TCP channel, which owns its socket."""

    def __init__(
        self,
        loop: EventLoop,
        host: str,
        port: int,
        token: str,
        liveness: float,
        preface: bytes = b"",
        **more_options: int | bytes,
    ) -> None:
        # A socket that reconnected could deliver an old call to a new process on the same port, so
        # this one is closed long before it would try. Turning retries off loses unread replies.
        options = {**_options(liveness), "tcp_maxrt": int(liveness * 500), "reconnect_ivl": 1 << 29}
        sock = zmq_socket.CallSocket(loop, zmq.DEALER, self.deliver, **(options | more_options))
        super().__init__(sock, [])
        self._loop = loop
        self.address, self.opened = f"{host}:{port}", False
        sock.connect(f"tcp://{self.address}", token, self._on_event, preface)

    def send_atomically(self, kind: int, number: int, body: Bytes) -> bool:
        if len(body) > SMALL_MESSAGE:
            return False
        try:
            return self._sock.send(encode_small(kind, number, body))
        except BaseException:  # Ctrl-C, perhaps before the socket had looked for earlier replies
            self._loop.soon(self._sock.drain)
            raise

    def _on_event(self, event: str) -> None:
        if event == zmq_socket.OPENED:
            self.opened = True
            self.on_open()
        elif self.opened:
            self.drain()
            self.fail(f"the connection to {self.address} was lost")
        elif self.relayed:
            self.fail(f"the master at {self.address} relayed no connection to it")
        else:
            self.fail(f"nothing answered at {self.address}")

    def _release(self) -> None:
        self._sock.close()


class _AcceptedChannel(_ZmqChannel):
    def __init__(self, listener: "Listener", peer: bytes, fd: int) -> None:
        super().__init__(listener._sock, [peer])
        self._listener, self._fd = listener, fd
        self.relayed = peer.startswith(RELAYED_ID)

    def probe(self) -> None:
        # A ROUTER tells of a closed connection only when it is sent to.
        is_open = self._send_frames(encode(WAKE, 0, b""))
        if not is_open or tcp.unanswered_for(self._fd) > self._listener._network.liveness / 2:
            self.fail("the connection was lost")

    def _release(self) -> None:
        del self._listener._peers[self._envelope[0]]
        self._send_frames(encode(BYE, 0, self._bye_reason))


class Listener:
    """Owns one TCP port, and a channel for each caller. `routes.serve` makes it."""

    def __init__(
        self, loop: EventLoop, network: ListenSettings, accept: Callable[[Channel], None]
    ) -> None:
        # Not copied: a worker listens first, and sets its liveness once the master has told it.
        self._accept, self._network = accept, network
        self._peers: dict[bytes, _AcceptedChannel] = {}
        probes = min(ceil(network.liveness / 2), 127)
        # No `tcp_maxrt`, which also ends a paused caller once a large result has filled its buffer.
        options = {**_options(network.liveness), "tcp_keepalive_cnt": probes}
        options["handshake_ivl"] = int(network.liveness * SLOW_HANDSHAKE * 1000)
        self._sock = zmq_socket.CallSocket(
            loop, zmq.ROUTER, self._on_frames, router_mandatory=1, **options
        )
        self.port = self._sock.bind_port(network.interface, network.ports, network.token)

    def _on_frames(self, frames: list[Any]) -> None:
        peer = frames.pop(0)
        channel = self._peers.get(peer)
        if channel is None:
            if frames[0][:1] != bytes([HELLO]):
                # A ROUTER cannot hang up on one peer, but the peer does so when it is told.
                self._sock.send(encode_small(BYE, 0, b""), [peer])
                return
            if len(self._peers) % 64 == 63:
                self.prune()
            fd = frames[0].obj.get(zmq.SRCFD)
            channel = self._peers[peer] = _AcceptedChannel(self, peer, fd)
            self._accept(channel)
        channel.deliver(frames)

    def prune(self) -> None:
        """Break the channels of callers that have gone."""
        for channel in list(self._peers.values()):
            channel.probe()

    def close(self) -> None:
        self._sock.close()
