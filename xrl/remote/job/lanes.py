"""The job's end of lanes. See client/lane.py."""

import os
import pickle
import select
import socket
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, cast

from xrl.remote.actor_host import ActorHost, Call
from xrl.remote.exceptions import ActorDiedError
from xrl.remote.protocol import call_messages as kinds
from xrl.remote.protocol.call_messages import (
    LANE_CALL,
    LANE_COLLECT,
    LANE_WAKE,
    PICKLED_NONE,
    RESULT,
    Reply,
)
from xrl.remote.serialize import error_report
from xrl.remote.system import files, memory
from xrl.remote.system.memory import Descriptor
from xrl.remote.transport import mailbox, unix_channel
from xrl.remote.transport.event_loop import EventLoop
from xrl.remote.transport.framing import SMALL_MESSAGE
from xrl.remote.transport.spin import Poller
from xrl.remote.transport.spin_policy import JOB_POLLS
from xrl.remote.transport.unix_channel import NO_SIGPIPE

_NOW, _LONGEST_REQUEST = int(socket.MSG_DONTWAIT), len(LANE_CALL) + SMALL_MESSAGE


class _Lane:
    def __init__(self, key: bytes, name: str, function: Any, ends: Sequence[Descriptor]) -> None:
        end, requests, replies = ends
        self.key, self.call = key, Call(None, kinds.CALL, target=name, function=function)
        self.sock = unix_channel.close_on_fork(socket.socket(fileno=os.dup(end.fd)))
        self.sock.setblocking(True)
        self.fd = self.sock.fileno()
        self.mail_in = mailbox.Receiver(requests, self.fd)
        self.mail_out = mailbox.Sender(replies, partial(self.sock.send, LANE_WAKE, NO_SIGPIPE))
        self.latest = Reply(RESULT, PICKLED_NONE)

    def receive(self) -> bytes | None:
        """The next request. It is empty if the caller has gone, and None if there is none yet."""
        while not self.mail_in.has_message():
            try:
                if (packet := self.sock.recv(_LONGEST_REQUEST, _NOW)) != LANE_WAKE:
                    return packet
            except BlockingIOError:
                return None
        return self.mail_in.read()

    def send(self, *reply: object) -> None:
        """A lane is queued as the caller of a LANE_READY call, whose reply nobody needs."""


class Lanes:
    """Owns a job's lanes. `Server` passes it their calls, which run in the same `ActorHost`."""

    def __init__(
        self,
        loop: EventLoop,
        host: ActorHost,
        queue: deque[Call],
        stop: Callable[[], object],
        has_tasks: bool,
    ) -> None:
        """With `has_tasks`, the main thread runs asyncio's loop, and cannot wait on a lane."""
        self._loop, self._host, self._queue, self._stop = loop, host, queue, stop
        self._has_tasks = has_tasks
        self._lanes: dict[bytes, _Lane] = {}
        #: By descriptor, the lanes that are neither queued nor being served. The loop's lock guards
        #: it, and the same descriptors in `_idle_poll`.
        self.idle: dict[int, _Lane] = {}
        self._idle_poll = select.poll()
        #: While there are lanes: it waits for the lane that is being served, and for the loop.
        self._poller: Poller | None = None

    def handle(self, call: Call) -> Reply:
        if call.kind == kinds.OPEN_LANE:
            return self._open(*pickle.loads(call.body), *call.blobs)
        if call.kind == kinds.LANE_READY:
            self._serve(call.caller, cast(Poller, self._poller))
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
            if self._poller is None:
                self._poller = Poller(JOB_POLLS)
                self._loop.show_events_to(self._poller)
            lane = _Lane(key, getattr(function, "__name__", name), function, ends)
            self._watch(lane, 0)
            self._lanes[key] = lane
            return str(lane.call.target)

        shared = memory.map_file(file.fd)[:size]
        return self._host.run(Call(None, kinds.CALL, target=name, args=[shared], function=build))

    def queue_ready(self, ahead: int = 0) -> None:
        """Queue the idle lanes that have a request, after `ahead` calls.

        `Server` calls this before it queues an ordinary call. That may have been read before the
        event of a request which was sent earlier.
        """
        for fd, _ in self._idle_poll.poll(0):
            self._idle_poll.unregister(fd)
            self._loop.unwatch(fd)
            self._queue.insert(ahead, Call(self.idle.pop(fd), kinds.LANE_READY))

    def _watch(self, lane: _Lane, ahead: int) -> None:
        """Make the lane idle. Only the first `ahead` queued calls can precede its next request."""
        with self._loop.lock:
            self._loop.watch(lane.fd, self.queue_ready)
            self._idle_poll.register(lane.fd, select.POLLIN)
            self.idle[lane.fd] = lane
            if len(self._queue) > ahead:
                self.queue_ready(ahead)

    def _serve(self, lane: _Lane, poller: Poller) -> None:
        """Serve `lane` for as long as it keeps us busy and nothing else waits."""
        queue, only_a_request = self._queue, [(lane.fd, files.READABLE)]
        may_wait, ahead = not self._has_tasks and self._loop.close_mailbox(), None
        poller.epoll.register(lane.fd, files.READABLE)
        with suppress(OSError):
            while (request := lane.receive()) != b"":
                earlier = self._answer(lane, request) if request else 0
                if may_wait and not (queue or self._stop()):
                    poller.open_mailbox(lane.mail_in)
                    if may_wait := poller.wait_briefly() == only_a_request:
                        continue
                if poller.close_mailbox():
                    ahead = earlier
                    break
        if lane.sock.fileno() < 0:  # this is the child of a fork that the function made
            return
        poller.epoll.unregister(lane.fd)
        if ahead is not None:
            self._watch(lane, ahead)
        else:
            self._end(lane, poller)

    def _end(self, lane: _Lane, poller: Poller) -> None:
        lane.mail_in.discard()
        lane.sock.close()
        del self._lanes[lane.key]
        if not self._lanes:
            self._poller = None
            poller.epoll.close()

    def _answer(self, lane: _Lane, request: bytes) -> int:
        """Gives the number of calls that were queued before the caller could make its next."""
        lane.mail_in.next += 1
        lane.call.args = (request[len(LANE_CALL) :],)
        lane.latest = reply = self._host.run(lane.call)
        if reply.buffers:
            reply.buffers = [*map(memory.private_copy, reply.buffers)]
        is_simple = reply.kind == RESULT and not (reply.buffers or reply.blobs)
        packet = reply.body if is_simple and len(reply.body) <= SMALL_MESSAGE else LANE_COLLECT
        ahead = len(self._queue)
        if not lane.mail_out.post(packet):
            lane.sock.send(packet, NO_SIGPIPE)
        return ahead
