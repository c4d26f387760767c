"""Decides how long a waiting thread polls before it sleeps. It does no I/O and reads no clock.

Polling saves a wake-up, which costs a hundred polls or more, and several times a whole small call.
It is a loss when the wait is long, or when another thread wants the core. Machines differ
severalfold, so each limit is a multiple of something that `spin.Poller` has measured on this one.
"""

#: How many polls' time a caller waits for a reply. It is a few wake-ups, so that a caller stays
#: awake while its actor wakes, and the two cannot keep each other asleep.
CALLER_POLLS = 1500
#: The same for a job and its next call, which also covers the caller's work between two steps.
JOB_POLLS = 4000
#: A yield and a poll that take this many polls' time may have let another thread run.
_SLOW_ROUND = 12
#: Linux lets a busy thread keep a core for at least this long, whatever the machine
#: (`base_slice_ns`, formerly `sched_min_granularity_ns`). A peer's turn at a small call is shorter.
_TIME_SLICE = 0.0007
#: Losing the core twice within this many waits means busy cores, rather than a daemon that woke.
_BUSY_WAITS = 16
#: A peer on the same core, or ZeroMQ's thread, needs this many short turns to bring an answer. More
#: in one wait mean that other actors want the core.
_MAX_SWITCHES = 2
#: Polling pauses for at most this many times the time that it lost, so busy cores cost about 1%.
_MAX_PAUSE = 256
#: The score of misses at which polling stops. A wait past the limit adds `_MISS_PENALTY` and a
#: shorter one takes off 1, so it takes three long waits in a row, or over one in five for a while.
#: The score is capped at twice this, so that a dozen short waits always bring polling back.
_MISS_LIMIT, _MISS_PENALTY = 12, 4
#: Past that score, one wait in this many polls all the same, since sleeping makes waits longer.
_RETRY = 128


class SpinPolicy:
    """Owns what one poller has learned. A wait is `begin`, any `on_switch`, and maybe `end`."""

    def __init__(self, polls: int) -> None:
        self._polls = polls
        #: The longest time to poll for, and the length of a round that needs explaining.
        self.limit = self.slow_round = 0.0
        #: While it is 0, a wait that ends by polling need not be reported to `end`.
        self.misses = 0
        self._skipped = self._waits = self._switches = 0
        self._last_loss = -_BUSY_WAITS
        self.paused_until = self._pause_factor = 0.0

    def calibrate(self, poll_time: float) -> None:
        self.limit, self.slow_round = self._polls * poll_time, _SLOW_ROUND * poll_time

    def begin(self, now: float) -> float:
        """For how long to poll in the wait that starts now."""
        if now < self.paused_until:
            return 0.0
        if self.misses >= _MISS_LIMIT:
            self._skipped += 1
            if self._skipped % _RETRY:
                return 0.0
        self._waits += 1
        self._switches = 0
        return self.limit

    def tolerates(self, lost: float) -> bool:
        """Whether polling would go on if another thread had just had the core for that long."""
        return lost < _TIME_SLICE and self._switches < _MAX_SWITCHES

    def on_switch(self, now: float, lost: float) -> bool:
        """Another thread has just had the core for `lost` seconds. Says whether to poll on."""
        if self.tolerates(lost):
            self._switches += 1
            return True
        # On busy cores a sleeper is served first and a poller last. The pause grows for as long as
        # they stay busy, so a burst of other work costs little.
        is_busy, self._last_loss = self._waits - self._last_loss < _BUSY_WAITS, self._waits
        self._pause_factor = min(4 * self._pause_factor + 1, _MAX_PAUSE) if is_busy else 0
        self.paused_until = now + self._pause_factor * min(lost, 4 * _TIME_SLICE)
        return False

    def end(self, seconds: float, polled: bool) -> None:
        """The wait took that long, and ended while polling or else while asleep."""
        if polled:
            self.misses = max(min(self.misses, _MISS_LIMIT) - 1, 0)
        elif seconds >= self.limit:
            self.misses = min(self.misses + _MISS_PENALTY, 2 * _MISS_LIMIT)
        else:
            self.misses = max(self.misses - 1, 0)
