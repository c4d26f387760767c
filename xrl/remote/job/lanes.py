"""The job's end of lanes. See client/lane.py."""

import mmap
import os
import pickle
import socket
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from xrl.remote.actor_host import ActorHost, Reply
from xrl.remote.exceptions import ActorDiedError
from xrl.remote.serialize import error_report
from xrl.remote.system import files, memory
from xrl.remote.system.memory import Bytes, Descriptor
from xrl.remote.transport import channel as kinds
from xrl.remote.transport import unix_channel
from xrl.remote.transport.channel import RESULT, SMALL_MESSAGE
from xrl.remote.transport.event_loop import EventLoop
from xrl.remote.transport.spin import Poller

#: How long a job polls for its next call. It covers a caller's work between two steps, and the wait
#: for a slower actor. Past it, a wake-up of some 50 µs adds a twentieth at most to the wait.
PATIENCE = 0.001
_NOW, _NO_SIGPIPE = int(socket.MSG_DONTWAIT), int(socket.MSG_NOSIGNAL)


class _Lane:
    def __init__(self, key: bytes, name: str, function: Any, file: Descriptor) -> None:
        self.key, self.name, self.function = key, name, function
        self.sock = unix_channel.keep_from_forks(socket.socket(fileno=os.dup(file.fd)))
        self.sock.setblocking(True)
        self.poller = Poller(PATIENCE)
        self.poller.epoll.register(self.sock, files.READABLE)
        self.latest: Reply = RESULT, pickle.dumps(None), ()

    def send(self, *reply: object) -> None:
        """It stands in the queue where a caller's channel would, and has answered already."""


class Lanes:
    def __init__(
        self, loop: EventLoop, host: ActorHost, queue: deque[Any], stop: Callable[[], object]
    ) -> None:
        self._loop, self._host, self._queue, self._stop = loop, host, queue, stop
        self._lanes: dict[bytes, _Lane] = {}

    def handle(self, caller: Any, kind: int, body: Bytes, blobs: Sequence[Any]) -> Reply:
        if kind == kinds.OPEN_LANE:
            return self._open(*pickle.loads(body), *blobs)
        if kind == kinds.LANE_READY:
            self._serve(caller)
            return RESULT, b"", ()
        if lane := self._lanes.get(bytes(body)):
            return lane.latest
        gone = "This lane has ended, with an earlier incarnation or connection. Open another."
        return kinds.ERROR, error_report.pack(ActorDiedError(gone)), ()

    def _open(self, name: str, key: bytes, size: int, file: Descriptor, end: Descriptor) -> Reply:
        def build(shared: memoryview) -> str:
            function = getattr(self._host.instance, name)(shared)
            if not callable(function):
                raise TypeError(f"{name}() must return the function that the lane is to call.")
            self._lanes[key] = lane = _Lane(key, getattr(function, "__name__", name), function, end)
            self._watch(lane)
            return lane.name

        return self._host.run(name, build, memory.map_file(file.fd, mmap.MAP_SHARED)[:size])

    def _watch(self, lane: _Lane, ahead: int = 0) -> None:
        """Only `ahead` of the queued calls can have been sent before the lane's next one."""
        ride = lane, kinds.LANE_READY, 0, b"", (), ()

        def on_ready() -> None:
            self._loop.forget(lane.sock.fileno())
            self._queue.appendleft(ride)

        with self._loop.lock:
            if lane.poller.epoll.poll(0):
                self._queue.insert(ahead, ride)
            else:
                self._loop.watch(lane.sock.fileno(), on_ready)

    def _serve(self, lane: _Lane) -> None:
        """Serve `lane` for as long as it keeps us busy and nothing else waits."""
        sock, run, queue, stop = lane.sock, self._host.run, self._queue, self._stop
        poller = lane.poller
        with suppress(OSError):
            while request := sock.recv(SMALL_MESSAGE + 1, _NOW):
                kind, body, buffers = run(lane.name, lane.function, request[1:])
                lane.latest = kind, body, buffers and [*map(memory.private_copy, buffers)]
                simple = kind == RESULT and not buffers and len(body) <= SMALL_MESSAGE
                ahead = len(queue)
                sock.send(body if simple else b".", _NO_SIGPIPE)
                if queue or stop() or not poller.poll_briefly():
                    self._watch(lane, ahead)
                    return
        sock.close()
        poller.epoll.close()
        del self._lanes[lane.key]
