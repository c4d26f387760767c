"""Waits for descriptors, polling briefly first when that has been paying off.

Waking a sleeping thread costs several times more than a whole small call.
"""

import select
from os import sched_yield
from time import monotonic

_BATCH = 64
#: A yield that lasts this long gave a whole time slice to some other program.
_SLICE = 0.0015
#: Slices lost fewer yields apart than this mean busy cores, rather than a passing stall.
_CROWDED = 16


class Poller:
    def __init__(self, patience: float) -> None:
        self.epoll = select.epoll()
        #: The longest time to poll for, in seconds.
        self.patience = patience
        self._long_waits = 0
        self._quick_yields = 0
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
        # Sleeping makes waits longer, so after many long ones, polling still gets a try.
        if (self._long_waits < 3 or not self._long_waits % 16) and start > self._calm_until:
            stop = min(start + self.patience, until)
            while now < stop and not events:
                sched_yield()
                events = poll(0, _BATCH)
                before, now = now, monotonic()
                self._quick_yields += 1
                if now - before > _SLICE:
                    self._give_way(now)
            if events:
                self._long_waits = 0
                return events
        events = self.block(until)
        self._long_waits = self._long_waits + 1 if monotonic() - start > self.patience else 0
        return events

    def _give_way(self, now: float) -> None:
        """On busy cores a sleeper is served first and a poller last, so sleep for a while."""
        crowded, self._quick_yields = self._quick_yields < _CROWDED, 0
        self._calm_for = min(self._calm_for * 4 + 0.001, 1.0) if crowded else 0.0
        self._calm_until = now + self._calm_for
