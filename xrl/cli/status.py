"""`xrl status`."""

import json
import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from datetime import timedelta
from typing import Any

import click

from xrl.cli import records, target
from xrl.remote import settings


@click.command()
@target.flags
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option("--watch", is_flag=True, help="Show it afresh every second, until Ctrl-C.")
def status(address: str | None, port: int | None, as_json: bool, watch: bool) -> None:
    """Show a cluster's workers, clients, actors and submitted runs, and who holds what."""
    from rich.console import Console

    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 200
    with target.query(address, port) as query:
        report: dict[str, Any] | str = query.status()
        while True:
            with console:  # one write, so that the screen does not flicker
                if watch:
                    console.clear()
                if isinstance(report, str):
                    console.print(report)
                elif as_json:
                    click.echo(json.dumps(report, indent=None if watch else 2))
                else:
                    _show(console, report)
            if not watch:
                return
            time.sleep(1)
            try:
                report = query.status()
            except ConnectionError as error:
                report = json.dumps({"error": str(error)}) if as_json else str(error)


def _show(console: Any, report: dict[str, Any]) -> None:
    free, total = report["total_vacant_cpus"], report["total_cpus"]
    console.print(f"Cluster at {report['address']}: {free:g} of {total:g} CPUs free")
    for record in records.running():
        if record.link and target.is_local(report["address"], {record.port}):
            console.print(f"Dashboard: {record.link}", soft_wrap=True)
    tables = [
        _table(
            "Workers",
            "host, address, CPUs used, GPUs used, memory used, actors",
            map(_worker, report["workers"]),
        ),
        *_gpu_tables(report),
        *_resource_tables(report),
        _table(
            "Clients", "user, host, pid, script, actors, state", map(_client, report["clients"])
        ),
        *_holder_tables(report),
        _table(
            "Actors",
            "#, class, name, state, host, pid, CPUs, GPUs, memory, running",
            map(_actor, report["actors"]),
        ),
    ]
    if report["recent_deaths"]:
        deaths = (
            [a[key] for key in ("number", "class", "hostname", "death")]
            for a in report["recent_deaths"][-10:]
        )
        tables.append(_table("Recent deaths", "#, class, host, cause", deaths))
    for table in tables:
        console.print()
        console.print(table)


def _holder_tables(report: dict[str, Any]) -> list[Any]:
    """Who holds what. Those that would be empty are left out."""
    programs = (
        [p["user"], p["program"], p["cpus"], p["gpus"], p["actor_num"], p["waiting"] or None]
        for p in report["programs"]
    )
    waiting = Counter(
        (a["user"], a["program"], a["waits_for"], a["held_by"])
        for a in report["actors"]
        if a["held_by"]
    )
    detached = (
        [a[key] for key in ("name", "user", "class", "state", "hostname", "restarts")]
        for a in report["actors"]
        if a["detached"] and a["name"] and not a["command"]
    )
    ended = [run for run in report["submitted"] if run["state"] == "dead"]
    living = [run for run in report["submitted"] if run["state"] != "dead"]
    latest = sorted(ended, key=lambda run: -run["died_s_ago"])[-10:]
    tables = [
        _table("Slots", "user, program, CPUs, GPUs, actors, waiting", programs),
        _table(
            "Waiting",
            "actors, user, program, waits for, slots held by",
            ([count, *request] for request, count in waiting.items()),
        ),
        _table("Detached actors", "name, user, class, state, host, restarts", detached),
        _table("Submitted runs", "name, user, state, host, command", map(_run, latest + living)),
    ]
    return [table for table in tables if not isinstance(table, str)]


def _run(run: dict[str, Any]) -> list[object]:
    state = run["state"]
    if state == "dead":
        state = f"{run['death']}, {timedelta(seconds=int(run['died_s_ago']))} ago"
    return [run["name"], run["user"], state, run["hostname"], run["command"]]


def _gpu_tables(report: dict[str, Any]) -> list[Any]:
    """One table if any worker has measured GPUs, else none."""
    size = settings.format_size
    rows = [
        [
            worker["hostname"],
            gpu["id"],
            gpu["name"],
            None if gpu["percent"] is None else f"{gpu['percent']}%",
            gpu["total_memory"] and f"{size(gpu['used_memory'])} of {size(gpu['total_memory'])}",
        ]
        for worker in report["workers"]
        for gpu in worker["gpus"]
    ]
    return [_table("GPUs", "host, GPU, name, load, memory used", rows)] if rows else []


def _resource_tables(report: dict[str, Any]) -> list[Any]:
    """One table if any worker offers resources, else none."""
    holders = defaultdict(list)
    for actor in report["actors"]:
        if actor["state"] in ("starting", "running", "stopping"):
            for name in actor["resources"]:
                holders[actor["worker"], name].append(f"#{actor['number']}")
    rows = [
        [
            name,
            worker["hostname"],
            worker["address"],
            f"{worker['used_resources'][name]} of {total}",
            " ".join(holders[worker["id"], name]),
        ]
        for worker in report["workers"]
        for name, total in worker["total_resources"].items()
    ]
    return [_table("Resources", "name, host, address, used, by actors", rows)] if rows else []


def _table(title: str, columns: str, rows: Iterable[Iterable[object]]) -> Any:
    from rich.table import Table

    table = Table(title=title, title_justify="left", title_style="bold", box=None)
    for column in columns.split(", "):
        table.add_column(column, overflow="fold")
    for row in rows:
        table.add_row(*map(_text, row))
    return table if table.row_count else f"{title}: none"


def _text(value: object) -> str:
    """Names come from users, and must not drive the terminal."""
    return "".join(
        c if c.isprintable() else repr(c)[1:-1] for c in str("" if value is None else value)
    )


def _worker(worker: dict[str, Any]) -> list[object]:
    used, vacant = worker["used_memory"], worker["vacant_memory"]
    return [
        worker["hostname"],
        worker["address"],
        f"{worker['used_cpus']:g} of {worker['total_cpus']:g}",
        f"{worker['used_gpus']:g} of {worker['used_gpus'] + worker['vacant_gpus']:g}",
        f"{settings.format_size(used)} of {settings.format_size(used + vacant)}",
        worker["actor_num"],
    ]


def _client(client: dict[str, Any]) -> list[object]:
    keys, state = ("user", "client_hostname", "pid", "file_path", "actor_num"), "connected"
    if (away := client["cut_off_s"]) is not None:
        left = max(client["reconnect_grace"] - away, 0)
        state = f"cut off for {away:.0f} s; its actors end in {left:.0f} s"
    return [*(client[key] for key in keys), state]


def _actor(actor: dict[str, Any]) -> list[object]:
    state = f"waiting for {actor['waits_for']}" if actor["waits_for"] else actor["state"]
    memory = actor["memory"] and settings.format_size(actor["memory"])
    running = actor["method"] and f"{actor['method']} for {actor['running_s']:.0f} s"
    if actor["running"] > 1:
        running += f", and {actor['running'] - 1} more"
    if running and actor["queued"]:
        running += f"; {actor['queued']} queued"
    where = [actor["hostname"], actor["pid"], actor["n_cpu"], ",".join(actor["gpus"])]
    return [actor["number"], actor["class"], actor["name"], state, *where, memory, running]
