"""Statistics of the latest values."""

from collections import deque

from xrl._checks import count

__all__ = ["WindowStat"]


class WindowStat:
    """The `mean`, `min` and `max` of the last `window_size` values, or None before the first."""

    def __init__(self, window_size: int) -> None:
        self._values: deque[float] = deque(maxlen=count("window_size", window_size))

    def add(self, obj: float) -> None:
        """Add a value. The oldest one leaves a full window."""
        self._values.append(float(obj))

    @property
    def mean(self) -> float | None:
        """The mean of the window, or None if it is empty."""
        return sum(self._values) / len(self._values) if self._values else None

    @property
    def min(self) -> float | None:
        """The smallest value in the window, or None if it is empty."""
        return min(self._values, default=None)

    @property
    def max(self) -> float | None:
        """The largest value in the window, or None if it is empty."""
        return max(self._values, default=None)
