"""Statistics of how long a block takes."""

from time import perf_counter

from xrl.utils.window_stat import WindowStat

__all__ = ["TimeStat"]


class TimeStat(WindowStat):
    """Times each `with` block, in seconds."""

    def __init__(self, window_size: int = 1) -> None:
        super().__init__(window_size)
        self._starts: list[float] = []

    def __enter__(self) -> "TimeStat":
        self._starts.append(perf_counter())
        return self

    def __exit__(self, *error: object) -> None:
        self.add(perf_counter() - self._starts.pop())
