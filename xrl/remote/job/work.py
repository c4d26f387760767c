"""What a `Scheduler` runs: one call, a batch of calls, or one step of a stream."""

from collections import deque
from collections.abc import Callable
from typing import Any

from xrl.remote.actor_host import END, ActorHost, Call, Iteration, error_reply
from xrl.remote.batching import Columns, Limits
from xrl.remote.protocol import call_messages as kinds
from xrl.remote.protocol.call_messages import READ_AHEAD_BYTES, READ_AHEAD_ITEMS, Reply

Replies = list[tuple[Call, Reply]]


class Work:
    """One call. A thread or a task calls `invoke`, and then `finish` or `fail`."""

    def __init__(self, host: ActorHost, call: Call, is_async: bool) -> None:
        self._host, self.is_async = host, is_async
        self.calls, self.name = [call], call.name
        self.started_at = 0.0
        #: What it last gave to `xrl.progress`, and by when it must do so again.
        self.progress: int | None = None
        self.deadline = self.timeout = 0.0

    def invoke(self) -> Any:
        """Gives a value, or a coroutine for one."""
        return self._host.invoke(self.calls[0])

    def finish(self, value: Any) -> Replies:
        return [(self.calls[0], self._host.encode(self.calls[0], value))]

    def fail(self, error: BaseException) -> Replies:
        reply = error_reply(error, self.progress)
        return [(call, reply) for call in self.calls]


class Batch(Work):
    """Calls of one batched method that pass the same parameters."""

    def __init__(self, host: ActorHost, call: Call, is_async: bool, limits: Limits) -> None:
        super().__init__(host, call, is_async)
        self.limits, self.callers = limits, {call.caller}
        self.cancel_timer: Callable[[], object] = lambda: None

    def add(self, call: Call) -> None:
        self.calls.append(call)
        self.callers.add(call.caller)

    def invoke(self) -> Any:
        calls = self.calls
        args = [*map(list, zip(*(call.args for call in calls), strict=True))]
        named = [call.kwargs for call in calls if call.kwargs]
        kwargs = {name: [row[name] for row in named] for name in calls[0].kwargs or ()}
        batch = Columns(len(calls), args, kwargs)
        return self._host.invoke(Call(None, kinds.CALL, target=self.name, args=[batch]))

    def finish(self, value: Any) -> Replies:
        if type(value) is not list or len(value) != len(self.calls):
            raise TypeError(
                f"A decorator changed the results of {self.name}. Put it below @xrl.batched."
            )
        return [*map(self._reply, self.calls, value)]

    def _reply(self, call: Call, result: Any) -> tuple[Call, Reply]:
        try:
            return call, self._host.encode(call, result)
        except Exception as error:
            return call, error_reply(error)


class Stream(Work):
    """A generator. Each turn makes one item, so other calls run in between."""

    def __init__(self, host: ActorHost, call: Call, is_async: bool) -> None:
        super().__init__(
            host, Call(call.caller, call.kind, call.number, target=call.target), is_async
        )
        self._iteration = Iteration(host, call)
        #: The sizes of the items that the caller has not consumed.
        self._unread: deque[int] = deque()
        #: Whether it is queued or running; whether it is to be closed; whether it has ended.
        self.has_turn, self.is_closing, self.is_over = True, False, False
        self._is_last_turn = False
        #: What the caller gets once the generator has been closed.
        self._outcome = Reply(kinds.RESULT)

    @property
    def wants_turn(self) -> bool:
        if self.has_turn or self.is_over:
            return False
        has_room = len(self._unread) < READ_AHEAD_ITEMS and sum(self._unread) < READ_AHEAD_BYTES
        return has_room or self.is_closing

    def on_consumed(self, count: int) -> None:
        for _ in range(min(count, len(self._unread))):
            self._unread.popleft()

    def invoke(self) -> Any:
        self._is_last_turn = self.is_closing
        return self._iteration.close() if self._is_last_turn else self._iteration.next()

    def finish(self, value: Any) -> Replies:
        call = self.calls[0]
        if value is END or self._is_last_turn:
            self.is_over = True
            return [(call, self._outcome)]
        try:
            reply = self._host.encode(call, value)
        except Exception as error:
            self._outcome, self.is_closing = error_reply(error), True
            return []
        reply.kind = kinds.ITEM
        self._unread.append(kinds.size(reply.body, reply.buffers))
        return [(call, reply)]

    def fail(self, error: BaseException) -> Replies:
        self.is_over = True
        return super().fail(error)
