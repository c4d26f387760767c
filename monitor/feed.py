"""Keeps the master's latest report and list of runs, and an hour of history."""

import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from xrl.remote.cluster_query import ClusterQuery, JsonDict, Unavailable
from xrl.remote.protocol.status_rows import RunRow

T = TypeVar("T")
_STEP, _HISTORY = 5.0, 3600.0
_EMPTY: JsonDict = {
    **dict.fromkeys(("total_cpus", "total_vacant_cpus", "total_deaths"), 0),
    **{key: [] for key in ("workers", "clients", "actors", "recent_deaths", "dead")},
}


class _Sample(NamedTuple):
    time: float  # on the monotonic clock, which nobody can set back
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
        self._runs: list[RunRow] = []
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

    def runs(self) -> list[RunRow]:
        """Every run in brief, oldest first."""
        self.report()
        return self._runs

    def ask(self, question: Callable[[str], T], subject: str) -> T:
        """Ask the master for what is too large to keep here for every run or actor."""
        try:
            if not self.trouble:
                return question(subject)
        except ConnectionError:
            pass
        raise Unavailable("Only the master has this, and it is unreachable.")

    def run(self) -> None:
        while True:
            start = time.monotonic()
            try:
                self._report = self.query.status(detail=True)
                self._runs, self.trouble = self.query.runs(), ""
                self._cost = min(time.monotonic() - start, 1.0)
                self._record(totals(self._report))
            except ConnectionError as error:
                self.trouble, self._cost = str(error), 0.0
            self._fetched_at = time.monotonic()
            self._wanted.clear()
            self._fetched.set()
            self._wanted.wait(max(_STEP, 20 * self._cost))

    def _record(self, total: dict[str, Any]) -> None:
        total["time"] = time.monotonic()
        if not self.history or total["time"] - self.history[-1].time >= _STEP:
            self.history.append(_Sample(*(round(total[name], 1) for name in _Sample._fields)))

    def series(self) -> dict[str, list[float]]:
        now = time.monotonic()
        offset = time.time() - now
        recent = (row for row in list(self.history) if row.time > now - _HISTORY)
        rows = [row._replace(time=round(row.time + offset, 1)) for row in recent]
        return {name: [getattr(row, name) for row in rows] for name in _Sample._fields}


def _one_for_each_memory(workers: list[JsonDict]) -> list[JsonDict]:
    """Workers on one host report the same memory, or with a cgroup's limit, a part of it."""
    distinct = {worker["memory_id"] or worker["id"]: worker for worker in workers}
    return [w for key, w in distinct.items() if "/" not in key or key.split("/")[0] not in distinct]


def totals(report: JsonDict) -> dict[str, Any]:
    workers = report["workers"]
    summed = (
        "used_cpus",
        "vacant_cpus",
        "used_gpus",
        "vacant_gpus",
        "calls_per_s",
    )
    total: dict[str, Any] = {name: round(sum(w[name] for w in workers), 3) for name in summed}
    for name in ("used_memory", "vacant_memory"):
        total[name] = sum(worker[name] for worker in _one_for_each_memory(workers))
    busy = sum(worker["cpu_percent"] * worker["total_cpus"] for worker in workers)
    total["cpu_percent"] = busy / (report["total_cpus"] or 1)
    total["memory_percent"] = (
        100 * total["used_memory"] / (total["used_memory"] + total["vacant_memory"] or 1)
    )
    counts = {name: len(report[name]) for name in ("workers", "clients", "actors")}
    return {**total, **counts}
