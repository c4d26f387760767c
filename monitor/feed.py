"""Keeps the master's latest report, and an hour of history. Pages never wait for the master."""

import threading
import time
from collections import deque
from typing import Any

from xrl.remote.cluster_query import ClusterQuery, JsonDict

_STEP, _HISTORY = 5.0, 3600.0
_EMPTY: JsonDict = {
    **dict.fromkeys(("total_cpus", "total_vacant_cpus", "total_deaths"), 0),
    **{key: [] for key in ("workers", "clients", "actors", "recent_deaths", "dead")},
}


class Feed:
    def __init__(self, query: ClusterQuery) -> None:
        self.query = query
        #: Why the master cannot be reached, or "".
        self.trouble = ""
        self.history: deque[tuple[float, ...]] = deque(maxlen=int(_HISTORY / _STEP))
        self._report: JsonDict = {"address": query.address, **_EMPTY}
        self._fetched_at = self._cost = 0.0
        self._wanted, self._fetched = threading.Event(), threading.Event()

    def report(self) -> JsonDict:
        """The latest report. If it is stale, a quick master gets a moment to give a new one."""
        # A report on a huge cluster takes the master's time, so it may have a twentieth of that.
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

    def _record(self, now: dict[str, Any]) -> None:
        if not self.history or time.time() - self.history[-1][0] >= _STEP:
            figures = (
                round(now[name], 1) for name in ("calls_per_s", "cpu_percent", "memory_percent")
            )
            self.history.append((round(time.time(), 1), *figures))

    def series(self) -> dict[str, list[float]]:
        rows = [row for row in list(self.history) if row[0] > time.time() - _HISTORY]
        names = ("time", "calls_per_s", "cpu_percent", "memory_percent")
        return {name: [row[index] for row in rows] for index, name in enumerate(names)}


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
