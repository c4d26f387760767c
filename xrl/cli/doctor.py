"""`xrl doctor`: tries what a client on this host would need, and says how to mend what fails."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

import click

from xrl.cli import target
from xrl.remote import auth, settings
from xrl.remote.system import processes

if TYPE_CHECKING:
    from xrl.remote.cluster_query import ClusterQuery, JsonDict

OK, WARNING, FAILED = "ok", "warning", "FAILED"
Finding = tuple[str, str]
_ACTORS_TRIED = 8
_ADVICE = (
    "If that is not this worker's address, restart it with --advertise HOST. If a firewall is in "
    "the way, restart it with --port-range A-B, and open those ports."
)


@click.command()
@target.flags
def doctor(address: str | None, port: int | None) -> None:
    """Check the token, versions, and that every worker's ports can be reached from here."""
    from xrl.remote.cluster_query import visible

    failures = 0
    for verdict, text in _examine(target.choose(address, port)):
        failures += verdict == FAILED
        colour = {OK: "green", WARNING: "yellow", FAILED: "red"}[verdict]
        click.echo(f"{click.style(f'{verdict:8}', fg=colour)}{visible(text)}")
    if failures:
        raise click.ClickException(f"{failures} of the checks failed.")


def _examine(address: str) -> Iterator[Finding]:
    try:
        with target.query(address, None) as query:
            yield from _token_file(address)
            report = query.status(detail=True)
            yield OK, f"The master at {address} answers, and accepts our token and xrl release."
            if not report["workers"]:
                yield WARNING, f"There are no workers. Add one: xrl connect --address {address}"
            ours = settings.library_versions()

            def check(worker: "JsonDict") -> list[Finding]:
                return [*_versions(worker, ours), *_ports(query, report, worker)]

            with ThreadPoolExecutor(16) as pool:
                for findings in pool.map(check, report["workers"]):
                    yield from findings
    except ConnectionError as error:
        yield FAILED, str(error)


def _token_file(address: str) -> Iterator[Finding]:
    path = auth.token_path()
    if address.startswith("ipc://"):
        yield OK, "A private cluster needs no token."
    elif os.environ.get("XRL_TOKEN", "").strip():
        yield OK, "The token comes from XRL_TOKEN."
    elif os.stat(path).st_mode & 0o077:
        yield WARNING, f"Other users can read the token, and so run code as you: chmod 600 {path}"
    else:
        yield OK, f"The token comes from {path}."


def _versions(worker: "JsonDict", ours: dict[str, str]) -> Iterator[Finding]:
    name, python = worker["hostname"], settings.python_version()
    differences = settings.library_differences(ours, worker["libraries"])
    if worker["python"] != python:
        yield FAILED, f"{name} runs Python {worker['python']}. Restart its worker under {python}."
    elif differences and worker["libraries"]:
        yield WARNING, f"Libraries differ on {name}: {differences}. Install the same versions."
    else:
        yield OK, f"{name} has the same Python and libraries."


def _ports(query: "ClusterQuery", report: "JsonDict", worker: "JsonDict") -> Iterator[Finding]:
    from xrl.remote.cluster_query import NoAnswer, Unavailable
    from xrl.remote.protocol import worker_messages

    name = worker["hostname"]
    if not _over_tcp(worker["routes"]):
        yield OK, f"{name} opens no network port."
        return
    actors = [actor for actor in report["actors"] if actor["worker"] == worker["id"]]
    routes = [route for actor in actors[:_ACTORS_TRIED] for route in _over_tcp(actor["routes"])]
    closed = _unreachable(query, _over_tcp(worker["routes"]))
    try:
        routes.append(query.ask(worker, worker_messages.OpenPort(), worker_messages.PortOpen).route)
    except Unavailable as error:
        if closed and isinstance(error, NoAnswer):
            yield FAILED, f"The worker on {name} cannot be reached at {closed[0]}. {_ADVICE}"
            return
        yield FAILED, f"A new actor on {name} would get no port: {error}"
    is_tunnel = settings.is_loopback(query.master.ip) and report["host_id"] != processes.host_id()
    if closed and is_tunnel:
        yield OK, f"{name} is reached through the master's port, as usual behind a tunnel."
    elif closed := closed or _unreachable(query, routes):
        detour = "so calls to it go through the master's port, which is slower"
        yield WARNING, f"{name} cannot be reached at {', '.join(closed)}, {detour}. {_ADVICE}"
    elif routes:
        yield OK, f"The ports of {name} can be reached."


def _over_tcp(routes: list[str]) -> list[str]:
    return [route for route in routes if route.startswith("tcp:")]


def _unreachable(query: "ClusterQuery", routes: list[str]) -> list[str]:
    from xrl.remote.transport.zmq_channel import DialedChannel

    with query.loop.changing():
        channels = []
        for route in routes:
            _, host, port = route.split(":")
            host = host or query.master.ip
            channels.append(
                DialedChannel(query.loop, host, int(port), query.token, settings.LIVENESS)
            )
    query.loop.wait(lambda: all(c.opened or c.closed for c in channels), 3)
    with query.loop.changing():
        for channel in channels:
            channel.close()
    return [channel.address for channel in channels if not channel.opened]
