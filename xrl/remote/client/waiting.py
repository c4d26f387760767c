"""Waiting for several futures."""

import numbers
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from time import monotonic
from typing import Any, TypeVar, overload

from xrl._checks import check
from xrl.remote.client.future import Future, FutureSource
from xrl.remote.client.options import check_timeout
from xrl.remote.client.ref import Ref
from xrl.remote.client.stream import Stream
from xrl.remote.exceptions import FutureObjectEmpty
from xrl.remote.system.interrupts import call_locked

T = TypeVar("T")


@overload
def get(futures: Future[T], timeout: float | None = None) -> T: ...
@overload
def get(futures: Iterable[Future[T]], timeout: float | None = None) -> list[T]: ...
def get(futures: Any, timeout: float | None = None) -> Any:
    """The result of one future, or a list of the results of several, in their order.

    Raises the first error among them, or `FutureObjectEmpty` after `timeout` seconds in all.
    """
    if isinstance(futures, Future):
        return futures.get(timeout=timeout)
    futures = _listed(futures, "get", timeout)
    if timeout is None:
        return [future.get() for future in futures]
    deadline = monotonic() + timeout
    try:
        return [future.get(timeout=max(deadline - monotonic(), 0)) for future in futures]
    except FutureObjectEmpty:
        raise _timed_out(futures, timeout) from None


def wait(
    futures: Iterable[Future[T]],
    num_returns: int = 1,
    timeout: float | None = None,
    *,
    exact: bool = False,
) -> tuple[list[Future[T]], list[Future[T]]]:
    """Wait for `num_returns` futures or `timeout` seconds. Returns (done, pending), in order.

    `done` has all that have finished, or with `exact` at most `num_returns`, as Ray's has.
    """
    listed = _listed(futures, "wait", timeout)
    if type(num_returns) is not int:
        check("num_returns", num_returns, numbers.Integral, None, "a whole number")
    if not 0 <= num_returns <= max(len(listed), 1):
        raise ValueError(f"num_returns is {num_returns!r}, but there are {len(listed)} futures.")
    pending = [future for future in listed if not future._done]
    if pending:
        missing = num_returns - (len(listed) - len(pending))
        source = _source_to_wait_on(pending, missing)
        source.wait(lambda: False, 0)  # take in what has arrived, so that `done` is complete
        if missing > 0:
            with _arrivals(pending) as arrived:
                source.wait(lambda: len(arrived) >= missing, timeout)
    done: list[Future[T]] = []
    pending, most = [], num_returns if exact else len(listed)
    for future in listed:
        (done if future._done and len(done) < most else pending).append(future)
    return done, pending


def as_completed(futures: Iterable[Future[T]], timeout: float | None = None) -> Iterator[Future[T]]:
    """Yield futures as they finish, or raise `FutureObjectEmpty` `timeout` seconds from now."""
    listed = list(dict.fromkeys(_listed(futures, "as_completed", timeout)))
    deadline = monotonic() + (timeout or 0)

    def generate() -> Iterator[Future[T]]:
        with _arrivals(listed) as arrived:
            waiting = dict.fromkeys(listed)
            listed.clear()  # a result that the caller has finished with can then be freed
            while waiting:
                left = None if timeout is None else max(deadline - monotonic(), 0)
                if not arrived and not _source_to_wait_on(waiting, 1).wait(lambda: arrived, left):
                    raise _timed_out(waiting, timeout or 0)
                del waiting[arrived[0]]
                yield arrived.popleft()

    return generate()


def _source_to_wait_on(pending: Iterable[Future[T]], missing: int) -> FutureSource:
    """Any source will do, as they share an event loop, but an actor cannot wait on its own."""
    own = None
    for future in pending:
        if (source := future._source_to_wait_on()).is_self:
            own = source
        elif (missing := missing - 1) <= 0:
            return future._source
    return own or future._source


@contextmanager
def _arrivals(futures: list[Future[T]]) -> Iterator[deque[Future[T]]]:
    arrived: deque[Future[T]] = deque()
    on_done, listened = arrived.append, []

    def listen(future: Future[T]) -> None:
        future._listen(on_done)
        listened.append((future._source, future._listeners or []))

    def stop_listening(listeners: list[Any]) -> None:
        if on_done in listeners:
            listeners.remove(on_done)

    try:
        for future in futures:
            if future._done:
                on_done(future)
            else:
                call_locked(future._source.lock, listen, future)
        yield arrived
    finally:
        for source, listeners in listened:
            call_locked(source.lock, stop_listening, listeners)


def _listed(futures: Any, function: str, timeout: float | None) -> list[Future[Any]]:
    check_timeout(timeout)
    if isinstance(futures, (Ref, Stream)):
        futures = [futures]  # for the hint below
    elif isinstance(futures, Future) or not isinstance(futures, Iterable):
        raise TypeError(f"xrl.{function} takes a list of futures, not a {type(futures).__name__}.")
    listed = list(futures)
    for item in listed:
        if not isinstance(item, Future):
            hint = "actor.method(...) gives the result itself; use actor.method.future(...)."
            if isinstance(futures, dict):
                hint = "Those are a dict's keys: pass its values()."
            elif isinstance(item, Ref):
                hint = "Read it with ref.get()."
            elif isinstance(item, Stream):
                hint = "Read it with a `for` loop."
            elif hasattr(item, "set_running_or_notify_cancel"):
                hint = "That one is a pool's: use its result(), or concurrent.futures.wait."
            raise TypeError(
                f"xrl.{function} takes actors' futures, not a {type(item).__name__}. {hint}"
            )
    return listed


def _timed_out(futures: Iterable[Future[Any]], timeout: float) -> FutureObjectEmpty:
    late = [future._describe() for future in futures if not future._done]
    names = ", ".join(late[:3]) + ", ..." * (len(late) > 3)
    return FutureObjectEmpty(f"After {timeout:g} s, {len(late)} calls had not finished: {names}.")
