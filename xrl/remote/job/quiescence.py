"""Finds a moment at which no call is running, for saving the state of a concurrent actor."""

import sys
from collections.abc import Callable, Collection

from xrl.remote.actor_host import Call
from xrl.remote.job.work import Work
from xrl.remote.transport.event_loop import EventLoop

#: Seconds for which new calls are held back at the first attempt, and at most.
_FIRST_HOLD, _LONGEST_HOLD = 1.0, 32.0


class Quiescence:
    """Owns the requests to save. `Scheduler` starts nothing while it `is_holding`.

    A running call may be waiting for a later one, as a queue's `get` waits for a `put`. So calls
    are held back only for a while. If that was not enough, they start again until the calls that
    were in the way have ended, and then are held for twice as long.
    """

    def __init__(self, loop: EventLoop, running: Collection[Work]) -> None:
        self._loop, self._running = loop, running
        self.is_holding = self._has_warned = False
        self._requests: list[Call] = []
        self._in_the_way: set[Work] = set()
        self._hold_for = _FIRST_HOLD
        self._cancel_timer: Callable[[], object] = lambda: None

    @property
    def is_due(self) -> bool:
        return bool(self._requests) and not self._running

    def request(self, save: Call) -> None:
        with self._loop.lock:
            self._requests.append(save)
            if len(self._requests) == 1 and self._running:
                self._hold()

    def take(self) -> list[Call]:
        with self._loop.lock:
            requests, self._requests = self._requests, []
            self._cancel_timer()
            self.is_holding, self._hold_for = False, _FIRST_HOLD
        return requests

    def on_end(self, work: Work) -> None:
        if work in self._in_the_way:
            self._in_the_way.remove(work)
            if not self._in_the_way:
                self._hold()

    def _hold(self) -> None:
        self.is_holding = True
        self._cancel_timer = self._loop.later(self._hold_for, self._release)

    def _release(self) -> None:
        self.is_holding, self._in_the_way = False, set(self._running)
        self._hold_for = min(2 * self._hold_for, _LONGEST_HOLD)
        if self._in_the_way and not self._has_warned:
            self._has_warned = True
            names = ", ".join(sorted({f"{work.name}()" for work in self._in_the_way}))
            print(
                f"A checkpoint waits until no call is running, and so for {names}.", file=sys.stderr
            )
