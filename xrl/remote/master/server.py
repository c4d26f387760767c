"""Puts the master's state machine behind a ZeroMQ socket."""

from time import monotonic
from typing import Any

import msgspec
import zmq

from xrl.remote.master.state import Bounced, Commands, Master
from xrl.remote.master.timers import TICK
from xrl.remote.master_connection import MAGIC, PREFIX, encode, heartbeat_options
from xrl.remote.protocol.master_messages import ClientInfo, Goodbye, Join, Relay, ToMaster
from xrl.remote.settings import new_id
from xrl.remote.system import processes
from xrl.remote.transport import zmq_socket
from xrl.remote.transport.event_loop import EventLoop

_decoder = msgspec.msgpack.Decoder(ToMaster)


class MasterServer:
    """Owns the socket and the `Master`. The daemon makes it, and the event loop calls it."""

    def __init__(self, loop: EventLoop, endpoint: str, token: str, liveness: float) -> None:
        is_started = endpoint.startswith("tcp:")  # as opposed to private
        self._machine = processes.host_id()
        self._state = Master(monotonic(), liveness, is_started, is_started, self._machine)
        # Clients on this machine are watched by pid, so Ctrl-Z or a debugger costs them nothing.
        self._local_clients: dict[str, ClientInfo] = {}
        self._sock = zmq_socket.Socket(
            loop,
            zmq.ROUTER,
            self._on_frames,
            router_mandatory=1,
            router_handover=1,
            backlog=4096,
            **heartbeat_options(liveness),
        )
        #: The port that was free, if the endpoint's is 0.
        self.chosen_port: int | None = None
        self._relay = None
        if is_started:
            from xrl.remote.master import relay  # only now: it loads asyncio

            name = f"xrl-master-{new_id()}"
            self._sock.bind(f"ipc://@{name}", token)
            interface, _, port = endpoint.removeprefix("tcp://").rpartition(":")
            self._relay = relay.Relay(interface, int(port), f"\0{name}", liveness)
            self.chosen_port = None if int(port) else self._relay.port
        else:
            self._sock.bind(endpoint, token)
        loop.every(liveness * TICK, self._tick)

    def _on_frames(self, frames: list[Any]) -> None:
        peer, data = bytes(frames[0]).decode("latin-1"), frames[1]
        if data[: len(PREFIX)] != PREFIX:
            if data[: len(MAGIC)] == MAGIC:  # another release: tell it which protocol we speak
                self._sock.send(PREFIX, frames[:1])
            return
        try:
            event = _decoder.decode(data[len(PREFIX) :])
        except (ValueError, msgspec.DecodeError, RecursionError):
            return
        if isinstance(event, Join) and event.info.machine == self._machine:
            self._local_clients[peer] = event.info
        commands = self._state.handle(peer, event, monotonic())
        if isinstance(event, Relay) and self._relay is not None:
            self._relay.admit(event.ticket, any(message is event for _, message in commands))
        self._send(commands)

    def _tick(self) -> None:
        for peer, info in list(self._local_clients.items()):
            if peer not in self._state.clients or processes.started_at(info.pid) != info.started:
                del self._local_clients[peer]
                self._send(self._state.handle(peer, Goodbye("died"), monotonic()))
        self._send(self._state.tick(monotonic()))

    def _send(self, commands: Commands) -> None:
        for peer, message in commands:
            sent = self._sock.send(encode(message), [peer.encode("latin-1")])
            if not sent and peer not in self._local_clients:
                self._state.handle(peer, Bounced(), monotonic())
