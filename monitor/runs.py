"""What the pages about runs show, as plain data. The same data is the JSON API."""

import math
from collections.abc import Mapping, Sequence

from flask import abort

from xrl.remote.cluster_query import JsonDict
from xrl.remote.protocol import series
from xrl.remote.protocol.master_messages import MAX_RUNS, RunState
from xrl.remote.protocol.status_rows import RunRow

from .feed import Feed
from .views import in_run, paged, public

STATES = ("all", *(state.value for state in RunState))
#: As many as the charts have colours.
MOST_COMPARED = 10
_ACTORS_SHOWN = 24


def _finite(value: float | None) -> float | None:
    """JSON has no NaN or infinity."""
    return value if value is not None and math.isfinite(value) else None


def _curve(data: bytes) -> dict[str, list[float | None]]:
    named = zip(("step", "seconds", "value"), series.columns(data), strict=True)
    return {name: [*map(_finite, column)] for name, column in named}


def _latest(data: bytes) -> float | None:
    values = series.columns(series.thinned(data, 2))[2]
    return _finite(values[-1]) if values else None


def _summary(row: RunRow) -> JsonDict:
    info, progress = row.info, row.progress
    data = row.metrics.get(progress.metric, b"")
    return {
        "id": row.id,
        "name": info.name,
        "state": progress.state.value,
        "error": progress.note or None,
        "user": info.user,
        "program": info.program,
        "algorithm": info.algorithm or None,
        "env": info.env or None,
        "step": _finite(progress.step),
        "seconds": _finite(progress.seconds),
        "progress": _finite(progress.fraction),
        "steps_per_s": _finite(progress.steps_per_s),
        "reported_s_ago": row.reported_s_ago,
        "metric": progress.metric or None,
        "value": _latest(data),
    }


def _with_curve(row: RunRow) -> JsonDict:
    return {**_summary(row), "curve": _curve(row.metrics.get(row.progress.metric, b""))}


def _ordered(feed: Feed) -> list[RunRow]:
    """Those that are running, and then the others; of each, the newest first."""
    return sorted(reversed(feed.runs()), key=lambda row: row.progress.state != RunState.RUNNING)


def newest(feed: Feed, count: int) -> JsonDict:
    """The first runs, and apart from them the failed ones, which later runs must not hide."""
    rows = _ordered(feed)
    failed = [row for row in rows if row.progress.state in (RunState.FAILED, RunState.LOST)]
    failed.sort(key=lambda row: row.reported_s_ago)
    return {
        "runs": [*map(_with_curve, rows[:count])],
        "more_runs": max(len(rows) - count, 0),
        "failed_runs": [*map(_summary, failed[:count])],
        "total_failed_runs": len(failed),
    }


def runs(feed: Feed, query: Mapping[str, str]) -> JsonDict:
    if (state := query.get("state", "all")) not in STATES:
        abort(400, f"state is one of {', '.join(STATES)}.")
    rows = [row for row in _ordered(feed) if state in ("all", row.progress.state)]
    for word in query.get("q", "").casefold().split()[:10]:
        rows = [row for row in rows if word in _searchable(row)]
    shown, paging = paged(rows, query)
    return {"runs": [*map(_with_curve, shown)], **paging}


def _searchable(row: RunRow) -> str:
    return " ".join([row.info.name, row.info.algorithm, row.info.env, row.info.user]).casefold()


def _find(feed: Feed, run_id: str) -> RunRow:
    if not (rows := feed.ask(feed.query.runs, run_id)):
        abort(
            404,
            f"There is no such run. The master remembers {MAX_RUNS}, and when it restarts it "
            "forgets those whose programs have ended.",
        )
    return rows[0]


def _details(row: RunRow) -> JsonDict:
    return {
        **_summary(row),
        "settings": row.info.settings,
        "latest": {name: _latest(data) for name, data in row.metrics.items()},
        "time": {name: _finite(x) or 0.0 for name, x in row.progress.phases.items()},
    }


def run(feed: Feed, run_id: str) -> JsonDict:
    row, report = _find(feed, run_id), feed.report()
    actors = in_run((*report["actors"], *reversed(report["dead"])), row)
    actors.sort(key=lambda actor: not actor["failures"])
    shown = [*map(public, actors[:_ACTORS_SHOWN])]
    return {**_details(row), "actors": shown, "more_actors": len(actors) - len(shown)}


def metrics(feed: Feed, run_id: str) -> JsonDict:
    return {name: _curve(data) for name, data in _find(feed, run_id).metrics.items()}


def compare(feed: Feed, ids: Sequence[str]) -> JsonDict:
    ids = [*dict.fromkeys(ids)]
    if not 0 < len(ids) <= MOST_COMPARED:
        abort(400, f"Tick from 1 to {MOST_COMPARED} runs to compare, not {len(ids)}.")
    chosen = [_details(_find(feed, run_id)) for run_id in ids]
    names = dict.fromkeys(name for each in chosen for name in each["settings"])
    differing = [n for n in names if len({each["settings"].get(n) for each in chosen}) > 1]
    return {"runs": chosen, "differing_settings": differing}
