"""Channels that go on over a new connection, for a client that has a `reconnect_grace`.

Each end keeps what it has sent until the other reports how many messages it has received. A new
connection begins with those two counts, and each end then sends what the other lacks. So every
message arrives once and in order, and the code on top notices only a pause. A large message goes on
from the last chunk that arrived, or one that takes longer than a connection lasts would never end.
"""

import abc
import os
import struct
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from typing import Any, Final

from xrl.remote.system.memory import Bytes, private_copy
from xrl.remote.system.shortage import Shortage
from xrl.remote.transport.channel import Channel, Refusal
from xrl.remote.transport.event_loop import Action, EventLoop
from xrl.remote.transport.framing import SMALL_MESSAGE, Decoder, chunks

_CHUNK: Final = 6  # the next chunk of a message that began on an earlier connection
# The number of the next two is the count of messages that the sender has received.
_RESUME: Final = 7  # from the caller, first on each connection
_RECEIVED: Final = 8  # the answer to that, and a report from time to time
_END: Final = 9  # the sender has closed the channel, so the break that follows is final

# The channel's id, the number of this attempt, whether it has ever been open, the grace, and how
# many chunks have arrived of the next message.
_RESUME_BODY = struct.Struct("<16sQ?dQ")
# How many chunks have arrived of the next message.
_RECEIVED_BODY = struct.Struct("<Q")
#: Small messages are reported in batches of this many, and others at once.
_REPORT_EVERY = 64
#: Seconds for which a closed channel's connection stays, so that `_END` can leave.
_LINGER = 1.0
#: A caller checks on a broken channel this many times in a liveness timeout, and gives it up
#: after this many checks during which the rest of the cluster was within reach.
_CHECKS, _PATIENCE = 20, 8
#: More checks after an outage, when every channel's backlog competes with the handshakes.
_AFTER_OUTAGE = 3 * _CHECKS


class GivenUp(str):
    """The reason for a break that began a while ago, so the master has had time to explain it."""


class _Resumable(Channel):
    """What both ends share. `opened` is False while there is no connection."""

    opened = False

    def __init__(self, loop: EventLoop) -> None:
        super().__init__()
        self._loop = loop
        self._inner: Channel | None = None
        self._unconfirmed: deque[tuple[Any, ...]] = deque()
        self._confirmed = self._received = self._reported = 0
        #: The start of a message whose connection broke.
        self._unfinished: Decoder | None = None
        self._cancel_timer: Action = lambda: None

    def _use(self, inner: Channel) -> None:
        self._close_inner()
        self._inner = inner
        inner.on_message, inner.on_break = self._on_inner_message, self._on_inner_break

    def _close_inner(self) -> None:
        if self._inner is not None:
            self._unfinished = self._unfinished or self._inner.unfinished()
            self._inner.close()

    @property
    def _chunks_received(self) -> int:
        return self._unfinished.chunk_count if self._unfinished else 0

    def send(
        self,
        kind: int,
        number: int = 0,
        body: Bytes = b"",
        buffers: Sequence[Bytes] = (),
        blobs: Sequence[Any] = (),
    ) -> None:
        if self._inner is not None:
            if self.opened:
                self._inner.send(kind, number, body, buffers, blobs)
            else:
                self._inner.redial_if_stalled()
        try:  # after sending, so that the copy is made while the message travels
            copies = [*map(private_copy, buffers)] if buffers else ()
        except (OSError, MemoryError) as error:
            self.fail(self._reason("a message could not be kept", error))
        if not self.closed:
            self._unconfirmed.append((kind, number, body, copies, blobs))

    def send_idempotent(self, kind: int, number: int = 0, body: bytes = b"") -> None:
        if self.opened:
            self.send(kind, number, body)
        elif not self.closed:
            self._unconfirmed.append((kind, number, body, (), ()))

    def _on_inner_message(
        self, kind: int, number: int, body: Bytes, buffers: Sequence[Bytes], blobs: Any
    ) -> None:
        if kind > _END:
            self._received += 1
            is_large = buffers or blobs or len(body) > SMALL_MESSAGE
            if is_large or self._received - self._reported >= _REPORT_EVERY:
                self._report()
            self.on_message(kind, number, body, buffers, blobs)
        elif kind == _RECEIVED:
            self._confirm(number, *_RECEIVED_BODY.unpack(body))
        elif kind == _CHUNK and self._unfinished:
            if message := self._unfinished.add([b"", body]):
                self._unfinished = None
                self._on_inner_message(*message)
        else:
            self._on_inner_break(Refusal("the connection was closed"))

    def _report(self) -> None:
        self._reported = self._received
        if self._inner is not None:
            self._inner.send(_RECEIVED, self._received, _RECEIVED_BODY.pack(self._chunks_received))

    def _confirm(self, count: int, chunk_count: int) -> None:
        """The other end has this many messages, and chunks of the next. Resume, if paused."""
        while self._confirmed < count:
            self._unconfirmed.popleft()
            self._confirmed += 1
        if not self.opened and self._inner is not None:
            self._cancel_timer()
            self.opened, self.relayed = True, self._inner.relayed
            messages = iter(self._unconfirmed)
            if chunk_count:
                _, _, body, buffers, _ = next(messages)
                for chunk in islice(chunks([body, *buffers]), chunk_count, None):
                    self._inner.send(_CHUNK, 0, chunk)
            for message in messages:
                self._inner.send(*message)
            self.on_open()

    def _on_inner_break(self, reason: str) -> None:
        self._close_inner()
        was_open, self.opened, self._inner = self.opened, False, None
        if isinstance(reason, (Shortage, Refusal)):  # a new connection would not help
            self.fail(reason)
        else:
            self._on_lost(reason, was_open)

    @abc.abstractmethod
    def _on_lost(self, reason: str, was_open: bool) -> None: ...

    def drain(self) -> None:
        if self._inner is not None:
            self._inner.drain()

    def probe(self) -> None:
        if self._inner is not None:
            self._inner.probe()

    def _release(self) -> None:
        self._cancel_timer()
        self._unconfirmed.clear()
        self._unfinished = None
        inner, self._inner, self.opened = self._inner, None, False
        if inner is not None and inner.opened:
            inner.on_message, inner.on_break = lambda *_: None, lambda _: None
            inner.send(_END)
            self._loop.later(_LINGER, inner.close)
        elif inner is not None:
            inner.close()


class ResumingChannel(_Resumable):
    """The caller's end. It dials again for as long as `may_wait()`, and for a short time after.

    `has_run_out()` tells whether the wait ended with the grace, and not with the outage.
    """

    def __init__(
        self,
        loop: EventLoop,
        first: Channel,
        dial: Callable[[], Channel],
        may_wait: Callable[[], bool],
        has_run_out: Callable[[], bool],
        liveness: float,
        grace: float,
    ) -> None:
        super().__init__(loop)
        self._dial, self._may_wait, self._grace = dial, may_wait, grace
        self._has_run_out, self._interval = has_run_out, liveness / _CHECKS
        self._id, self._attempts, self._has_opened = os.urandom(16), 0, False
        #: The checks since dialling began, or since the cluster came back within reach.
        self._checks, self._last_break = 0, ""
        self._connect(first)
        self._check_later(False)

    def _connect(self, inner: Channel) -> None:
        self._use(inner)
        self._attempts += 1
        body = _RESUME_BODY.pack(
            self._id, self._attempts, self._has_opened, self._grace, self._chunks_received
        )
        inner.send_idempotent(_RESUME, self._received, body)

    def _confirm(self, count: int, chunk_count: int) -> None:
        self._has_opened, self._last_break = True, ""
        super()._confirm(count, chunk_count)

    def _on_lost(self, reason: str, was_open: bool) -> None:
        is_first, self._last_break = not self._last_break, reason
        if was_open:
            self._checks = 0
            self._check_later(False)
        if is_first:
            self.on_pause()

    def _check_later(self, is_waiting: bool) -> None:
        self._cancel_timer = self._loop.later(self._interval, partial(self._check, is_waiting))

    def _check(self, was_waiting: bool) -> None:
        """Counted in checks, not seconds, so that a pause of this process does not count."""
        is_waiting, inner = self._may_wait(), self._inner
        is_connected = inner is not None and inner.opened  # and the other end is busy
        if is_waiting:
            self._checks = -_AFTER_OUTAGE
        elif was_waiting and self._has_run_out():
            self._checks = 0
        elif not is_connected:
            self._checks += 1
        # A first attempt runs to its end, and so none is begun late.
        if self._checks >= _PATIENCE and (self._has_opened or inner is None):
            self.fail(GivenUp(self._last_break) if self._has_opened else self._last_break)
            return
        self._check_later(is_waiting)
        is_late = self._checks > _PATIENCE // 2 and not self._has_opened
        # An attempt that began before the network came back may have stalled.
        if (inner is None and not is_late) or (was_waiting and not is_waiting and not is_connected):
            try:
                self._connect(self._dial())
            except OSError as error:
                self._on_inner_break(str(error))


class _AwaitingChannel(_Resumable):
    """The listener's end. After a break, it waits for the caller's grace."""

    def __init__(self, loop: EventLoop, forget: Action) -> None:
        super().__init__(loop)
        self._forget, self._grace, self._attempt = forget, 0.0, 0

    def resume(
        self, inner: Channel, received: int, chunk_count: int, attempt: int, grace: float
    ) -> None:
        if attempt <= self._attempt:  # the caller gave this connection up, and it came late
            inner.close()
            return
        self._use(inner)
        self.opened, self._attempt, self._grace = False, attempt, grace
        self._report()
        self._confirm(received, chunk_count)

    def _on_lost(self, reason: str, was_open: bool) -> None:
        self._cancel_timer = self._loop.later(self._grace, partial(self.fail, reason))

    def _release(self) -> None:
        self._forget()
        super()._release()


class Resumptions:
    """Owns a listener's resumable channels, and gives each new connection to its own."""

    def __init__(self, loop: EventLoop, accept: Callable[[Channel], None]) -> None:
        self._loop, self._accept = loop, accept
        self._channels: dict[bytes, _AwaitingChannel] = {}

    def accept(self, inner: Channel) -> None:
        inner.on_message = partial(self._on_resume, inner)

    def _on_resume(self, inner: Channel, kind: int, received: int, body: Bytes, *_: Any) -> None:
        key, attempt, has_opened, grace, chunk_count = _RESUME_BODY.unpack(body)
        if channel := self._channels.get(key):
            channel.resume(inner, received, chunk_count, attempt, grace)
        elif has_opened:  # its unconfirmed calls may have run, so they must not be sent again
            inner.send(_END)
            inner.close()
        else:
            forget = partial(self._channels.pop, key)
            self._channels[key] = channel = _AwaitingChannel(self._loop, forget)
            channel.resume(inner, received, chunk_count, attempt, grace)
            self._accept(channel)
