"""One call, repeated in lock step, with as little as possible between the caller and the actor.

An ordinary call passes through futures, flow control and an event loop that threads share. A lane
has its own socket and one call at a time, so it needs none of them. Whatever is unusual (an error,
a large result, a death, Ctrl-C) is left to an ordinary call that collects the outcome.
"""

import numbers
import os
import pickle
import socket
import struct
import weakref
from contextlib import suppress
from functools import partial
from typing import Any

from xrl._checks import NONE, check
from xrl.remote.client.failure import RESTARTING, explain_death
from xrl.remote.client.future import Future
from xrl.remote.client.handle import Method
from xrl.remote.client.link import Link
from xrl.remote.protocol.call_messages import (
    BARRIER,
    LANE_CALL,
    LANE_RESULT,
    LANE_WAKE,
    OPEN_LANE,
    PICKLED_NONE,
    Request,
)
from xrl.remote.system import files, memory
from xrl.remote.transport import mailbox, unix_channel
from xrl.remote.transport.framing import SMALL_MESSAGE
from xrl.remote.transport.spin import Poller
from xrl.remote.transport.spin_policy import JOB_POLLS
from xrl.remote.transport.unix_channel import NO_SIGPIPE

#: How often a waiting caller checks that the link still has its channel. A death closes the socket
#: and is seen at once, so this is only for an actor that is stopped or whose worker is lost.
_RECEIVE_TIMEOUT = struct.pack("ll", 0, 250_000)


def _wake(sock: socket.socket) -> None:
    with suppress(OSError):  # the actor has gone, which `get` finds out
        sock.send(LANE_WAKE, NO_SIGPIPE)


class Lane:
    """A socket and shared memory for one function of one actor. For one thread at a time."""

    def __init__(self, method: Method, link: Link, size: int, beside: "Lane | None") -> None:
        self._handle, self._name = method._handle, method._name
        self._link, self._key = link, os.urandom(8)
        if beside is None:
            file = memory.create("xrl-lane", max(size, 1))
            shared = memory.map_file(file.fd)[:size]
        else:
            file, shared = beside._file, beside.memory
        self._file: memory.Descriptor = file
        #: Shared with the actor, which may use it only between `start` and `get`.
        self.memory: memoryview = shared
        self._sock, theirs = unix_channel.socket_pair()
        unix_channel.close_on_fork(self._sock).setblocking(True)
        self._sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, _RECEIVE_TIMEOUT)
        weakref.finalize(self, self._sock.close)
        # A list holds the result, a future is the ordinary call that fetches it, and a bool says
        # whether the reply is still to be read. Plain types, since a step's whole cost is a few µs.
        self._outcome: list[Any] | Future[Any] | bool = [None]
        out, back = mailbox.create(len(LANE_CALL) + SMALL_MESSAGE), mailbox.create(SMALL_MESSAGE)
        self._wake = partial(_wake, self._sock)
        self._mail_out = mailbox.Sender(out, self._wake)
        self._mail_in = mailbox.Receiver(back, self._sock.fileno())
        opening = pickle.dumps((self._name, self._key, size))
        request = Request(opening, (), (file, theirs, out, back))
        self._name = link.calls.submit(OPEN_LANE, self._name, request, self._handle).get()
        self._poller: Poller | None = None
        self._channel, self._incarnation = link.calls.channel, link.view.incarnation

    def start(self, data: bytes = b"") -> None:
        """Start the function on `data`, of at most 32 KB, after this process's earlier calls."""
        if type(self._outcome) is bool:
            raise RuntimeError("A lane carries one call at a time. Call get() before start().")
        if type(data) is not bytes:
            data = memoryview(data).tobytes()
        if len(data) > SMALL_MESSAGE:
            raise ValueError(f"A lane takes {SMALL_MESSAGE} bytes at most. Put more in its memory.")
        calls = self._link.calls
        if calls.sent or calls.unsent:
            calls.wait(calls.are_finished, None)
        if calls.refusal or not calls.window or calls.channel is not self._channel:
            self._outcome = self._collect(b"")
            return
        if type(self._outcome) is not list:
            with suppress(OSError):  # discard the reply that an interrupted `get` left, if any
                while self._sock.recv(SMALL_MESSAGE, socket.MSG_DONTWAIT):
                    pass
        self._mail_in.next = self._mail_out.sent + 1
        self._mail_in.open()
        try:
            self._outcome = True
            if not self._mail_out.post(request := LANE_CALL + data):
                self._sock.send(request, NO_SIGPIPE)
        except BaseException as error:
            if isinstance(error, OSError) and error.errno is not None:
                self._outcome = self._collect(b"")
                return
            # A signal handler raised it, at any point of the sending. No reply may be waited for.
            self._outcome = False
            self._wake()
            raise

    def get(self) -> Any:
        """Wait for the latest `start`, and give its result or raise its error."""
        if self._outcome is True:
            self._outcome = False  # stays so if Ctrl-C lands, perhaps after the reply was read
            if (reply := self._receive()) == PICKLED_NONE:
                self._outcome = [None]
            elif len(reply) > 1:
                try:  # noqa: SIM105  # `suppress` is three calls, on the path of every reply
                    self._outcome = [pickle.loads(reply)]
                except Exception:  # collecting it raises the proper error
                    pass
        outcome = self._outcome
        if type(outcome) is list:
            return outcome[0]
        if not isinstance(outcome, Future):
            outcome = self._outcome = self._collect(self._key)
        return outcome.get()

    def _poll_first(self) -> None:
        """Have `get` poll before it sleeps, for a caller that has a core to itself."""
        self._poller = Poller(JOB_POLLS)
        self._poller.epoll.register(self._sock, files.READABLE)

    def _receive(self) -> bytes:
        mail, poller = self._mail_in, self._poller
        if poller is not None and not mail.has_message():
            poller.open_mailbox(mail)
            poller.poll_briefly()
        if mail.has_message() or not mail.close():
            return mail.read()
        while self._link.calls.channel is self._channel:
            try:
                if (packet := self._sock.recv(SMALL_MESSAGE)) != LANE_WAKE:
                    return packet
                if mail.has_message():
                    return mail.read()
            except BlockingIOError:
                continue
            except OSError as error:
                if error.errno is None:  # a signal handler's TimeoutError
                    raise
                break
        return b""

    def _collect(self, key: bytes) -> Future[Any]:
        link = self._link
        if key and link.view.incarnation > self._incarnation and link.view.death:
            lost: Future[Any] = Future(link.calls, self._name, None)
            lost._fail(explain_death(link.label, link.view.death, self._name, cure=RESTARTING))
            return lost
        return link.calls.submit(LANE_RESULT, self._name, Request(key), self._handle)


def lane(method: Any, size: int = 0, *, beside: Lane | None = None) -> Lane | None:
    """A quicker way to make one call over and over. None unless the actor is on this host.

    Args:
        method: Of an actor. It runs once, with the shared memory as its argument, and returns the
            function that each `start(data)` calls.
        size: The bytes of memory that the caller and the actor share.
        beside: A lane of the same size whose memory this one uses, so that actors can share it.
    """
    if not isinstance(method, Method):
        raise TypeError(f"xrl.lane takes a method of an actor, not {method!r}.")
    check("size", size, numbers.Integral, lambda n: 0 <= n <= 1 << 36, "a number of bytes")
    check("beside", beside, (Lane, NONE), None, "a lane or None")
    if beside is not None and len(beside.memory) != size:
        raise ValueError(f"size is {size}, but the lane beside it has {len(beside.memory)} bytes.")
    link = method._handle._xrl_link
    if not isinstance(link, Link) or link.calls.is_inherited or link.calls.is_self:
        return None
    if link.calls.channel is None:  # only a channel shows whether the actor is on this host
        link.calls.call(BARRIER, "lane", Request(), None)
    channel = link.calls.channel
    return Lane(method, link, int(size), beside) if channel and channel.local else None
