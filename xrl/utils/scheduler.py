"""Values that change as training goes on."""

from bisect import bisect_right
from collections.abc import Iterable
from itertools import pairwise

from xrl._checks import count

__all__ = ["LinearDecayScheduler", "PiecewiseScheduler"]


class PiecewiseScheduler:
    """From `(step, value)` pairs. Each value holds from its step on, and the first before it."""

    def __init__(self, scheduler_list: Iterable[tuple[int, float]]) -> None:
        pairs = list(scheduler_list)
        self._starts, self._values = [step for step, _ in pairs], [value for _, value in pairs]
        if not pairs or any(a >= b for a, b in pairwise(self._starts)):
            raise ValueError(f"Give (step, value) pairs with rising steps, not {pairs!r}.")
        self._step = 0

    def step(self, step_num: int = 1) -> float:
        """Advance, and return the value there."""
        self._step += count("step_num", step_num, 0)
        return self._values[max(bisect_right(self._starts, self._step) - 1, 0)]


class LinearDecayScheduler:
    """Falls from `start_value` to 0 over `max_steps`, and stays there."""

    def __init__(self, start_value: float, max_steps: int) -> None:
        self._start, self._last, self._step = start_value, count("max_steps", max_steps), 0

    def step(self, step_num: int = 1) -> float:
        """Advance, and return the value there."""
        self._step = min(self._step + count("step_num", step_num, 0), self._last)
        return self._start * (1 - self._step / self._last)
