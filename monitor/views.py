"""What each page shows, as plain data. The same data is the JSON API."""

import codecs
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from flask import abort

from xrl.remote.cluster_query import JsonDict, Unavailable, visible, worker_of
from xrl.remote.protocol import worker_messages

from .feed import Feed, totals

PAGE_SIZE = 50
SORTS = ("number", "class", "hostname", "state", "restarts", "cpu_percent", "memory", "running_s")
STATES = ("alive", "waiting", "dead", "all")
_PREVIEW = 8
_LOG_TAIL = 128 << 10
_MATCHES, _LONGEST_MATCH = 500, 2000
#: Parts of a detailed report that are for xrl's own use.
_PRIVATE = {"routes", "libraries"}


def public(record: JsonDict) -> JsonDict:
    return {key: value for key, value in record.items() if key not in _PRIVATE}


def cluster(report: JsonDict) -> JsonDict:
    lists = {key: [*map(public, report[key])] for key in ("workers", "actors", "recent_deaths")}
    return {key: lists.get(key, value) for key, value in report.items() if key != "dead"}


def overview(feed: Feed) -> JsonDict:
    report = feed.report()
    waiting: dict[tuple[str, str], int] = defaultdict(int)
    for actor in report["actors"]:
        if actor["waits_for"]:
            waiting[actor["class"], actor["waits_for"]] += 1
    return {
        "totals": totals(report),
        "waiting": [{"class": c, "waits_for": w, "count": n} for (c, w), n in waiting.items()],
        "recent_deaths": [public(actor) for actor in report["recent_deaths"][:-11:-1]],
    }


def _page(rows: list[JsonDict], query: Mapping[str, str]) -> tuple[list[JsonDict], JsonDict]:
    pages, text = max(math.ceil(len(rows) / PAGE_SIZE), 1), query.get("page", "1")
    if not (text.isascii() and text.isdigit() and len(text) < 9):
        abort(400, "page must be a whole number.")
    page = min(max(int(text), 1), pages)
    shown = [public(row) for row in rows[(page - 1) * PAGE_SIZE : page * PAGE_SIZE]]
    return shown, {"page": page, "pages": pages, "total": len(rows)}


def members(feed: Feed, kind: str, query: Mapping[str, str]) -> JsonDict:
    """Workers or clients, each with its first few actors."""
    report = feed.report()
    actors = defaultdict(list)
    for actor in report["actors"]:
        actors[actor[kind]].append(actor)
    shown, paging = _page(report[f"{kind}s"], query)
    for row in shown:
        own = actors[row["id"]]
        row.update(actors=[*map(public, own[:_PREVIEW])], more_actors=max(len(own) - _PREVIEW, 0))
    return {f"{kind}s": shown, **paging}


def actors(feed: Feed, query: Mapping[str, str]) -> JsonDict:
    report, sort, state = feed.report(), query.get("sort", "number"), query.get("state", "alive")
    if sort.removeprefix("-") not in SORTS or state not in STATES:
        abort(400, f"sort is one of {', '.join(SORTS)}; state is one of {', '.join(STATES)}.")
    rows = [*report["actors"] * (state != "dead"), *report["dead"] * (state in ("dead", "all"))]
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
    shown, paging = _page(rows, query)
    return {"actors": shown, **paging}


def _searchable(actor: JsonDict) -> str:
    fields = (actor[key] or "" for key in ("class", "name", "hostname", "state", "method"))
    return " ".join([f"#{actor['number']}", *fields]).casefold()


def find(feed: Feed, number: int) -> tuple[JsonDict, JsonDict | None]:
    """An actor, and its worker if that is still there."""
    report = feed.report()
    for actor in (*report["actors"], *reversed(report["dead"])):
        if actor["number"] == number:
            return actor, worker_of(report, actor)
    abort(404, f"There is no actor #{number}. The master remembers the last 2,000 dead ones.")


def actor(feed: Feed, number: int) -> JsonDict:
    found, worker = find(feed, number)
    shown: JsonDict = {**public(found), "methods": [], "unavailable": None}
    try:
        profile = feed.query.ask(
            worker, worker_messages.AskProfile(found["id"]), worker_messages.Profile
        )
    except Unavailable as error:
        return {**shown, "unavailable": str(error)}
    methods = sorted(profile.methods, key=lambda method: -method.seconds)
    shown["methods"] = [method._asdict() for method in methods]
    shown.update(calls=profile.sample.calls, busy=profile.sample.busy)
    if found["state"] != "dead":
        shown.update(method=profile.sample.method, running_s=profile.sample.running_s)
        shown.update(running=profile.sample.running, queued=profile.sample.queued)
    return shown


def _text(data: bytes, final: bool) -> tuple[str, int]:
    """Also how many bytes that used: a character cut in two waits for its other half."""
    text, used = codecs.utf_8_decode(data, "replace", final)
    return visible(text.replace("\r\n", "\n")), used


def log(feed: Feed, number: int, offset: int | None) -> JsonDict:
    found, worker = find(feed, number)
    chunk = feed.query.ask(
        worker, worker_messages.AskLog(found["id"], -_LOG_TAIL), worker_messages.LogChunk
    )
    # A reader that has fallen behind skips ahead, so that no log can swamp a browser.
    skip = min(max((offset or 0) - chunk.start, 0), len(chunk.data))
    text, used = _text(chunk.data[skip:], final=found["state"] == "dead")
    start = chunk.start + skip
    return {"text": text, "start": start, "next": start + used, "incarnation": chunk.incarnation}


def whole_log(feed: Feed, number: int) -> Iterator[bytes]:
    found, worker = find(feed, number)
    return (chunk.data for chunk in feed.query.whole_log(worker, found["id"], None))


def search(feed: Feed, number: int, wanted: str) -> JsonDict:
    """The lines of the whole log that hold `wanted`, in any letter case."""
    matches: list[str] = []
    total, wanted = 0, wanted.lower()
    for line in _lines(whole_log(feed, number)):
        if (at := line.lower().find(wanted)) >= 0:
            total += 1
            if total <= _MATCHES:
                start = max(at - _LONGEST_MATCH // 2, 0)
                matches.append(visible(line[start : start + _LONGEST_MATCH].rstrip("\r")))
    return {"matches": matches, "total": total}


def _lines(chunks: Iterator[bytes]) -> Iterator[str]:
    rest: Any = ""
    for text in codecs.iterdecode(chunks, "utf-8", "replace"):
        *lines, rest = (rest + text).split("\n")
        yield from lines
        if len(rest) > 1 << 20:  # an endless line is searched in pieces
            yield rest
            rest = ""
    if rest:
        yield rest
