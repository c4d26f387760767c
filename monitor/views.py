"""What each page shows, as plain data. The same data is the JSON API."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import TypeVar

from flask import abort

from xrl.remote.cluster_query import JsonDict, Unavailable, worker_of
from xrl.remote.protocol import worker_messages
from xrl.remote.protocol.status_rows import RunRow

from .feed import Feed, totals

T = TypeVar("T")
PAGE_SIZE = 50
SORTS = ("number", "class", "hostname", "state", "restarts", "cpu_percent", "memory", "running_s")
STATES = ("alive", "waiting", "failed", "dead", "all")
_PREVIEW = 8
#: Parts of a detailed report that are for xrl's own use.
_PRIVATE = {"routes", "libraries", "memory_id"}


def public(record: JsonDict) -> JsonDict:
    return {key: value for key, value in record.items() if key not in _PRIVATE}


def cluster(report: JsonDict) -> JsonDict:
    listed = "workers", "actors", "submitted", "recent_deaths"
    lists = {key: [*map(public, report[key])] for key in listed}
    return {key: lists.get(key, value) for key, value in report.items() if key != "dead"}


def overview(feed: Feed) -> JsonDict:
    report = feed.report()
    waiting: dict[tuple[str, ...], list[float]] = defaultdict(list)
    fields = "class", "waits_for", "held_by"
    for actor in report["actors"]:
        if actor["waits_for"]:
            waiting[tuple(actor[key] for key in fields)].append(actor["waiting_s"])
    return {
        "totals": totals(report),
        "waiting": [
            dict(zip(fields, request, strict=True), count=len(seconds), waiting_s=max(seconds))
            for request, seconds in waiting.items()
        ],
        "recent_deaths": [public(actor) for actor in report["recent_deaths"][:-11:-1]],
        "total_deaths": report["total_deaths"],
    }


def whole_number(query: Mapping[str, str], name: str) -> int | None:
    text = query.get(name)
    if text is not None and not (text.isascii() and text.isdigit() and len(text) < 16):
        abort(400, f"{name} must be a whole number.")
    return None if text is None else int(text)


def paged(rows: list[T], query: Mapping[str, str]) -> tuple[list[T], JsonDict]:
    pages = max(math.ceil(len(rows) / PAGE_SIZE), 1)
    page = min(whole_number(query, "page") or 1, pages)
    shown = rows[(page - 1) * PAGE_SIZE : page * PAGE_SIZE]
    return shown, {"page": page, "pages": pages, "total": len(rows)}


def in_run(actors: Iterable[JsonDict], run: RunRow) -> list[JsonDict]:
    return [actor for actor in actors if actor["run"] == run.id or actor["id"] == run.info.actor]


def members(feed: Feed, kind: str, query: Mapping[str, str]) -> JsonDict:
    """Workers or clients, each with its first few actors."""
    report = feed.report()
    actors = defaultdict(list)
    for actor in report["actors"]:
        actors[actor[kind]].append(actor)
    rows, paging = paged(report[f"{kind}s"], query)
    shown = [*map(public, rows)]
    for row in shown:
        own = actors[row["id"]]
        row.update(actors=[*map(public, own[:_PREVIEW])], more_actors=max(len(own) - _PREVIEW, 0))
    return {f"{kind}s": shown, **paging}


def clients(feed: Feed, query: Mapping[str, str]) -> JsonDict:
    """The connected programs, and all else that holds slots. Each of those lists is cut short."""
    report = feed.report()
    detached = [a for a in report["actors"] if a["detached"] and a["name"] and not a["command"]]
    submitted = sorted(reversed(report["submitted"]), key=lambda run: run["state"] == "dead")
    return {
        **members(feed, "client", query),
        "programs": report["programs"][:PAGE_SIZE],
        "detached": [*map(public, detached[:PAGE_SIZE])],
        "submitted": [*map(public, submitted[:PAGE_SIZE])],
    }


def actors(feed: Feed, query: Mapping[str, str]) -> JsonDict:
    report, sort, state = feed.report(), query.get("sort", "number"), query.get("state", "alive")
    if sort.removeprefix("-") not in SORTS or state not in STATES:
        abort(400, f"sort is one of {', '.join(SORTS)}; state is one of {', '.join(STATES)}.")
    with_dead = state in ("failed", "dead", "all")
    rows = [*report["actors"] * (state != "dead"), *report["dead"] * with_dead]
    if state == "failed":
        rows = [actor for actor in rows if actor["failures"]]
    if wanted := query.get("run"):
        run = next((run for run in feed.runs() if run.id == wanted), None)
        rows = in_run(rows, run or abort(404, "There is no run with that id."))
    if state == "waiting":
        rows = [actor for actor in rows if actor["state"] == state]
    for kind in ("worker", "client"):
        if wanted := query.get(kind):
            known = (*(row["id"] for row in report[f"{kind}s"]), *(a[kind] for a in report["dead"]))
            if wanted not in known:
                abort(404, f"There is no {kind} with that id.")
            rows = [actor for actor in rows if actor[kind] == wanted]
    for word in query.get("q", "").casefold().split()[:10]:
        rows = [actor for actor in rows if word in _searchable(actor)]
    key = sort.removeprefix("-")
    rows.sort(key=lambda actor: (actor[key] is not None, actor[key]), reverse=sort != key)
    shown, paging = paged(rows, query)
    return {"actors": [*map(public, shown)], **paging}


def _searchable(actor: JsonDict) -> str:
    keys = "class", "name", "hostname", "state", "method", "user", "program"
    return " ".join([f"#{actor['number']}", *(actor[key] or "" for key in keys)]).casefold()


def find(feed: Feed, number: int, query: Mapping[str, str]) -> tuple[JsonDict, JsonDict | None]:
    """An actor, and its worker if that is still there. An `id` counts for more than a number."""
    report, wanted = feed.report(), query.get("id")
    for actor in (*report["actors"], *reversed(report["dead"])):
        if actor["id"] == wanted if wanted else actor["number"] == number:
            return actor, worker_of(report, actor)
    abort(
        404,
        f"The master knows no {'such actor' if wanted else f'actor #{number}'}. It forgets dead "
        "actors when it restarts, and otherwise remembers the last 2,000.",
    )


def actor(feed: Feed, number: int, query: Mapping[str, str]) -> JsonDict:
    found, worker = find(feed, number, query)
    shown: JsonDict = {**public(found), "methods": [], "deaths": [], "unavailable": None}
    shown["runs"] = [{"id": r.id, "name": r.info.name} for r in feed.runs() if in_run([found], r)]
    if found["failures"] or found["incarnation"]:
        with suppress(Unavailable):  # its latest death is in the report
            shown["deaths"] = feed.ask(feed.query.deaths, found["id"])[::-1]
    try:
        profile = feed.query.ask(
            worker, worker_messages.AskProfile(found["id"]), worker_messages.Profile
        )
    except Unavailable as error:
        return {**shown, "unavailable": str(error)}
    methods = sorted(profile.methods, key=lambda method: -method.seconds)
    shown["methods"] = [method._asdict() for method in methods]
    shown.update(calls=profile.sample.calls, errors=profile.sample.errors, busy=profile.sample.busy)
    if found["state"] != "dead":
        shown.update(method=profile.sample.method, running_s=profile.sample.running_s)
        shown.update(running=profile.sample.running, queued=profile.sample.queued)
    return shown
