"""The calls that one process has open to one actor: sent in order, once each, and all settled."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, NamedTuple, Protocol

from xrl.remote.client import self_calls
from xrl.remote.client.failure import Failure
from xrl.remote.client.future import Future
from xrl.remote.client.output import SerialExecutor
from xrl.remote.client.request import awaited, with_results
from xrl.remote.client.stream import StreamCall
from xrl.remote.exceptions import RemoteError, ResourceError
from xrl.remote.protocol import call_messages as kinds
from xrl.remote.protocol.call_messages import (
    CALL_OVERHEAD,
    READ_AHEAD_BYTES,
    READ_AHEAD_ITEMS,
    Request,
)
from xrl.remote.serialize.blobs import Storage
from xrl.remote.settings import format_size
from xrl.remote.system import memory
from xrl.remote.system.interrupts import call_locked, has_handlers, hold, release
from xrl.remote.system.memory import Bytes, Descriptor
from xrl.remote.transport.channel import Channel
from xrl.remote.transport.event_loop import EventLoop

#: Bytes of unanswered calls that a job may be made to hold. A reply frees its call's bytes.
WINDOW = 128 << 20
#: What a blob counts for in the window. It costs the job a descriptor rather than bytes.
_BLOB_COST = 2 << 20
#: Bytes of calls waiting in the caller at which it is warned, and how often they are counted.
_LONG_BACKLOG, _COUNT_EVERY = 256 << 20, 32 << 20


def window_for(max_memory: float | None) -> int:
    """Smaller under `max_memory`, so that calls wait in their callers. One is always sent."""
    return WINDOW if max_memory is None else int(min(max_memory * 2**20 / 64 + 1, WINDOW))


def _size(request: Request) -> int:
    return kinds.size(request.body, request.buffers) + CALL_OVERHEAD


class Unsent(NamedTuple):
    future: Future[Any]
    kind: int
    request: Request


class Connector(Protocol):
    """What `Calls` needs of its `Link`, which opens and closes the channel."""

    host_name: str

    @property
    def label(self) -> str: ...
    def connect(self) -> None: ...
    def worker_has(self, blobs: Sequence[Descriptor]) -> bool: ...
    def adopt(self, blobs: Sequence[Any]) -> list[Storage]: ...
    def on_notice(self, kind: int, number: int, body: Bytes, buffers: Sequence[Bytes]) -> None: ...
    def warn(self, message: str) -> None: ...


class Calls:
    """Owns the futures of one process's calls to one actor.

    A handle calls `submit` or `call`, the channel calls `on_message`, and the `Link` sets
    `channel`. A call is in `unsent` until there is a channel, room, and a result for each future
    among its arguments. It is then in `sent` until its reply, or in `awaiting_cause` if the channel
    breaks first. The event loop's lock guards it all.
    """

    def __init__(
        self, link: Connector, loop: EventLoop, callbacks: SerialExecutor, is_self: bool
    ) -> None:
        self._link, self._loop, self._callbacks = link, loop, callbacks
        #: Whether this process is the actor itself; whether it is a fork of the one that made this.
        self.is_self, self.is_inherited = is_self, False
        self.refusal: Failure | None = None  # once set, what every new call fails with
        self.channel: Channel | None = None
        self.unsent: deque[Unsent] = deque()
        self.sent: dict[int, Future[Any]] = {}
        self.awaiting_cause: list[Future[Any]] = []
        #: The most bytes in flight. 0 holds new calls back for the actor's next incarnation.
        self.window = WINDOW
        #: The calls that were already waiting when the channel paused, and so share its fate.
        self.before_pause: set[Future[Any]] = set()
        self._in_flight = self._last_number = self._uncounted = 0
        #: Numbers of the calls that the job has been asked to cancel, until it answers.
        self._cancelling: set[int] = set()
        #: Streams that nobody reads any more, until the job has been told.
        self._dropped: deque[StreamCall] = deque()

    @property
    def label(self) -> str:
        return self._link.label

    @property
    def lock(self) -> "threading.RLock":
        return self._loop.lock

    # Sending.

    def call(self, kind: int, name: str, request: Request, handle: object) -> Any:
        """Submit, and wait for the result."""
        if self.is_self:
            with self_calls.waiting(self.label, lambda: False, blocks=True):
                pass  # it raises now, so that a call which cannot be waited for is not made
            return self.submit(kind, name, request, handle).get()
        future = self.submit(kind, name, request, handle)
        if future._after is None:
            self._loop.wait(future._is_done)
        return future.get()

    def submit(self, kind: int, name: str, request: Request, handle: object) -> Future[Any]:
        extras = request.blobs or request.held
        keep = (handle, request.blobs, request.held) if extras else handle
        future: Future[Any] = (StreamCall if kind == kinds.STREAM else Future)(self, name, keep)
        # A handler of the program's own could block, and so must not run under the lock.
        needs_hold = extras or request.buffers or has_handlers()
        if needs_hold or not call_locked(
            self._loop.lock, self._send_at_once, future, kind, request
        ):
            held = hold()  # signals, or Ctrl-C could leave a message half sent
            try:
                with self._loop.lock:
                    if self._dropped:
                        self._close_dropped()
                    channel = self.channel
                    if self.refusal is not None:
                        future._fail(self.refusal)
                    elif channel and not (self.unsent or extras) and self._in_flight < self.window:
                        self.send(channel, future, kind, request)
                    else:
                        self._queue(future, kind, request)
            finally:
                release(held)
        if len(self.sent) & 63 == 63:  # in a long run of submissions, keep the replies moving
            self._loop.wait(lambda: False, 0)
        return future

    def _send_at_once(self, future: Future[Any], kind: int, request: Request) -> bool:
        """Spare a small call the system calls of a hold, if it can leave now and in one step.

        Ctrl-C can land just before or after that step. Either way nobody gets the future, so it is
        forgotten.
        """
        channel, has_room = self.channel, self._in_flight < self.window
        if channel is None or self.unsent or self._dropped or self.refusal or not has_room:
            return False
        cost = len(request.body) + CALL_OVERHEAD
        self._last_number = number = self._last_number + 1
        self._in_flight += cost
        self.sent[number] = future
        try:
            if channel.send_atomically(kind, number, request.body):
                future._number, future._cost = number, cost
                number = cost = 0  # so that nothing is taken back
        finally:  # with no `if`, at which Python 3.10 would let Ctrl-C land
            self._in_flight -= cost
            self.sent.pop(number, None)
        return not number

    def send(self, channel: Channel, future: Future[Any], kind: int, request: Request) -> None:
        body, buffers, blobs = request.body, request.buffers, request.blobs
        future._number = self._last_number = number = self._last_number + 1
        future._cost = cost = len(body) + CALL_OVERHEAD
        if buffers or blobs:
            future._cost = cost = _size(request) + len(blobs) * _BLOB_COST
        self._in_flight += cost
        self.sent[number] = future
        channel.send(kind, number, body, buffers, blobs)

    def _queue(self, future: Future[Any], kind: int, request: Request) -> None:
        self._uncounted += _size(request)
        if kind == kinds.CALL and self._uncounted >= _COUNT_EVERY:
            self._check_backlog()
        future._after = self.unsent[-1].future._after if self.unsent else None
        for argument in awaited(request):
            future._after = argument._own_call() or future._after
            # Through `soon`, or a failure would recurse down a long chain of calls.
            argument._source.call_back(argument, lambda _: self._loop.soon(self.flush), True)
        self.unsent.append(Unsent(future, kind, request))
        self.flush()
        if self.unsent and request.buffers:  # the caller's arrays may change before it is sent
            request.buffers = [*map(memory.private_copy, request.buffers)]
        self._link.connect()

    def _check_backlog(self) -> None:
        if (size := sum(_size(call.request) for call in self.unsent)) >= _LONG_BACKLOG:
            from xrl.remote.system.resources import Memory

            hint = "Wait for earlier results, as with xrl.wait, before you submit more."
            if size > (host := Memory()).total - host.used():
                raise ResourceError(
                    f"{format_size(size)} of calls to {self.label} wait in this process, which is "
                    f"more memory than is left. {hint}"
                )
            self._link.warn(f"Calls to {self.label} are piling up in this process's memory. {hint}")
        self._uncounted = 0

    def flush(self) -> None:
        while self.unsent and (channel := self.channel) and self._in_flight < self.window:
            if self.unsent[0].request.held and not self._fill_in_results():
                return
            blobs = self.unsent[0].request.blobs
            if blobs and not channel.local and not self._link.worker_has(blobs):
                return
            self.send(channel, *self.unsent.popleft())

    def _fill_in_results(self) -> bool:
        """Whether the first unsent call has its futures' results. If not, `flush` runs again."""
        future, kind, request = self.unsent[0]
        outcome = with_results(request)
        if isinstance(outcome, Failure):
            self.unsent.popleft()
            future._fail(outcome)
            self._loop.soon(self.flush)
        elif outcome is not None and outcome is not request:
            future._keep = future._keep, outcome.blobs, outcome.held
            self.unsent[0] = Unsent(future, kind, outcome)
        return isinstance(outcome, Request)

    def are_finished(self) -> bool:
        """Whether no call is open, apart from streams."""
        return not self.unsent and all(type(f) is StreamCall for f in self.sent.copy().values())

    # Settling.

    def on_message(
        self, kind: int, number: int, body: Bytes, buffers: Sequence[Bytes], blobs: Any
    ) -> None:
        if self._cancelling and kind != kinds.STATE:
            self._cancelling.discard(number)
        stored = self._link.adopt(blobs) if blobs else ()
        if kind >= kinds.STARTED:  # these settle no call
            if kind in (kinds.SHADOWED, kinds.STATE):
                self._link.on_notice(kind, number, body, buffers)
            elif started := self.sent.get(number):
                if kind == kinds.ITEM and isinstance(started, StreamCall):
                    started.add(body, buffers, stored)
                self._in_flight, started._cost = self._in_flight - started._cost, 0
                self.flush()
            return
        if (future := self.sent.get(number)) is None:  # Ctrl-C landed as its call was sent
            return
        future._settle(kind, body, buffers, self._link.host_name, stored)
        if self.sent.pop(number, None) is not None:  # a listener may have closed the channel
            self._in_flight -= future._cost
        if self.unsent:
            self.flush()

    def close_channel(self) -> None:
        """Close the channel. Open calls then await the cause, unless they are being held back."""
        if self.channel is not None:
            self.channel.close()
        self.awaiting_cause += self.sent.values()
        while self.unsent and (self.window or self.unsent[0].future in self.before_pause):
            self.awaiting_cause.append(self.unsent.popleft().future)
        self.channel, self._in_flight = None, 0
        self.sent.clear()
        self._cancelling.clear()
        self.before_pause.clear()

    def settle_lost_reply(self, future: Future[Any]) -> None:
        """This call is known to have returned None, although the actor died before replying."""
        self.sent.pop(future._number, None)
        if future in self.awaiting_cause:
            self.awaiting_cause.remove(future)
        future._settle(kinds.RESULT, kinds.PICKLED_NONE)

    def fail_awaiting(self, explain: Callable[[str | None], Failure]) -> None:
        """Fail the calls that await a cause. `explain` gets the interrupted call's name."""
        futures, self.awaiting_cause = self.awaiting_cause, []
        if futures:
            # Only a call that was sent has a number, and so may have run. The oldest comes first.
            failure = explain(next((f._name for f in futures if f._number), None))
            for future in futures:
                future._fail(failure)

    # What a future asks for.

    def wait(self, ready: Callable[[], object], timeout: float | None) -> bool:
        if self.is_self and timeout != 0:
            with self_calls.waiting(self.label, ready, blocks=True):
                return self._loop.wait(ready, timeout)
        if self._loop.wait(ready, timeout):
            return True
        if self.is_inherited:
            raise RemoteError(
                "This future belongs to the parent process. Make the call again here."
            )
        return False

    def awaiting(self, ready: Callable[[], object]) -> AbstractContextManager[None]:
        return self_calls.waiting(self.label, ready, False) if self.is_self else nullcontext()

    def cancel(self, future: Future[Any]) -> None:
        with self._loop.changing():
            self._withdraw(future)
        # The job answers even in mid-call, unless that call holds the GIL.
        self._loop.wait(lambda: future._number not in self._cancelling, 1.0)

    def _withdraw(self, future: Future[Any]) -> None:
        index = next((i for i, call in enumerate(self.unsent) if call.future is future), None)
        if index is not None:
            del self.unsent[index]
            self.flush()
            future._settle(kinds.CANCELLED)
        elif self.channel is not None and self.sent.get(future._number) is future:
            self._cancelling.add(future._number)
            self.channel.send(kinds.CANCEL, future._number)

    def call_back(
        self, future: Future[Any], callback: Callable[[Any], object], at_once: bool = False
    ) -> None:
        """Call `callback` on the callbacks' thread, or for `await`, `at_once` in the handler."""

        def on_done(future: Future[Any]) -> None:
            self._loop.pending_callbacks -= 1
            if at_once:
                callback(future)
            else:
                self._callbacks.post(partial(callback, future))

        with self._loop.changing():
            self._loop.expect_callback()
            future._listen(on_done)

    # What a stream asks for.

    def request_items(self, call: StreamCall) -> None:
        # At half the read-ahead, so that the generator need not pause for a reader that keeps up.
        if len(call.read) >= READ_AHEAD_ITEMS // 2 or sum(call.read) >= READ_AHEAD_BYTES // 2:
            with self._loop.changing():
                count = len(call.read)
                del call.read[:count]
                if self.channel is not None and not call._done and not self.is_inherited:
                    self.channel.send(kinds.CONSUMED, call._number, b"%d" % count)

    def drop_stream(self, call: StreamCall) -> None:
        self._dropped.append(call)
        self._loop.soon(self._close_dropped)

    def _close_dropped(self) -> None:
        while self._dropped:
            self._withdraw(self._dropped.popleft())
