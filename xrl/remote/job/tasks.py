"""The asyncio loop that runs the `async def` methods of an actor with `max_concurrency`."""

import asyncio
import selectors
from collections.abc import Callable, Coroutine
from typing import Any

from xrl.remote.job.work import Work
from xrl.remote.transport.event_loop import EventLoop

Run = Callable[[Work], Coroutine[Any, Any, None]]


class _Selector(selectors.DefaultSelector):
    """Lets asyncio wait in xrl's event loop, so that a call reaches its task in one thread."""

    def __init__(self, loop: EventLoop) -> None:
        super().__init__()
        self.has_work: Callable[[], object] = lambda: False
        self.dispatch: Callable[[], None] = lambda: None
        self._loop, self._has_events = loop, True

    def _on_events(self) -> None:
        # Until asyncio has read them, or another thread that polls would never sleep.
        self._loop.unwatch(self.fileno())
        self._has_events = True

    def _is_ready(self) -> object:
        return self._has_events or self.has_work()

    def select(self, timeout: float | None = None) -> Any:
        self._loop.wait(self._is_ready, timeout)
        if self.has_work():
            self.dispatch()
        if not self._has_events:
            return []
        events = super().select(0)
        if not events:  # else asyncio has yet to read them, and the next call looks again
            with self._loop.lock:
                self._has_events = False
                self._loop.watch(self.fileno(), self._on_events)
        return events


class Tasks:
    """Owns the asyncio loop, which runs in the job's main thread. `Scheduler` makes it."""

    def __init__(self, loop: EventLoop, run: Run) -> None:
        self._selector, self._do = _Selector(loop), run
        self._loop = asyncio.SelectorEventLoop(self._selector)
        asyncio.set_event_loop(self._loop)
        self._tasks: set[asyncio.Task[None]] = set()  # asyncio holds them only weakly

    def call(self, function: Callable[[], Any]) -> Any:
        """Call `function` inside the running loop, so that it can create tasks."""

        async def inside() -> Any:
            return function()

        return self._loop.run_until_complete(inside())

    def serve(self, has_work: Callable[[], object], dispatch: Callable[[], bool]) -> None:
        """Call `dispatch` whenever there is work, until it returns False."""

        def step() -> None:
            if not dispatch():
                self._selector.has_work = lambda: False
                self._loop.stop()

        self._selector.has_work, self._selector.dispatch = has_work, step
        self._loop.run_forever()

    def submit(self, work: Work) -> None:
        self._start(self._do(work))

    def _start(self, coroutine: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := self._loop.create_task(coroutine))
        task.add_done_callback(self._tasks.discard)

    def single_task(self) -> Callable[[Work | None], None]:
        """Gives a function that submits work to one task, which None ends."""
        turns: asyncio.Queue[Work | None] = asyncio.Queue()

        async def take_turns() -> None:
            while (work := await turns.get()) is not None:
                await self._do(work)

        self._start(take_turns())
        return turns.put_nowait

    def complete(self, coroutine: Any) -> Any:
        """From another thread, run `coroutine` on the loop and wait for it."""
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    def cancel_all(self) -> None:
        """Cancel every task, as `asyncio.run` does at its end, so that `finally` blocks run."""
        tasks = asyncio.all_tasks(self._loop)
        for task in tasks:
            task.cancel()
        self._loop.run_until_complete(asyncio.gather(*tasks, return_exceptions=True))
