"""`xrl status`."""

import json
from collections.abc import Iterable
from typing import Any

import click

from xrl.cli import params, records
from xrl.remote.wire import settings


def fetch(address: str) -> dict[str, Any]:
    from xrl.remote.wire.control import Inquiry

    with Inquiry(address, settings.read_token()) as inquiry:
        return {"address": address, **inquiry.status()}


def _joined_here(worker: records.Record, master_ports: set[int]) -> bool:
    host, port = settings.split_address(worker.address)
    return port in master_ports and params.own_address(host) is not None


def choose_address(address: str | None, port: int | None) -> str:
    if address and not port:
        return address
    running = [record for record in records.running() if port in (None, record.port)]
    masters = {record.port for record in running if record.role == "master"}
    # A worker may know this host's own master by another name.
    found = sorted(
        {r.address for r in running if r.role == "master" or not _joined_here(r, masters)}
    )
    if len(found) == 1 or (port and not found):
        return found[0] if found else f"localhost:{port}"
    if found:
        raise click.ClickException(
            f"This host is in several clusters ({', '.join(found)}). Choose with --address."
        )
    raise click.ClickException(
        "No cluster was started on this host. Give --address HOST:PORT, or run `xrl start`."
    )


@click.command()
@click.option(
    "--address",
    envvar="XRL_ADDRESS",
    metavar="HOST:PORT",
    callback=params.address,
    help="The master's address. [default: this host's cluster]",
)
@click.option("--port", type=params.PORT, help="Which of this host's clusters.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def status(address: str | None, port: int | None, as_json: bool) -> None:
    """Show a cluster's workers, clients and actors."""
    report = fetch(choose_address(address, port))
    if as_json:
        click.echo(json.dumps(report, indent=2))
    else:
        _show(report)


def _show(report: dict[str, Any]) -> None:
    from rich.console import Console

    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 200
    free, total = report["total_vacant_cpus"], report["total_cpus"]
    console.print(f"Cluster at {report['address']}: {free:g} of {total:g} CPUs free")
    tables = [
        _table(
            "Workers",
            "host, address, CPUs used, GPUs used, memory used, actors",
            map(_worker, report["workers"]),
        ),
        _table("Clients", "host, pid, script, actors", map(_client, report["clients"])),
        _table(
            "Actors", "#, class, name, state, host, pid, CPUs, GPUs", map(_actor, report["actors"])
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
    return [client[key] for key in ("client_hostname", "pid", "file_path", "actor_num")]


def _actor(actor: dict[str, Any]) -> list[object]:
    state = f"waiting for {actor['waits_for']}" if actor["waits_for"] else actor["state"]
    where = [actor["hostname"], actor["pid"], actor["n_cpu"], ",".join(actor["gpus"])]
    return [actor["number"], actor["class"], actor["name"], state, *where]
