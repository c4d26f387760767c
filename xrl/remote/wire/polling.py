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
_FORGIVEN = 12


class Poller:
    def __init__(self, patience: float) -> None:
        self.epoll = select.epoll()
        #: The longest time to poll for, in seconds.
        self.patience = patience
        # Polling in vain takes a core from the peer, so a long wait outweighs several short ones.
        self._debt = self._waits = 0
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
        # Sleeping makes waits longer, so even in debt, polling now and then gets a try.
        self._waits += 1
        if (self._debt < _FORGIVEN or not self._waits % 128) and start > self._calm_until:
            stop = min(start + self.patience, until)
            while now < stop and not events:
                sched_yield()
                events = poll(0, _BATCH)
                before, now = now, monotonic()
                self._quick_yields += 1
                if now - before > _SLICE:
                    self._give_way(now)
            if events and now < stop:
                self._debt = max(min(self._debt, _FORGIVEN) - 1, 0)
                return events
        events = events or self.block(until)
        short = monotonic() - start < self.patience
        self._debt = max(self._debt - 1, 0) if short else min(self._debt + 4, 2 * _FORGIVEN)
        return events

    def _give_way(self, now: float) -> None:
        """On busy cores a sleeper is served first and a poller last, so sleep for a while."""
        crowded, self._quick_yields = self._quick_yields < _CROWDED, 0
        self._calm_for = min(self._calm_for * 4 + 0.001, 1.0) if crowded else 0.0
        self._calm_until = now + self._calm_for
