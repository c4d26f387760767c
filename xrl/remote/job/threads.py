"""The threads that run the plain methods of an actor with `max_concurrency`."""

import threading
from collections.abc import Callable
from queue import SimpleQueue

from xrl.remote.job.work import Work


class Threads:
    """Runs work in the order given, on as many threads as are needed at once.

    `ThreadPoolExecutor` would add a future and two locks to every call.
    """

    def __init__(self, run: Callable[[Work], None]) -> None:
        self._do, self._work = run, SimpleQueue[Work | None]()
        self._count = 0

    def submit(self, work: Work, wanted: int = 1) -> None:
        """`wanted` is how many threads have work, with this."""
        if self._count < wanted:
            threading.Thread(target=self._run, name="xrl-call", daemon=True).start()
            self._count += 1
        self._work.put(work)

    def _run(self) -> None:
        while (work := self._work.get()) is not None:
            self._do(work)
            del work  # an idle actor keeps no large value alive

    def close(self) -> None:
        for _ in range(self._count):
            self._work.put(None)
