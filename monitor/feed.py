"""Keeps the master's latest report, and an hour of history. Pages never wait for the master."""

import threading
import time
from collections import deque
from typing import Any, NamedTuple

from xrl.remote.cluster_query import ClusterQuery, JsonDict

_STEP, _HISTORY = 5.0, 3600.0
_EMPTY: JsonDict = {
    **dict.fromkeys(("total_cpus", "total_vacant_cpus", "total_deaths"), 0),
    **{key: [] for key in ("workers", "clients", "actors", "recent_deaths", "dead")},
}


class _Sample(NamedTuple):
    time: float
    calls_per_s: float
    cpu_percent: float
    memory_percent: float


class Feed:
    """Owns the latest status and the history. One thread calls `run`, and requests read it."""

    def __init__(self, query: ClusterQuery) -> None:
        self.query = query
        #: Why the master cannot be reached, or "".
        self.trouble = ""
        self.history: deque[_Sample] = deque(maxlen=int(_HISTORY / _STEP))
        self._report: JsonDict = {"address": query.address, **_EMPTY}
        self._fetched_at = self._cost = 0.0
        self._wanted, self._fetched = threading.Event(), threading.Event()

    def report(self) -> JsonDict:
        """The latest report. If it is stale, a quick master gets a moment to give a new one."""
        # A report on a huge cluster is slow to make, so use at most 5% of the master's time.
        if time.monotonic() - self._fetched_at > max(0.5, 20 * self._cost):
            self._fetched.clear()
            self._wanted.set()
            self._fetched.wait(0 if self.trouble else 0.05)
        return self._report

    def run(self) -> None:
        while True:
            start = time.monotonic()
            try:
                self._report, self.trouble = self.query.status(detail=True), ""
                self._cost = min(time.monotonic() - start, 1.0)
                self._record(totals(self._report))
            except ConnectionError as error:
                self.trouble, self._cost = str(error), 0.0
            self._fetched_at = time.monotonic()
            self._wanted.clear()
            self._fetched.set()
            self._wanted.wait(max(_STEP, 20 * self._cost))

    def _record(self, total: dict[str, Any]) -> None:
        total["time"] = time.time()
        if not self.history or total["time"] - self.history[-1].time >= _STEP:
            self.history.append(_Sample(*(round(total[name], 1) for name in _Sample._fields)))

    def series(self) -> dict[str, list[float]]:
        rows = [row for row in list(self.history) if row.time > time.time() - _HISTORY]
        return {name: [getattr(row, name) for row in rows] for name in _Sample._fields}


def totals(report: JsonDict) -> dict[str, Any]:
    workers = report["workers"]
    summed = (
        "used_cpus",
        "vacant_cpus",
        "used_gpus",
        "vacant_gpus",
        "used_memory",
        "vacant_memory",
        "calls_per_s",
    )
    total: dict[str, Any] = {name: round(sum(w[name] for w in workers), 3) for name in summed}
    busy = sum(worker["cpu_percent"] * worker["total_cpus"] for worker in workers)
    total["cpu_percent"] = busy / (report["total_cpus"] or 1)
    total["memory_percent"] = (
        100 * total["used_memory"] / (total["used_memory"] + total["vacant_memory"] or 1)
    )
    counts = {name: len(report[name]) for name in ("workers", "clients", "actors")}
    return {**total, **counts}
