"""Shares a long copy between two cores, since one core cannot use all the memory's bandwidth."""

import _thread
import os
from collections.abc import Callable, Sequence
from contextlib import suppress

Task = Callable[[], object]
#: A copy of this many bytes takes several times as long as starting a thread.
_LEAST = 8 << 20


def is_worthwhile(size: int) -> bool:
    return size >= _LEAST and len(os.sched_getaffinity(0)) > 1


def run(first: Task, others: Sequence[Task]) -> None:
    """Run `first` here, and each of `others` in whichever thread is free. They must drop the GIL.

    A task that fails in the second thread is run again in this one. If this raises, the second
    thread may still be at work.
    """
    waiting, failed, at_work = iter(others), [], _thread.allocate_lock()

    def assist() -> None:
        with at_work:
            for task in waiting:
                try:
                    task()
                except Exception:
                    failed.append(task)
                    return

    # Not `threading`, whose `start` waits until the thread runs: milliseconds, on busy cores.
    with suppress(RuntimeError):  # no thread can be started
        _thread.start_new_thread(assist, ())
    first()
    for task in waiting:
        task()
    with at_work:
        for task in failed:
            task()
