"""The link from a worker or a client to the master. Unlike a channel, it reconnects for ever."""

import itertools
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any

import msgspec
import zmq

from xrl.remote.auth import token_path
from xrl.remote.exceptions import ClusterConnectionError
from xrl.remote.protocol import master_messages as m
from xrl.remote.settings import LIVENESS, is_loopback, is_private, split_address
from xrl.remote.system import processes
from xrl.remote.system.interrupts import call_locked
from xrl.remote.transport import routes, zmq_socket
from xrl.remote.transport.channel import Channel
from xrl.remote.transport.event_loop import Action, EventLoop
from xrl.remote.transport.relay_route import RelayRoute

#: The longest control message, in bytes.
MAX_MESSAGE = 64 << 20
#: Every control message starts with these bytes, in every release.
MAGIC = b"xrl"
PREFIX = MAGIC + bytes([m.PROTOCOL])
#: Seconds between look-ups of the name of a master that does not answer.
_LOOK_UP_EVERY = 1.0
#: Seconds in which a process on the master's host connects again after a pause.
_RECONNECT_TIME = 1.0

_decoder = msgspec.msgpack.Decoder(m.FromMaster)


def encode(message: m.Message) -> bytes:
    return PREFIX + msgspec.msgpack.encode(message)


def heartbeat_options(liveness: float) -> dict[str, int]:
    """ZeroMQ's own thread answers these heartbeats, whoever holds the GIL."""
    return {
        "heartbeat_ivl": int(liveness * 100),
        "heartbeat_timeout": int(liveness * 500),
        "handshake_ivl": int(liveness * 400),
        "maxmsgsize": MAX_MESSAGE,
    }


def resolve(address: str) -> tuple[str, str]:
    """The master's IP address, and the endpoint to connect to."""
    if is_private(address):
        return "127.0.0.1", address
    host, port = split_address(address)
    try:
        ip = socket.gethostbyname(host)
    except (OSError, UnicodeError) as error:
        raise ClusterConnectionError(
            f"The host name {host!r} cannot be resolved ({error}). "
            "Use the address that `xrl start` printed."
        ) from None
    return ip, f"tcp://{ip}:{port}"


class MasterConnection:
    """Owns the socket to the master, for a worker, a client or a `ClusterQuery`.

    It calls `introduce` on each new connection, to send all that its holder knows.
    """

    def __init__(
        self,
        loop: EventLoop,
        address: str,
        token: str,
        identity: str,
        introduce: Callable[[], None] = lambda: None,
        on_message: Callable[[Any], None] = lambda message: None,
    ) -> None:
        self.address = address
        self.ip, endpoint = resolve(address)
        self.liveness = LIVENESS
        self.connected = self.closed = self._was_welcomed = False
        #: Whether the master runs on this host. Known once it has welcomed us.
        self.is_local = False
        self.heard_at = monotonic()
        self._host = processes.host_id()
        self._relay = RelayRoute(
            lambda ticket, name: self.send(m.Relay(ticket, name)),
            lambda: monotonic() - self.heard_at,
        )
        self.on_change: Callable[[], None] = lambda: None
        self._loop, self._introduce, self._on_message = loop, introduce, on_message
        self._failures: list[str] = []
        self._other_protocol: int | None = None
        #: By number, each unanswered question and the list that its answer goes in.
        self._questions: dict[int, tuple[m.Message, list[Any]]] = {}
        self._numbers = itertools.count()
        self._token, self._identity, self._looking_up = token, identity, False
        self._connect(endpoint)

    def _connect(self, endpoint: str) -> None:
        if not is_private(endpoint):
            self._relay.address = split_address(endpoint)
        self._sock = zmq_socket.Socket(
            self._loop,
            zmq.DEALER,
            self._on_frames,
            routing_id=self._identity.encode(),
            immediate=1,  # nothing stale is queued for the next connection
            reconnect_ivl=100,
            reconnect_ivl_max=400,
            connect_timeout=2000,
            **heartbeat_options(LIVENESS),
        )
        self._sock.connect(endpoint, self._token, self._on_event)

    def _look_up_again(self) -> None:
        """The master may come back under its name at another address.

        ZeroMQ could look the name up itself, but a slow name server would stall all its sockets.
        """

        def look_up() -> None:
            with suppress(ClusterConnectionError):
                self._loop.soon(partial(move, *resolve(self.address)))
            self._loop.soon(lambda: self._loop.later(_LOOK_UP_EVERY, allow_another))

        def move(ip: str, endpoint: str) -> None:
            if ip != self.ip and not (self.connected or self.closed):
                self._sock.close()
                self.ip = ip
                self._connect(endpoint)

        def allow_another() -> None:
            self._looking_up = False

        if not self._looking_up and not self.address.startswith(("ipc://", f"{self.ip}:")):
            with suppress(RuntimeError):  # out of threads; the next failure tries again
                threading.Thread(target=look_up, name="xrl-look-up", daemon=True).start()
                self._looking_up = True

    def send(self, message: m.Message) -> None:
        """Send, or drop if the link is down: the introduction on reconnecting makes up for it."""
        self._sock.send(encode(message))

    @property
    def is_unreachable(self) -> bool:
        """Whether connecting has failed. `connected` is also false while that is still tried."""
        return self.closed or (not self.connected and bool(self._failures))

    @property
    def relay_address(self) -> tuple[str, int]:
        return self._relay.address

    def dial(
        self, name: str, addresses: list[str], liveness: float, resumable: bool = False
    ) -> Channel:
        """A channel to a worker or a job: direct if it can be, else through the master's port."""
        relay = None if is_private(self.address) else self._relay
        dialer = routes.Dialer(self._loop, self.ip, self._token, liveness, relay)
        return routes.dial(dialer, name, addresses, resumable)

    def ask(self, question: Callable[[int], m.Message], wait: Callable[[Action], None]) -> Any:
        """The answer to `question(number)`. `wait(answered)` blocks until then, or raises."""
        number = next(self._numbers)
        answer: list[Any] = []
        try:
            with self._loop.changing():
                self._questions[number] = (message := question(number)), answer
                self.send(message)
            wait(lambda: answer)
            return answer[0]
        finally:
            call_locked(self._loop.lock, self._questions.pop, number, None)

    def _resend(self) -> None:
        self._introduce()
        for question, _ in self._questions.values():
            self.send(question)

    def _on_event(self, event: str) -> None:
        if event == zmq_socket.OPENED:
            self._failures.clear()
            self._resend()
            self._relay.repeat_requests()
            return
        if event != zmq_socket.LOST:
            self._failures = [*self._failures[-2:], event]
            self._look_up_again()
        if self.connected:
            self.connected = False
            self.on_change()
        if event == zmq_socket.LOST and self.is_local:  # this process may only have been paused
            self._loop.later(_RECONNECT_TIME, self._break_relayed)
        elif event == zmq_socket.LOST:
            self._break_relayed()

    def _break_relayed(self) -> None:
        if not self.connected:
            self._relay.break_all()

    def _on_frames(self, frames: list[Any]) -> None:
        data, self.heard_at = frames[0], monotonic()
        if data[: len(PREFIX)] != PREFIX:
            if data[: len(MAGIC)] == MAGIC and len(data) >= len(PREFIX):
                self._other_protocol = data[len(MAGIC)]
            return
        try:
            message = _decoder.decode(data[len(PREFIX) :])
        except (ValueError, msgspec.DecodeError, RecursionError):
            return  # raised in the event loop, it would end a worker and all its jobs
        if isinstance(message, m.Welcome):
            self.liveness, self.connected, self._was_welcomed = message.liveness, True, True
            self.is_local = message.host == self._host
            self.on_change()
        elif isinstance(message, m.Rejoin):
            self._resend()
        elif isinstance(message, m.Answer) and message.request in self._questions:
            self._questions.pop(message.request)[1].append(message.value)
        elif not isinstance(message, m.Ping):
            self._on_message(message)

    def await_welcome(self) -> None:
        self.await_answer(lambda: self.connected)

    def await_answer(self, answered: Action) -> None:
        """Wait for a first answer, or raise an error that says what is wrong."""
        self._loop.wait(lambda: False, 0)  # the master may have come back since the loop last ran
        self._loop.wait(
            lambda: answered() or len(self._failures) == 3 or self._other_protocol is not None,
            LIVENESS / 2,
        )
        if not answered():
            raise ClusterConnectionError(self.trouble())

    def trouble(self) -> str:
        if self._other_protocol is not None:
            return (
                f"The master at {self.address} speaks xrl protocol {self._other_protocol}, and "
                f"this process speaks {m.PROTOCOL}. Install the same xrl release on every host."
            )
        if self._failures[-1:] == [zmq_socket.REJECTED] and self._was_welcomed:
            return (
                f"The handshake with {self.address} no longer succeeds. Check any tunnel to it, "
                "and that its master is running, with the same token."
            )
        if self._failures[-1:] == [zmq_socket.REJECTED]:
            return (
                f"The handshake with {self.address} failed: the token is wrong, or what listens "
                f"there is no working xrl master. Copy {token_path()} from the host that ran "
                "`xrl start`, or set XRL_TOKEN to its contents."
            )
        may_be_tunnel = is_loopback(self.ip) and not is_private(self.address)
        obstacle = "that any `ssh -L` to it is running" if may_be_tunnel else "any firewall"
        return (
            f"No xrl master answers at {self.address}. Check the address and {obstacle}, "
            "or start one on that host with `xrl start --port PORT`."
        )

    def close(self) -> None:
        self.connected, self.closed = False, True
        self._sock.close(linger=0.2)
