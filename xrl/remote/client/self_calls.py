"""Refuses a wait that could never end, by an actor for a call to itself."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from xrl.remote import job_context
from xrl.remote.exceptions import RemoteError

#: With `max_concurrency`: each wait for a call to this actor, and the call that waits.
_waits: dict[object, tuple[object, Callable[[], object]]] = {}


def waits_for_itself(label: str, cure: str = "") -> RemoteError:
    return RemoteError(
        f"{label} is waiting for a call to itself, which could never start. "
        f"Use self.method(...), or handle.method.future(...) without waiting for it.{cure}"
    )


@contextmanager
def waiting(label: str, ready: Callable[[], object], blocks: bool) -> Iterator[None]:
    """Surrounds such a wait. `blocks` is False for an `await`."""
    job, call = job_context.job, job_context.running_call.get()
    how = job.spec.scheduling if job else None
    limit = how.max_concurrency if how else None
    is_running = job is not None and call in job.running
    # The main thread starts every call. Only an `await` in a concurrent call leaves it free.
    if threading.current_thread() is threading.main_thread():
        if limit is None or (blocks and not is_running):
            raise waits_for_itself(label)
        if blocks:
            raise waits_for_itself(label, " An `async def` method can await that future.")
    _waits[key := object()] = call, ready
    try:
        if job and is_running:
            stuck = {call for call, ready in _waits.copy().values() if not ready()}
            if sum(call in job.running for call in stuck) == limit:
                raise waits_for_itself(label, f" Or raise max_concurrency from {limit}.")
        yield
    finally:
        del _waits[key]
