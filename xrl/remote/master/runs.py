"""The runs that clients report. Clients thin their histories, so this only keeps the bytes."""

from dataclasses import dataclass, field

from msgspec.structs import replace

from xrl.remote.master.records import Client
from xrl.remote.protocol import master_messages as m
from xrl.remote.protocol import series
from xrl.remote.protocol.master_messages import MAX_METRICS, MAX_RUNS, RunState
from xrl.remote.protocol.status_rows import RunRow

#: The points of the one curve that a list of runs shows for each.
_SMALL_CURVE = 40


@dataclass(slots=True)
class _Run:
    info: m.RunInfo
    progress: m.RunProgress
    reported_at: float
    peer: str = ""
    metrics: dict[str, bytes] = field(default_factory=dict)
    small_curve: bytes | None = None  # made when it is first asked for


class Runs:
    """Owns the runs, oldest first. `Master` calls it."""

    def __init__(self, clients: dict[str, Client]) -> None:
        self._clients = clients
        self._runs: dict[str, _Run] = {}

    def update(self, peer: str, update: m.RunUpdate, now: float) -> None:
        run, progress = self._runs.get(update.run), update.progress
        # An actor's last update can arrive after its worker's report of its end.
        if peer not in self._clients and progress.state is RunState.RUNNING:
            return
        if run is None:
            if update.info is None or not self._make_room():
                return  # its client sends all of it again before long
            run = self._runs[update.run] = _Run(update.info, progress, now)
        if progress.seconds != run.progress.seconds:
            run.reported_at = now
        run.info, run.progress, run.peer = update.info or run.info, progress, peer
        run.small_curve = None
        for name, points in update.metrics.items():
            if name in run.metrics or len(run.metrics) < MAX_METRICS:
                run.metrics[name] = series.updated(run.metrics.get(name, b""), points)

    def _make_room(self) -> bool:
        if len(self._runs) < MAX_RUNS:
            return True
        ended = [key for key, run in self._runs.items() if run.progress.state != RunState.RUNNING]
        if ended:
            del self._runs[min(ended, key=lambda key: self._runs[key].reported_at)]
        return bool(ended)

    def lose_client(self, peer: str, what: str) -> None:
        for run in self._runs.values():
            if run.peer == peer and run.progress.state is RunState.RUNNING:
                note = f"Its process {what} before the run was over."
                run.progress = replace(run.progress, state=RunState.LOST, note=note)

    def rows(self, wanted: str | None, now: float) -> list[RunRow]:
        """Every run in brief, or the `wanted` one in full."""
        if wanted is not None:
            run = self._runs.get(wanted)
            return [_row(wanted, run, run.info, run.metrics, now)] if run else []
        return [
            _row(key, run, replace(run.info, settings={}), _small_curve(run), now)
            for key, run in self._runs.items()
        ]


def _small_curve(run: _Run) -> dict[str, bytes]:
    name = run.progress.metric
    if run.small_curve is None:
        run.small_curve = series.thinned(run.metrics.get(name, b""), _SMALL_CURVE)
    return {name: run.small_curve}


def _row(key: str, run: _Run, info: m.RunInfo, metrics: dict[str, bytes], now: float) -> RunRow:
    return RunRow(key, info, run.progress, now - run.reported_at, metrics)
