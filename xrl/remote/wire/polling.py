"""Waits for descriptors, polling briefly first when that has been paying off.

Waking a sleeping thread costs several times more than a whole small call.
"""

import select
from os import sched_yield
from time import monotonic

_BATCH = 64
#: A yield that lasts this long gave a whole time slice to some other program.
_SLICE = 0.0015


class Poller:
    def __init__(self, patience: float) -> None:
        self.epoll = select.epoll()
        #: The longest time to poll for, in seconds.
        self.patience = patience
        self._last_wait = 0.0
        self._calm_until = 0.0
        self._calm_for = 0.0

    def block(self, until: float) -> list[tuple[int, int]]:
        return self.epoll.poll(min(max(until - monotonic(), 0), 3600), _BATCH)

    def poll_then_block(self, until: float) -> list[tuple[int, int]]:
        poll = self.epoll.poll
        events = poll(0, _BATCH)
        if events:
            return events
        start = now = monotonic()
        if self._last_wait < self.patience and start > self._calm_until:
            stop = min(start + self.patience, until)
            while now < stop and not events:
                sched_yield()
                events = poll(0, _BATCH)
                before, now = now, monotonic()
                if now - before > _SLICE:
                    self._give_way(now)
            if events:
                return events
        events = self.block(until)
        self._last_wait = monotonic() - start
        return events

    def _give_way(self, now: float) -> None:
        """On busy cores a sleeper is served first and a poller last, so sleep for a while."""
        again = now - self._calm_until < 0.02
        self._calm_for = min(self._calm_for * 4, 1.0) if again else 0.002
        self._calm_until = now + self._calm_for
