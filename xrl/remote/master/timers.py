"""The master's timeouts, and the actions that wait for them."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

Action = Callable[[], object]

# As shares of the liveness timeout.
TICK = 0.05
OVERDUE = 0.1  # a silent worker's connection is probed
CUT_OFF = 0.2  # a peer with no connection is gone; also how long a new master defers refusals
SILENT = 0.7  # a silent worker is gone


class _Timeout(NamedTuple):
    due: float
    action: Action


class Timers:
    """Owns the master's clock and its deferred actions. `Master` sets `now` and calls `run_due`."""

    def __init__(self, now: float, liveness: float, may_be_restarted: bool) -> None:
        self.now = now
        self._silence = liveness * SILENT
        self._recovered_at = now + liveness * CUT_OFF if may_be_restarted else now
        self._complete_at = now + self._silence
        self._after_recovery: deque[Action] = deque()
        self._timeouts: deque[_Timeout] = deque()

    @property
    def recovered(self) -> bool:
        """Whether the peers of an earlier master have had time to reconnect."""
        return self.now >= self._recovered_at

    @property
    def knows_all_peers(self) -> bool:
        """Whether a peer of an earlier master that has not reconnected counts as gone."""
        return self.now >= self._complete_at

    def after_recovery(self, action: Action) -> None:
        if self.recovered:
            action()
        else:
            self._after_recovery.append(action)

    def after_timeout(self, action: Action) -> None:
        """Run `action` once every live worker must have reported."""
        self._timeouts.append(_Timeout(self.now + self._silence, action))

    def postpone(self, pause: float) -> None:
        self._timeouts = deque(_Timeout(due + pause, action) for due, action in self._timeouts)

    def run_due(self) -> None:
        while self._after_recovery and self.recovered:
            self._after_recovery.popleft()()
        while self._timeouts and self._timeouts[0].due <= self.now:
            self._timeouts.popleft().action()
