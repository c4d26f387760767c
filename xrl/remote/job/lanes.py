"""The job's end of lanes. See client/lane.py."""

import os
import pickle
import socket
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from xrl.remote.actor_host import ActorHost, Call
from xrl.remote.exceptions import ActorDiedError
from xrl.remote.protocol import call_messages as kinds
from xrl.remote.protocol.call_messages import RESULT, Reply
from xrl.remote.serialize import error_report
from xrl.remote.system import files, memory
from xrl.remote.system.memory import Descriptor
from xrl.remote.transport import unix_channel
from xrl.remote.transport.channel import SMALL_MESSAGE
from xrl.remote.transport.event_loop import EventLoop
from xrl.remote.transport.spin import Poller
from xrl.remote.transport.spin_policy import JOB_POLLS

_NOW, _NO_SIGPIPE = int(socket.MSG_DONTWAIT), int(socket.MSG_NOSIGNAL)


class _Lane:
    def __init__(self, key: bytes, name: str, function: Any, file: Descriptor) -> None:
        self.key, self.call = key, Call(None, kinds.CALL, target=name, function=function)
        self.sock = unix_channel.close_on_fork(socket.socket(fileno=os.dup(file.fd)))
        self.sock.setblocking(True)
        self.poller = Poller(JOB_POLLS)
        self.poller.epoll.register(self.sock, files.READABLE)
        self.latest = Reply(RESULT, pickle.dumps(None))

    def send(self, *reply: object) -> None:
        """A lane is queued as the caller of a LANE_READY call, whose reply nobody needs."""


class Lanes:
    """Owns a job's lanes. `Server` passes it their calls, which run in the same `ActorHost`."""

    def __init__(
        self, loop: EventLoop, host: ActorHost, queue: deque[Call], stop: Callable[[], object]
    ) -> None:
        self._loop, self._host, self._queue, self._stop = loop, host, queue, stop
        self._lanes: dict[bytes, _Lane] = {}

    def handle(self, call: Call) -> Reply:
        if call.kind == kinds.OPEN_LANE:
            return self._open(*pickle.loads(call.body), *call.blobs)
        if call.kind == kinds.LANE_READY:
            self._serve(call.caller)
            return Reply(RESULT)
        if lane := self._lanes.get(bytes(call.body)):
            return lane.latest
        gone = "This lane has ended, with an earlier incarnation or connection. Open another."
        return Reply(kinds.ERROR, error_report.pack(ActorDiedError(gone)))

    def _open(self, name: str, key: bytes, size: int, file: Descriptor, end: Descriptor) -> Reply:
        def build(shared: memoryview) -> str:
            function = getattr(self._host.instance, name)(shared)
            if not callable(function):
                raise TypeError(f"{name}() must return the function that the lane is to call.")
            self._lanes[key] = lane = _Lane(key, getattr(function, "__name__", name), function, end)
            self._watch(lane)
            return str(lane.call.target)

        shared = memory.map_file(file.fd)[:size]
        return self._host.run(Call(None, kinds.CALL, target=name, args=[shared], function=build))

    def _watch(self, lane: _Lane, ahead: int = 0) -> None:
        """Queue the lane when it is readable. Only the first `ahead` queued calls preceded it."""
        ready = Call(lane, kinds.LANE_READY)

        def on_ready() -> None:
            self._loop.unwatch(lane.sock.fileno())
            self._queue.appendleft(ready)

        with self._loop.lock:
            if lane.poller.epoll.poll(0):
                self._queue.insert(ahead, ready)
            else:
                self._loop.watch(lane.sock.fileno(), on_ready)

    def _serve(self, lane: _Lane) -> None:
        """Serve `lane` for as long as it keeps us busy and nothing else waits."""
        sock, run, queue, stop = lane.sock, self._host.run, self._queue, self._stop
        poller, call = lane.poller, lane.call
        with suppress(OSError):
            while request := sock.recv(SMALL_MESSAGE + 1, _NOW):
                call.args = (request[1:],)
                lane.latest = reply = run(call)
                if reply.buffers:
                    reply.buffers = [*map(memory.private_copy, reply.buffers)]
                is_simple = reply.kind == RESULT and not (reply.buffers or reply.blobs)
                fits = is_simple and len(reply.body) <= SMALL_MESSAGE
                ahead = len(queue)
                sock.send(reply.body if fits else b".", _NO_SIGPIPE)  # "." says: ask by LANE_RESULT
                if queue or stop() or not poller.poll_briefly():
                    self._watch(lane, ahead)
                    return
        sock.close()
        poller.epoll.close()
        del self._lanes[lane.key]
