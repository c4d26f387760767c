"""Waits for descriptors, polling briefly first when that has been paying off.

Waking a sleeping thread costs several times more than a whole small call.
"""

from math import inf
from os import sched_yield
from time import monotonic

from xrl.remote.system import files
from xrl.remote.system.interrupts import release_early

Events = list[tuple[int, int]]
#: The most events taken at once. Python allocates room for this many on every poll, by default
#: for 1,023. Any that are left over come with the next poll.
_BATCH = 64
#: A yield that lasts this long gave a whole time slice to some other program. Linux's slices are
#: about this long or longer, and a peer's turn at a small call is far shorter.
_SLICE = 0.0015
#: Two such yields within this many mean busy cores, rather than a passing stall. A busy
#: neighbour takes a slice every few yields; the stalls of a quiet machine are far apart.
_BUSY_YIELDS = 16
#: A yield that lasts this long let another thread run. With the core to itself, it takes 1 or 2 µs.
_SWITCH = 5e-6
#: So many switches in one wait mean another poller on this core. A peer that shares the core needs
#: only one or two to answer.
_MAX_SWITCHES = 8
#: Seconds without polling after that: many calls long, yet little is lost if it was a mistake.
_SHARED_CORE_PAUSE = 0.01
#: The miss score at which polling stops. A wait longer than `spin_time` adds `_MISS_PENALTY` and a
#: shorter one takes off 1, so it takes three long waits in a row, or over one in five for a while.
#: The score is capped at twice this, so that a dozen short waits always bring polling back.
_MISS_LIMIT = 12
_MISS_PENALTY = 4
#: Over the limit, one wait in this many polls all the same, which wastes under 1% of a core.
_RETRY = 128
#: On busy cores each pause is this many times the last, plus the shortest. So a burst of other work
#: costs milliseconds of polling, and lasting work soon costs just a slice or two each second.
_BACK_OFF, _MIN_PAUSE, _MAX_PAUSE = 4, 0.001, 1.0


class Poller:
    """Owns an epoll, and decides when to poll it before sleeping. For event loops and lanes."""

    def __init__(self, spin_time: float) -> None:
        self.epoll = files.Epoll()
        #: The longest time to poll for, in seconds.
        self.spin_time = spin_time
        # Polling in vain takes a core from the peer, so a long wait outweighs several short ones.
        self._misses = self._waits = 0
        self._quick_yields = 0
        self._paused_until = 0.0
        self._pause = 0.0

    def block(self, until: float) -> Events:
        release_early()
        return self.epoll.poll(min(max(until - monotonic(), 0), 3600), _BATCH)

    def poll_then_block(self, until: float) -> Events:
        events = self.epoll.poll(0, _BATCH)
        if events:
            return events
        start = monotonic()
        # Sleeping makes waits longer, so poll now and then even over the limit.
        self._waits += 1
        if self._misses < _MISS_LIMIT or not self._waits % _RETRY:
            events = self.poll_briefly(until)
        polled, events = bool(events), events or self.block(until)
        if monotonic() - start >= self.spin_time:
            self._misses = min(self._misses + _MISS_PENALTY, 2 * _MISS_LIMIT)
        elif self._misses:
            self._misses = (min(self._misses, _MISS_LIMIT) if polled else self._misses) - 1
        return events

    def poll_briefly(self, until: float = inf) -> Events:
        events: Events = []
        poll, now = self.epoll.poll, monotonic()
        stop = min(now + self.spin_time, until) if now > self._paused_until else now
        switches = 0
        while now < stop and not events:
            sched_yield()
            events = poll(0, _BATCH)
            before, now = now, monotonic()
            self._quick_yields += 1
            if now - before > _SLICE:
                self._back_off(now)
            elif now - before > _SWITCH and (switches := switches + 1) == _MAX_SWITCHES:
                # Several pollers on one core mostly hand it to each other.
                self._paused_until = now + _SHARED_CORE_PAUSE
                break
        return events

    def _back_off(self, now: float) -> None:
        """On busy cores a sleeper is served first and a poller last, so sleep for a while."""
        is_busy, self._quick_yields = self._quick_yields < _BUSY_YIELDS, 0
        longer = min(self._pause * _BACK_OFF + _MIN_PAUSE, _MAX_PAUSE)
        self._pause = longer if is_busy else 0.0
        self._paused_until = now + self._pause
