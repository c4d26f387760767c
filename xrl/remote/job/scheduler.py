"""Decides which call starts next, in an actor whose calls overlap, stream or run in batches."""

import inspect
import threading
from collections import deque
from collections.abc import Callable, Hashable
from functools import cache, partial

from xrl.remote import actor_host
from xrl.remote.actor_host import ActorHost, Call, error_reply
from xrl.remote.batching import Limits, limits_of
from xrl.remote.job.quiescence import Quiescence
from xrl.remote.job.runner import Runner
from xrl.remote.job.work import Batch, Stream, Work
from xrl.remote.job_context import JobInfo
from xrl.remote.protocol import call_messages as kinds
from xrl.remote.protocol.call_messages import Reply
from xrl.remote.protocol.job_stats import QUEUED
from xrl.remote.protocol.master_messages import Scheduling
from xrl.remote.settings import LIVENESS
from xrl.remote.transport.channel import Channel
from xrl.remote.transport.framing import SMALL_MESSAGE

#: The kind of an entry in the queue that is no call. Its `function` is called at its turn.
TURN = -1
_WAITS_FOR_OTHERS = frozenset({kinds.BARRIER, kinds.SAVE, kinds.HAND_OVER})


class Scheduler:
    """Owns the open batches and streams. `Server` fills the queue and calls `run`.

    The main thread takes calls from the queue in order, while there is room for one to start.
    `run_alone` gets those that need the instance to themselves, and says whether to go on.
    """

    def __init__(
        self,
        job: JobInfo,
        how: Scheduling,
        host: ActorHost,
        queue: deque[Call],
        run_alone: Callable[[Call], bool],
        on_call_end: Callable[[], None],
    ) -> None:
        self._loop, self._host, self._queue = job.loop, host, queue
        self._run_alone, self._on_call_end = run_alone, on_call_end
        self._limit = how.max_concurrency or 1
        self._runner = Runner(job.loop, host, how, self._send, self._on_end)
        self._running = job.running = self._runner.running
        self._quiescence = Quiescence(job.loop, self._running)
        #: What has left the queue and starts next.
        self._ready: deque[Work | Call] = deque()
        self._batches: dict[Hashable, Batch] = {}
        self._streams: dict[tuple[Channel, int], Stream] = {}
        #: The call that is being decoded. A stream can be closed before it has been opened.
        self._newest: Call | None = None
        self._closed_early: Call | None = None
        #: Each BARRIER, with the work that was running when its turn came.
        self._barriers: list[tuple[Call, set[Work]]] = []
        #: The calls that have left the queue and not started, less the queue's `TURN`s.
        self.unstarted = 0
        self._must_quit: Callable[[], bool] = lambda: False
        self._is_stopping = self._is_probing = False
        self._liveness = job.setup.network.liveness if job.setup.network else LIVENESS
        self._describe = cache(self._describe_method)

    def construct(self, build: Callable[[], bool]) -> bool:
        tasks = self._runner.tasks
        return bool(tasks.call(build)) if tasks else build()

    def run(self, must_quit: Callable[[], bool]) -> None:
        """Returns when the job is to quit, or has handed its state over."""
        self._must_quit, runner = must_quit, self._runner
        if runner.tasks:
            runner.tasks.serve(self._has_work, self._dispatch)
        else:
            while self._loop.wait(self._has_work) and self._dispatch():
                pass
        if runner.exit:
            raise runner.exit
        self._is_stopping = True
        runner.stop()

    def _can_start(self) -> bool:
        has_room = len(self._running) < self._limit and not self._quiescence.is_holding
        return has_room and bool(self._ready or self._queue)

    def _has_work(self) -> object:
        return (
            self._can_start() or self._quiescence.is_due or self._runner.exit or self._must_quit()
        )

    def _dispatch(self) -> bool:
        while not (self._runner.exit or self._must_quit()):
            if self._quiescence.is_due:
                if not all([*map(self._run_alone, self._quiescence.take())]):
                    return False
            elif not self._can_start():
                return True
            elif self._ready:
                self._start(self._ready.popleft())
            else:
                self._take_from_queue()
        return False

    # From the queue to `_ready`.

    def _take_from_queue(self) -> None:
        with self._loop.lock:
            if not self._queue:  # it has been cancelled
                return
            self._newest = call = self._queue.popleft()
            self.unstarted += 1
        if call.kind == TURN and call.function:
            call.function()
        elif call.kind in _WAITS_FOR_OTHERS or call.kind >= kinds.OPEN_LANE:
            self._close_batches(lambda batch: True)
            self._ready.append(call)
        else:
            self._decode(call)
        self._newest = None

    def _decode(self, call: Call) -> None:
        if call.buffers or call.blobs or len(call.body) > SMALL_MESSAGE:
            # Its caller may then send more, which this call could be waiting for.
            self._send(call, Reply(kinds.STARTED))
        try:
            self._host.decode(call)
        except BaseException as error:
            self._count_started(1)
            self._send(call, error_reply(error))
            return
        is_method = call.kind in (kinds.CALL, kinds.STREAM)
        is_async, limits = self._describe(call.target) if is_method else (False, None)
        shape = limits and (call.target, len(call.args), frozenset(call.kwargs or ()))
        if self._batches:  # a caller's calls start in order
            joined = self._batches.get(shape)
            self._close_batches(lambda batch: batch is not joined and call.caller in batch.callers)
        if call.kind == kinds.STREAM:
            self._open_stream(call, is_async)
        elif limits:
            self._add_to_batch(call, shape, is_async, limits)
        else:
            self._ready.append(Work(self._host, call, is_async))

    def _describe_method(self, name: str) -> tuple[bool, Limits | None]:
        member = inspect.getattr_static(type(self._host.instance), name, None)
        function = getattr(member, "__func__", member)
        is_async = actor_host.is_async(function)
        return is_async and self._runner.tasks is not None, limits_of(member)

    def _add_to_batch(self, call: Call, shape: Hashable, is_async: bool, limits: Limits) -> None:
        def close() -> None:
            self._close_batches(lambda other: other is batch)

        if shape in self._batches:
            (batch := self._batches[shape]).add(call)
        else:
            batch = self._batches[shape] = Batch(self._host, call, is_async, limits)
            # Through the queue, so that the calls which arrived in time still join.
            with self._loop.lock:
                batch.cancel_timer = self._loop.later(
                    limits.wait_s, partial(self._queue_turn, close)
                )
        if len(batch.calls) >= limits.max_size:
            close()

    def _close_batches(self, chosen: Callable[[Batch], bool]) -> None:
        for shape in [shape for shape, batch in self._batches.items() if chosen(batch)]:
            self._ready.append(batch := self._batches.pop(shape))
            batch.cancel_timer()

    def _queue_turn(self, action: Callable[[], None], first: bool = False) -> None:
        turn = Call(None, TURN, function=action)
        self._queue.insert(0 if first else len(self._queue), turn)
        self.unstarted -= 1

    # Starting and ending.

    def _start(self, work: Work | Call) -> None:
        if type(work) is not Stream:
            self._count_started(1 if isinstance(work, Call) else len(work.calls))
        if isinstance(work, Work):
            self._runner.start(work)
        elif work.kind == kinds.BARRIER:
            with self._loop.lock:
                self._barriers.append((work, set(self._running)))
                self._pass_barriers()
        elif work.kind >= kinds.OPEN_LANE:
            self._run_alone(work)
        else:
            self._quiescence.request(work)

    def _count_started(self, count: int) -> None:
        with self._loop.lock:
            self.unstarted -= count
            actor_host.page[QUEUED] = len(self._queue) + self.unstarted

    def _send(self, call: Call, reply: Reply) -> None:
        # A task that is cancelled at the end has no outcome. Its caller hears why the actor ended.
        if not (self._is_stopping and reply.kind == kinds.ERROR):
            with self._loop.lock:
                call.caller.send(reply.kind, call.number, reply.body, reply.buffers, reply.blobs)

    def _on_end(self, work: Work) -> None:
        """In the thread that ran it, under the lock."""
        self._on_call_end()
        if isinstance(work, Stream):
            work.has_turn = False
            if work.is_over:
                del self._streams[work.calls[0].caller, work.calls[0].number]
            self._give_turn(work)
        if self._barriers:
            self._pass_barriers(ended=work)
        self._quiescence.on_end(work)
        if (self._has_work() or self._is_stopping) and not _is_main_thread():
            self._loop.soon(lambda: None)  # wakes the main thread

    def _pass_barriers(self, ended: Work | None = None) -> None:
        for call, earlier in self._barriers:
            earlier -= {ended}
            if not earlier:
                self._send(call, self._host.encode(call, None))
        self._barriers = [barrier for barrier in self._barriers if barrier[1]]

    # Streams. The event loop's handlers call the public methods.

    def _open_stream(self, call: Call, is_async: bool) -> None:
        stream = Stream(self._host, call, is_async)
        self._count_started(1)
        with self._loop.lock:
            self._streams[call.caller, call.number] = stream
            stream.is_closing = call.caller.closed or self._closed_early is call
            self._closed_early = None
            if not self._is_probing and not call.caller.local:
                self._probe_readers()
        self._ready.append(stream)

    def _give_turn(self, stream: Stream) -> None:
        if stream.wants_turn:
            stream.has_turn = True
            # Closing comes before the calls that its caller made next.
            self._queue_turn(partial(self._ready.append, stream), first=stream.is_closing)

    def on_consumed(self, caller: Channel, number: int, count: int) -> None:
        if stream := self._streams.get((caller, number)):
            stream.on_consumed(count)
            self._give_turn(stream)

    def close_streams(self, caller: Channel, number: int | None = None) -> None:
        """Close this stream, or all of a caller that has gone."""
        call = self._newest
        if call and call.kind == kinds.STREAM and (call.caller, call.number) == (caller, number):
            self._closed_early = call
        for (channel, own_number), stream in self._streams.items():
            if channel is caller and number in (None, own_number):
                stream.is_closing = True
                self._give_turn(stream)

    def _probe_readers(self) -> None:
        """Between hosts, a caller's end shows only when something is sent to it."""
        readers = {channel for channel, _ in self._streams if not channel.closed}
        for channel in readers:
            channel.probe()
        self._is_probing = bool(readers)
        if readers:
            self._loop.later(self._liveness / 5, self._probe_readers)


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
