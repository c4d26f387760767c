"""The job's end of lanes. See client/lane.py."""

import os
import pickle
import socket
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from xrl.remote.actor_host import ActorHost, Call
from xrl.remote.exceptions import ActorDiedError
from xrl.remote.protocol import call_messages as kinds
from xrl.remote.protocol.call_messages import LANE_COLLECT, LANE_WAKE, PICKLED_NONE, RESULT, Reply
from xrl.remote.serialize import error_report
from xrl.remote.system import files, memory
from xrl.remote.system.memory import Descriptor
from xrl.remote.transport import mailbox, unix_channel
from xrl.remote.transport.channel import SMALL_MESSAGE
from xrl.remote.transport.event_loop import EventLoop
from xrl.remote.transport.spin import Poller
from xrl.remote.transport.spin_policy import JOB_POLLS

_NOW, _NO_SIGPIPE = int(socket.MSG_DONTWAIT), int(socket.MSG_NOSIGNAL)


class _Lane:
    def __init__(self, key: bytes, name: str, function: Any, ends: Sequence[Descriptor]) -> None:
        end, requests, replies = ends
        self.key, self.call = key, Call(None, kinds.CALL, target=name, function=function)
        self.sock = unix_channel.close_on_fork(socket.socket(fileno=os.dup(end.fd)))
        self.sock.setblocking(True)
        self.poller = Poller(JOB_POLLS)
        self.poller.epoll.register(self.sock, files.READABLE)
        self.mail_in = mailbox.Receiver(requests, self.sock.fileno())
        self.mail_out = mailbox.Sender(replies, partial(self.sock.send, LANE_WAKE, _NO_SIGPIPE))
        #: The events that mean that a request has come, and nothing for the event loop.
        self.only_a_request = [(self.sock.fileno(), files.READABLE)]
        self.latest = Reply(RESULT, PICKLED_NONE)

    def receive(self) -> bytes | None:
        """The next request. It is empty if the caller has gone, and None if there is none yet."""
        while not self.mail_in.has_message():
            try:
                if (packet := self.sock.recv(SMALL_MESSAGE + 1, _NOW)) != LANE_WAKE:
                    return packet
            except BlockingIOError:
                return None
        return self.mail_in.read()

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

    def _open(self, name: str, key: bytes, size: int, file: Descriptor, *ends: Descriptor) -> Reply:
        def build(shared: memoryview) -> str:
            function = getattr(self._host.instance, name)(shared)
            if not callable(function):
                raise TypeError(f"{name}() must return the function that the lane is to call.")
            lane = _Lane(key, getattr(function, "__name__", name), function, ends)
            self._lanes[key] = lane
            self._loop.show_events_to(lane.poller)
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
            if lane.sock.fileno() in dict(lane.poller.epoll.poll(0)):
                self._queue.insert(ahead, ready)
            else:
                self._loop.watch(lane.sock.fileno(), on_ready)

    def _serve(self, lane: _Lane) -> None:
        """Serve `lane` for as long as it keeps us busy and nothing else waits."""
        queue, poller = self._queue, lane.poller
        may_wait = self._loop.close_mailbox()
        with suppress(OSError):
            while (request := lane.receive()) != b"":
                ahead = self._answer(lane, request) if request else 0
                if may_wait and not (queue or self._stop()):
                    poller.open_mailbox(lane.mail_in)
                    if may_wait := poller.wait_briefly() == lane.only_a_request:
                        continue
                if poller.close_mailbox():
                    self._watch(lane, ahead)
                    return
        lane.sock.close()
        poller.epoll.close()
        del self._lanes[lane.key]

    def _answer(self, lane: _Lane, request: bytes) -> int:
        """Gives the number of calls that were queued before the caller could make its next."""
        lane.mail_in.next += 1
        lane.call.args = (request[1:],)
        lane.latest = reply = self._host.run(lane.call)
        if reply.buffers:
            reply.buffers = [*map(memory.private_copy, reply.buffers)]
        is_simple = reply.kind == RESULT and not (reply.buffers or reply.blobs)
        packet = reply.body if is_simple and len(reply.body) <= SMALL_MESSAGE else LANE_COLLECT
        ahead = len(self._queue)
        if not lane.mail_out.post(packet):
            lane.sock.send(packet, _NO_SIGPIPE)
        return ahead
