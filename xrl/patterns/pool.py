"""A `concurrent.futures.Executor` whose processes are actors."""

import atexit
import itertools
import logging
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent import futures
from dataclasses import dataclass
from functools import partial
from time import monotonic
from typing import Any, ParamSpec, TypeVar

import xrl
from xrl._checks import check, integer
from xrl._forks import AtFork
from xrl.patterns.capacity import how_many_fit

P = ParamSpec("P")
T = TypeVar("T")

#: How often in a row a process may fail to answer before the pool goes on without it.
_MAX_FAILED_PINGS = 5
#: Seconds after which a task goes to another process, if its own has not answered.
_PING_TIMEOUT = 0.25
_EXPLAIN_WAIT_AFTER = 1.0


@xrl.remote_class(max_restarts=-1)
class PoolProcess:
    """Runs tasks. The function of a `map` is sent to it only once."""

    def __init__(self, initializer: Callable[..., object] | None, /, *initargs: Any) -> None:
        self._function: Any = None
        if initializer is not None:
            initializer(*initargs)

    def ping(self) -> None:
        pass

    def task(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        self._function = function
        return function(*args, **kwargs)

    def next_task(self, *args: Any) -> Any:
        if self._function is None:  # it has restarted since its last task
            return _FunctionMissing
        return self._function(*args)


class _FunctionMissing:
    pass


@dataclass
class _Task:
    future: "futures.Future[Any]"
    function: Callable[..., Any]
    args: Sequence[Any]
    kwargs: dict[str, Any]
    #: The same object for all tasks of one `map`.
    series: object = None
    has_started: bool = False
    deaths: int = 0


class _Dispatcher:
    """Owns the waiting tasks, and for each process a thread that feeds it. `Pool` calls it."""

    def __init__(self, processes: list[Any], retries: int) -> None:
        self._processes, self._retries = processes, retries
        self._changed = threading.Condition()
        self._tasks: deque[_Task] = deque()
        self._unfinished, self._living = 0, len(processes)
        #: Once set, what `add` raises.
        self._refusal: Callable[[], Exception] | None = None
        self._threads = [
            threading.Thread(target=self._feed, args=[process], name="xrl-pool", daemon=True)
            for process in processes
        ]
        for thread in self._threads:
            thread.start()
        atexit.register(self.finish)  # runs before xrl disconnects, which was registered earlier
        _at_fork.add(self)

    def leave_to_parent(self) -> None:
        """The child of a fork has none of the threads, and one of them may have held the lock."""
        self._changed, self._tasks, self._unfinished = threading.Condition(), deque(), 0
        self._processes, self._threads = [], []
        self._refusal = lambda: RuntimeError(
            "This process is a fork, and that Pool is its parent's. Make a new one here."
        )

    def add(self, tasks: list[_Task]) -> None:
        with self._changed:
            if self._refusal:
                raise self._refusal()
            self._tasks += tasks
            self._unfinished += len(tasks)
            self._changed.notify(len(tasks))

    def shutdown(self, wait: bool = True, cancel: bool = False) -> None:
        with self._changed:
            self._refusal = lambda: RuntimeError("This Pool has been shut down. Make a new one.")
            waiting = list(self._tasks) if cancel else []
            self._changed.notify_all()
        for task in waiting:
            task.future.cancel()
        for thread in self._threads if wait else ():
            if thread is not threading.current_thread():
                thread.join()

    def finish(self, what: str = "The program will end") -> None:
        """Shut down where the user expects no wait, and so say what it is for."""
        self.shutdown(wait=False)
        with self._changed:
            if not self._changed.wait_for(self._is_over, _EXPLAIN_WAIT_AFTER):
                logging.getLogger("xrl.remote").warning(
                    "%s once a Pool has finished %d tasks. Ctrl-C ends them.",
                    what,
                    self._unfinished,
                )
        self.shutdown()

    def kill(self) -> None:
        """Actors ignore Ctrl-C, so their tasks would run on."""
        self.shutdown(wait=False, cancel=True)
        for process in self._processes:
            xrl.kill(process)
        self.shutdown()

    def _is_over(self) -> bool:
        return self._refusal is not None and not self._unfinished

    def _feed(self, process: Any) -> None:
        try:
            while self._serve(process):
                if not self._await_restart(process):
                    xrl.kill(process)  # closing would wait for it
            xrl.close(process)
        except Exception as error:
            xrl.kill(process)
            self._lose_process(error)
        finally:
            if self._is_over():
                atexit.unregister(self.finish)

    def _serve(self, process: Any) -> bool:
        """Run tasks until the pool is over, which gives False, or until the process dies."""
        known_series = None
        while True:
            with self._changed:
                was_idle = not self._tasks
                self._changed.wait_for(lambda: self._tasks or self._is_over())
                if not self._tasks:
                    return False
                task = self._tasks.popleft()
            if was_idle and not _answers(process):  # a death while it was idle must fail no task
                self._give_back(task)
                return True
            if task.has_started or task.future.set_running_or_notify_cancel():
                task.has_started = True
                try:
                    result = _run(process, task, known_series)
                except BaseException as error:
                    known_series = None
                    if isinstance(error, xrl.ActorDiedError) and not error.remote_traceback:
                        self._on_death(task, error)
                        return True
                    task.future.set_exception(error.with_traceback(None))
                else:
                    known_series = task.series
                    task.future.set_result(result)
                    del result
            del task  # an idle pool keeps no large value alive
            self._count_finished()

    def _count_finished(self) -> None:
        with self._changed:
            self._unfinished -= 1
            if self._is_over():
                self._changed.notify_all()

    def _give_back(self, task: _Task) -> None:
        with self._changed:
            self._tasks.appendleft(task)
            self._changed.notify_all()

    def _on_death(self, task: _Task, error: Exception) -> None:
        task.deaths += 1
        if task.deaths <= self._retries:
            self._give_back(task)
        else:
            cure = (
                f"This task is given up. To run it again, raise the Pool's retries={self._retries}."
            )
            error.args = (f"{error}\n{cure}",)
            task.future.set_exception(error.with_traceback(None))
            self._count_finished()

    def _await_restart(self, process: Any) -> bool:
        """False if the other processes finish everything first. Raises if it is gone for good."""
        for failures in itertools.count(1):
            ping = process.ping.future()
            while not xrl.wait([ping], timeout=_PING_TIMEOUT)[0]:
                if self._is_over():
                    return False
            if (error := ping.exception()) is None:
                break
            if failures == _MAX_FAILED_PINGS:
                raise error
        return True

    def _lose_process(self, cause: Exception) -> None:
        message = f"Every process of this Pool has ended for good. The last:\n{cause}"
        with self._changed:
            self._living -= 1
            if self._living:
                return
            self._refusal = lambda: futures.BrokenExecutor(message)
            tasks, self._tasks, self._unfinished = self._tasks, deque(), 0
            self._changed.notify_all()
        for task in tasks:
            if task.has_started or task.future.set_running_or_notify_cancel():
                task.future.set_exception(futures.BrokenExecutor(message))


_at_fork = AtFork(in_child=_Dispatcher.leave_to_parent)


def _answers(process: Any) -> bool:
    ping = process.ping.future()
    try:
        return ping.exception(_PING_TIMEOUT) is None
    except xrl.FutureObjectEmpty:
        ping.add_done_callback(xrl.Future.exception)  # or a failure would be logged as unread
        return False


def _run(process: Any, task: _Task, known_series: object) -> Any:
    if task.series is not None and task.series is known_series:
        result = process.next_task(*task.args)
        if result is not _FunctionMissing:
            return result
    return process.task(task.function, *task.args, **task.kwargs)


class Pool(futures.Executor):
    """A `concurrent.futures.Executor` across the cluster. Each task goes to a free process.

    Args:
        max_workers: How many processes it has. By default, as many as the free slots hold.
        retries: How often a task is run again after its process has died in it.
        initializer: Runs in each process when that starts or restarts, with `initargs`.
        actor_options: As for `remote_class`, such as `n_gpu` or `max_memory`.
    """

    def __init__(
        self,
        max_workers: int | None = None,
        *,
        retries: int = 0,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[Any] = (),
        **actor_options: Any,
    ) -> None:
        retries = integer("retries", retries, 0)
        check("initializer", initializer, object, callable, "a function, or None")
        if "max_retries" in actor_options:
            raise TypeError("max_retries is Ray's name. A Pool takes retries.")
        if fixed := actor_options.keys() & {"wait", "max_concurrency", "checkpoint_every", "name"}:
            raise TypeError(f"A Pool's processes run one task at a time, and take no {min(fixed)}.")
        factory = xrl.options(PoolProcess, **actor_options)
        if max_workers is None:
            max_workers = how_many_fit(actor_options)
        self._max_workers = integer("max_workers", max_workers, 1, 10_000)
        processes = xrl.spawn(factory, self._max_workers, initializer, *initargs)
        self._dispatcher = _Dispatcher(processes, retries)
        weakref.finalize(self, self._dispatcher.shutdown, wait=False).atexit = False

    def submit(
        self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> "futures.Future[T]":
        """Have `fn(*args, **kwargs)` run. The arguments are copied when the task starts."""
        task = _Task(futures.Future(), fn, args, kwargs)
        self._dispatcher.add([task])
        return task.future

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
    ) -> Iterator[T]:
        """The results of `fn` on the items, in order. `chunksize` items make one task."""
        size = integer("chunksize", chunksize, 1)
        deadline = None if timeout is None else monotonic() + timeout
        rows: list[Any] = list(zip(*iterables, strict=False))
        function: Any = fn
        if size > 1:
            function = partial(_run_chunk, fn)
            rows = [[rows[start : start + size]] for start in range(0, len(rows), size)]
        series = object()
        tasks = [_Task(futures.Future(), function, row, {}, series) for row in rows]
        self._dispatcher.add(tasks)
        results = _in_order(deque(task.future for task in tasks), deadline)
        return itertools.chain.from_iterable(results) if size > 1 else results

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Take no more tasks, and end the processes once the tasks are finished."""
        self._dispatcher.shutdown(wait, cancel_futures)

    def __exit__(self, kind: type[BaseException] | None, *rest: object) -> None:
        try:
            if kind is None:
                self.shutdown()
            elif kind is not KeyboardInterrupt:
                self._dispatcher.finish(f"{kind.__name__} will be raised")
        except KeyboardInterrupt:
            self._dispatcher.kill()
            raise
        if kind is KeyboardInterrupt:
            self._dispatcher.kill()


def _run_chunk(function: Callable[..., T], rows: list[Sequence[Any]]) -> list[T]:
    return [function(*row) for row in rows]


def _in_order(pending: "deque[futures.Future[Any]]", deadline: float | None) -> Iterator[Any]:
    try:
        while pending:
            result = pending[0].result(deadline and deadline - monotonic())
            pending.popleft()
            yield result
    finally:
        for future in pending:
            future.cancel()
