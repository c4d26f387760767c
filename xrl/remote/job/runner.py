"""Runs a `Scheduler`'s work, and keeps the statistics of what is running."""

import types
from collections.abc import Callable
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING, Any

from xrl.remote import actor_host, job_context
from xrl.remote.actor_host import ActorHost, Call
from xrl.remote.job.threads import Threads
from xrl.remote.job.work import Replies, Stream, Work
from xrl.remote.protocol import job_stats
from xrl.remote.protocol.call_messages import ERROR, GET, Reply
from xrl.remote.protocol.job_stats import ACTIVE, DEADLINE, PROGRESS, RUNNING, SINCE, TIMEOUT
from xrl.remote.protocol.master_messages import Scheduling
from xrl.remote.transport.event_loop import EventLoop

if TYPE_CHECKING:
    from xrl.remote.job.tasks import Tasks


class Runner:
    """Owns the threads and tasks. `Scheduler` calls `start`, and hears of each end by `on_end`.

    Without `max_concurrency` there are neither, and work runs to its end inside `start`.
    """

    def __init__(
        self,
        loop: EventLoop,
        host: ActorHost,
        how: Scheduling,
        send: Callable[[Call, Reply], None],
        on_end: Callable[[Work], None],
    ) -> None:
        self._loop, self._host, self._send, self._on_end = loop, host, send, on_end
        self._is_concurrent = how.max_concurrency is not None
        #: The work that has started, oldest first, with its slot in the statistics.
        self.running: dict[Work, int] = {}
        #: What a call in another thread raised to end the process.
        self.exit: SystemExit | None = None
        self.tasks: Tasks | None = None
        self._threads, self._on_threads = Threads(self._run), 0
        #: A generator stays in one thread or task, because state such as `torch.no_grad` does.
        self._own: dict[Work, tuple[Callable[[Work], None], Callable[[], None]]] = {}
        self._with_deadline: set[Work] = set()
        if self._is_concurrent and how.has_async_methods:
            from xrl.remote.job import tasks

            self.tasks = tasks.Tasks(loop, self._run_async)
            host.complete = self.tasks.complete
        elif self._is_concurrent:
            host.complete = _complete_on_new_loop

    def start(self, work: Work) -> None:
        page = actor_host.page
        with self._loop.lock:
            work.started_at = monotonic()
            slot = self._host.slot(work.name)
            if not self.running:
                page[SINCE], page[RUNNING] = work.started_at, slot
            self.running[work] = slot
            page[slot + ACTIVE] += len(work.calls)
            self._on_threads += not work.is_async
        try:
            if not self._is_concurrent:
                self._run(work)
            elif type(work) is Stream:
                self._submitter(work)(work)
            elif work.is_async and self.tasks:
                self.tasks.submit(work)
            else:
                self._threads.submit(work, self._on_threads)
        except RuntimeError as error:  # no thread could be started
            self._end(work, work.fail(error))

    def _submitter(self, stream: Stream) -> Callable[[Work], None]:
        if stream not in self._own:
            if stream.is_async and self.tasks:
                submit = self.tasks.single_task()
                self._own[stream] = submit, partial(submit, None)
            else:
                thread = Threads(self._run)
                self._own[stream] = thread.submit, thread.close
        return self._own[stream][0]

    def _enter(self, work: Work) -> None:
        job_context.running_call.set(work)
        actor_host.on_progress.set(partial(self._on_progress, work))

    def _run(self, work: Work) -> None:
        if self._is_concurrent:
            self._enter(work)
        try:
            value = work.invoke()
            if type(value) is types.CoroutineType:
                value = self._host.complete(value)
            replies = work.finish(value)
        except SystemExit as error:
            self.exit = error
            self._loop.soon(lambda: None)  # wakes the main thread
            return
        except BaseException as error:
            replies = work.fail(error)
        if self._is_concurrent:
            job_context.running_call.set(None)
            actor_host.on_progress.set(None)
        self._end(work, replies)

    async def _run_async(self, work: Work) -> None:
        self._enter(work)
        try:
            value = work.invoke()
            replies = work.finish(await value if type(value) is types.CoroutineType else value)
        except BaseException as error:
            replies = work.fail(error)  # which raises a SystemExit again
        self._end(work, replies)

    def _end(self, work: Work, replies: Replies) -> None:
        page = actor_host.page
        self._host.find_shadows()
        with self._loop.lock:
            slot = self.running.pop(work)
            self._on_threads -= not work.is_async
            page[slot + ACTIVE] -= len(work.calls)  # first, or a death could name an answered call
            for call, reply in replies:
                self._send(call, reply)
            is_over = type(work) is not Stream or work.is_over
            page[slot + job_stats.CALLS] += len(work.calls) * is_over
            page[slot + job_stats.ERRORS] += sum(
                reply.kind == ERROR and call.kind != GET for call, reply in replies
            )
            page[slot + job_stats.SECONDS] += monotonic() - work.started_at
            oldest = next(iter(self.running), None)
            page[SINCE], page[RUNNING] = (
                (oldest.started_at, self.running[oldest]) if oldest else (0, 0)
            )
            if not self._is_concurrent:
                page[DEADLINE], page[PROGRESS] = 0, -1
            elif work.deadline:
                self._on_progress(work, None, None)
            if is_over and work in self._own:
                self._own.pop(work)[1]()
            self._on_end(work)

    def _on_progress(self, work: Work, step: int | None, timeout: float | None) -> None:
        """The worker watches one deadline, so the page shows the earliest."""
        work.progress, page = step, actor_host.page
        if timeout is None and not work.deadline:
            return
        with self._loop.lock:
            if timeout is None or work not in self.running:  # a task can outlive its call
                work.deadline = 0
                self._with_deadline.discard(work)
            else:
                work.deadline, work.timeout = monotonic() + timeout, timeout
                self._with_deadline.add(work)
            first = min(self._with_deadline, key=lambda each: each.deadline, default=None)
            page[TIMEOUT], page[DEADLINE] = (first.timeout, first.deadline) if first else (0, 0)

    def stop(self) -> None:
        """Cancel the tasks, and wait for the threads. The worker ends a job that takes too long."""
        if self.tasks:
            self.tasks.cancel_all()
        self._loop.wait(lambda: not self._on_threads or self.exit)


def _complete_on_new_loop(coroutine: Any) -> Any:
    import asyncio

    return asyncio.run(coroutine)
