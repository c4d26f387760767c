"""One metric's history, as a client keeps it and as it travels: three doubles for each point."""

from array import array

from xrl.remote.protocol.master_messages import MAX_POINTS, POINT_SIZE, Points


class Series:
    """Keeps every report at first, then every second one, then every fourth, and so on.

    The first report and the latest are always among the points.
    """

    __slots__ = ("_count", "_kept", "_latest", "_sent", "_stride")

    def __init__(self) -> None:
        self._kept = array("d")
        self._count, self._stride = 0, 1
        self._sent = 0  # of the kept points
        self._latest: tuple[float, float, float] | None = None  # unless it is kept

    def add(self, step: float, seconds: float, value: float) -> None:
        if len(self._kept) == 3 * MAX_POINTS:
            kept = self._kept
            self._kept = array("d", (x for i in range(0, len(kept), 6) for x in kept[i : i + 3]))
            self._stride, self._sent = 2 * self._stride, 0
        if self._count % self._stride:
            self._latest = step, seconds, value
        else:
            self._kept.extend((step, seconds, value))
            self._latest = None
        self._count += 1

    def take(self, whole: bool) -> Points:
        """What has changed since the last `take`."""
        start, self._sent = 0 if whole else self._sent, len(self._kept) // 3
        return Points(start, (self._kept[3 * start :] + array("d", self._latest or ())).tobytes())


def updated(data: bytes, points: Points) -> bytes:
    joined = data[: points.start * POINT_SIZE] + points.data
    return joined[: min(len(joined) // POINT_SIZE, MAX_POINTS) * POINT_SIZE]


def thinned(data: bytes, most: int) -> bytes:
    """At most `most` evenly spaced points, with the first and the last."""
    count = len(data) // POINT_SIZE
    if count <= most:
        return data
    starts = (round(i * (count - 1) / (most - 1)) * POINT_SIZE for i in range(most))
    return b"".join(data[start : start + POINT_SIZE] for start in starts)


def columns(data: bytes) -> tuple[list[float], list[float], list[float]]:
    """The steps, the seconds and the values."""
    numbers = array("d", data)
    return numbers[::3].tolist(), numbers[1::3].tolist(), numbers[2::3].tolist()
