"""A queue between processes, kept by an actor."""

import asyncio
import math
import numbers
import queue
import threading
import time
from collections import OrderedDict, deque
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import xrl
from xrl._checks import NONE, check

T = TypeVar("T")

#: The longest that a call waits in the actor, in seconds. Its caller then asks again. So the calls
#: of dead processes do not pile up, and closing or saving the actor is not held up for long.
_LONGEST_WAIT = 0.5
#: The consumer that was woken may be dead. After so many seconds, all the others are woken too.
_WAKE_OTHERS_AFTER = 0.02
_DONE, _NOT_YET, _SHUT_DOWN = range(3)

#: What `queue` has from Python 3.13 on.
ShutDown: type[Exception] = getattr(queue, "ShutDown", type("ShutDown", (Exception,), {}))


class _Waiters:
    """The calls that wait for one kind of change, oldest first."""

    def __init__(self) -> None:
        self.futures: OrderedDict[asyncio.Future[None], None] = OrderedDict()

    async def wait(self, seconds: float) -> None:
        loop = asyncio.get_running_loop()
        self.futures[future := loop.create_future()] = None
        timer = loop.call_later(seconds, self._wake, future)
        await future
        timer.cancel()

    def _wake(self, future: "asyncio.Future[None]") -> None:
        self.futures.pop(future, None)
        if not future.done():
            future.set_result(None)

    def wake_one(self) -> None:
        if self.futures:
            self._wake(next(iter(self.futures)))

    def wake_all(self) -> None:
        while self.futures:
            self.wake_one()

    def __reduce__(self) -> Any:
        return _Waiters, ()


@xrl.remote_class(n_cpu=0)
class QueueActor:
    """Holds the items. Every method is async, so that all of them run in one thread."""

    def __init__(self, maxsize: int) -> None:
        self._room = maxsize if maxsize > 0 else math.inf
        self._items: deque[Any] = deque()
        self._consumers, self._producers, self._joiners = _Waiters(), _Waiters(), _Waiters()
        self._unfinished = 0
        self._is_shut_down = self._is_checking = False

    async def has_room(self, seconds: float) -> tuple[int, None]:
        if len(self._items) >= self._room and not self._is_shut_down and seconds:
            await self._producers.wait(seconds)
        is_full = len(self._items) >= self._room
        return _SHUT_DOWN if self._is_shut_down else _NOT_YET if is_full else _DONE, None

    async def put(self, seconds: float, item: Any) -> tuple[int, None]:
        outcome = await self.has_room(seconds)
        if outcome[0] == _DONE:
            self._items.append(item)
            self._unfinished += 1
            self._consumers.wake_one()
            if self._consumers.futures and not self._is_checking:
                self._is_checking = True
                asyncio.get_running_loop().call_later(_WAKE_OTHERS_AFTER, self._check_consumers)
        return outcome

    def _check_consumers(self) -> None:
        self._is_checking = False
        if self._items:
            self._consumers.wake_all()

    async def get(self, seconds: float) -> tuple[int, Any]:
        """A call that has waited takes no item, because its caller may have died meanwhile."""
        if self._items:
            self._producers.wake_one()
            return _DONE, self._items.popleft()
        if seconds and not self._is_shut_down:
            await self._consumers.wait(seconds)
            return _NOT_YET, None
        return _SHUT_DOWN if self._is_shut_down else _NOT_YET, None

    async def size(self) -> int:
        return len(self._items)

    async def task_done(self) -> bool:
        had_task, self._unfinished = self._unfinished > 0, max(self._unfinished - 1, 0)
        if not self._unfinished:
            self._joiners.wake_all()
        return had_task

    async def join(self, seconds: float) -> tuple[int, None]:
        if self._unfinished and seconds:
            await self._joiners.wait(seconds)
        return _NOT_YET if self._unfinished else _DONE, None

    async def shutdown(self, immediate: bool) -> None:
        self._is_shut_down = True
        if immediate:
            self._unfinished = max(self._unfinished - len(self._items), 0)
            self._items.clear()
        for waiters in (self._consumers, self._producers, self._joiners):
            waiters.wake_all()


class Queue(Generic[T]):
    """A `queue.Queue` that can be passed to actors. It raises `queue.Empty` and `queue.Full`.

    Its items are kept by an actor, which ends with the process that made the queue, or on `close`.

    Args:
        maxsize: The most items that it holds. 0 is no limit.
        actor_options: As for `remote_class`, such as `host`. By default it reserves no CPU.
    """

    def __init__(self, maxsize: int = 0, **actor_options: Any) -> None:
        check("maxsize", maxsize, numbers.Integral, None, "a whole number, or 0 for no limit")
        self.maxsize = int(maxsize)
        # An inline actor runs one call at a time, so there its callers do the waiting.
        self._is_inline = xrl.connect().address == "inline"
        limit = None if self._is_inline else 1_000_000
        factory = xrl.options(QueueActor, **actor_options, wait=True, max_concurrency=limit)
        self._actor: Any = factory(self.maxsize)
        #: Calls of `get` that Ctrl-C cut short, which may hold an item.
        self._interrupted: list[xrl.Future[Any]] = []

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_interrupted": []}

    def put(self, item: T, block: bool = True, timeout: float | None = None) -> None:
        """Add a copy of `item`, waiting for room. Raises `queue.Full` after `timeout` seconds."""
        is_first = True

        def attempt(seconds: float) -> Any:
            nonlocal is_first
            # Ask for room first, or a large item would be sent again after every wait.
            if not is_first and (outcome := self._actor.has_room(seconds))[0] != _DONE:
                return outcome
            seconds, is_first = seconds * is_first, False
            return self._actor.put(seconds, item)

        self._repeat(attempt, block, timeout, queue.Full)

    def get(self, block: bool = True, timeout: float | None = None) -> T:
        """Take the oldest item, waiting for one. Raises `queue.Empty` after `timeout` seconds."""
        item: T = self._repeat(self._take, block, timeout, queue.Empty)
        return item

    def _take(self, seconds: float) -> Any:
        try:
            future = self._interrupted.pop()
        except IndexError:
            future = self._actor.get.future(seconds)
        try:
            return future.get()
        except (xrl.RemoteError, xrl.ResourceError, xrl.ClusterConnectionError):
            raise
        except BaseException:
            self._interrupted.append(future)
            raise

    def _repeat(
        self,
        attempt: Callable[[float], Any],
        block: bool,
        timeout: float | None,
        late: type[Exception],
    ) -> Any:
        if block and timeout is not None:
            check("timeout", timeout, (numbers.Real, NONE), lambda s: s >= 0, "seconds, 0 or more")
        limit = 0 if not block else math.inf if timeout is None else timeout
        deadline = time.monotonic() + limit
        while True:
            seconds = min(max(deadline - time.monotonic(), 0.0), _LONGEST_WAIT)
            status, item = attempt(0.0 if self._is_inline else seconds)
            if status == _DONE:
                return item
            if status == _SHUT_DOWN:
                raise ShutDown
            if not seconds:
                raise late
            if self._is_inline:
                if limit == math.inf and threading.active_count() == 1:
                    raise RuntimeError(
                        "This wait on a Queue could never end: with inline=True, no other actor "
                        "runs meanwhile. Connect without it."
                    )
                time.sleep(min(seconds, 0.001))

    def put_nowait(self, item: T) -> None:
        """`put(item, block=False)`."""
        self.put(item, block=False)

    def get_nowait(self) -> T:
        """`get(block=False)`."""
        return self.get(block=False)

    def qsize(self) -> int:
        """How many items it holds at this moment."""
        return int(self._actor.size())

    def empty(self) -> bool:
        """Whether it holds no item at this moment."""
        return not self.qsize()

    def full(self) -> bool:
        """Whether it holds `maxsize` items at this moment."""
        return 0 < self.maxsize <= self.qsize()

    def task_done(self) -> None:
        """Say that the work on one item is finished, for `join`."""
        if not self._actor.task_done():
            raise ValueError("task_done() was called more often than there were items.")

    def join(self) -> None:
        """Wait until `task_done` has been called for every item that was put."""
        self._repeat(self._actor.join, True, None, TimeoutError)

    def shutdown(self, immediate: bool = False) -> None:
        """Make `put` raise `Queue.ShutDown`, and `get` too once no item is left.

        `immediate` discards the items.
        """
        self._actor.shutdown(immediate)

    def close(self) -> None:
        """End its actor, and lose the items. Whoever uses it then gets `ActorDiedError`."""
        xrl.close(self._actor)

    ShutDown = ShutDown
