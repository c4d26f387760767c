"""`xrl start`, `xrl connect` and `xrl stop`."""

import os
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from xrl.cli import params, records, target
from xrl.remote import auth, settings
from xrl.remote.daemon import Daemon
from xrl.remote.exceptions import ClusterConnectionError
from xrl.remote.launch import stdin_watch
from xrl.remote.system.shortage import ShortageError
from xrl.remote.worker import kept_files, logs, reaper
from xrl.remote.worker.config import WorkerConfig

_DAEMON_LOG_LIMIT = 1 << 20


class _Daemons:
    """Owns the daemons that one `xrl start` or `xrl connect` starts. If one fails, all stop."""

    def __init__(self, token: str, block: bool) -> None:
        self._token, self._block = token, block
        self._started: list[tuple[Daemon, records.Record]] = []

    def start(self, role: str, address: str, **config: Any) -> str:
        log = logs.daemons_log()
        with settings.writing_home():
            log.parent.mkdir(0o700, parents=True, exist_ok=True)
            if log.exists() and log.stat().st_size > _DAEMON_LOG_LIMIT:
                log.replace(log.with_suffix(".old.log"))
            file = log.open("ab")
        with file:
            output = 2 if self._block else file.fileno()
            daemon = Daemon(token=self._token, log=output, ends_with_us=self._block, **config)
        record = records.Record(role, address, daemon.pid, daemon.started)
        self._started.append((daemon, record))
        record.save()
        link = daemon.await_ready()
        record._replace(link=link).save()
        return link

    def start_monitor(self, address: str, host: str, ports: list[int]) -> str:
        try:
            return self.start(
                "monitor", address, monitor={"address": address, "host": host, "ports": ports}
            )
        except ShortageError:
            raise
        except ClusterConnectionError as error:
            raise click.ClickException(
                f"The dashboard cannot start on port {ports[0]}: {error}. "
                "Choose another --monitor-port, or pass --no-monitor."
            ) from None

    def start_worker(self, address: str, cpus: int, flags: dict[str, Any], **more: Any) -> None:
        _remove_stale()
        config = WorkerConfig(
            address,
            self._token,
            reaper.new_folder_path(),
            cpus,
            flags["gpu"],
            flags["bind"],
            flags["advertise"] or "",
            flags["port_range"],
            resources=flags["resources"],
            **more,
        )
        self.start("worker", address, worker=config)

    def stop(self) -> None:
        for _, record in reversed(self._started):
            record.stop()

    def supervise(self) -> None:
        """Wait for a signal, or for a daemon to end."""
        sys.stdout.flush()
        role = "monitor"
        while role == "monitor":  # the cluster does not need it
            pid, status = os.wait()
            # As a container's first process, we also inherit children that are not ours.
            role = next((r.role for daemon, r in self._started if daemon.pid == pid), role)
        if status:
            raise click.ClickException(f"The {role} has died.")


def _remove_stale() -> None:
    """Done by the command, so that its user sees where any actors' files are."""
    for reminder in kept_files.reminders(reaper.bases()):
        click.echo(f"xrl: {reminder}", err=True)
    reaper.remove_stale()


@contextmanager
def _daemons(token: str, block: bool) -> Iterator[_Daemons]:
    daemons, keep = _Daemons(token, block), False

    def terminate(*_: object) -> None:
        # A scheduler may signal twice, and ends the whole job as soon as this process has gone.
        signal.signal(signal.SIGTERM, lambda *_: None)
        sys.exit(0 if block else 1)

    signal.signal(signal.SIGTERM, terminate)
    try:
        yield daemons
        if block:
            daemons.supervise()
        keep = not block
    finally:
        if not keep:
            for number in (signal.SIGTERM, signal.SIGINT):
                signal.signal(number, signal.SIG_IGN)
            daemons.stop()


@click.command()
@click.option(
    "--port", type=params.PORT, default=8010, show_default=True, help="The master's port."
)
@click.option(
    "--cpu-num",
    type=click.IntRange(0, 1 << 20),
    help="CPUs to offer here; 0 starts no worker. [default: all]",
)
@params.worker_flags
@click.option(
    "--liveness-timeout",
    type=float,
    callback=params.liveness,
    default=settings.LIVENESS,
    show_default=True,
    help="Seconds within which a dead peer becomes an error.",
)
@click.option("--monitor/--no-monitor", default=True, help="Whether to start the dashboard.")
@click.option("--monitor-port", type=params.PORT, help="[default: the port plus 100, else any]")
@click.option(
    "--monitor-host",
    metavar="IP",
    default="127.0.0.1",
    show_default=True,
    callback=params.interface,
    help="Where the dashboard listens.",
)
# Accepted for PARL's sake, and ignored: any cluster may hold GPUs.
@click.option("--gpu-cluster", is_flag=True, hidden=True, expose_value=False)
@click.option("--debug", is_flag=True, hidden=True, expose_value=False)
def start(
    port: int, cpu_num: int | None, liveness_timeout: float, block: bool, **flags: Any
) -> None:
    """Start a cluster: a master, and a worker on this host."""
    if cpu_num == 0 and flags["resources"]:
        raise click.UsageError(
            "--cpu-num 0 starts no worker that could offer a --resource. Offer a CPU too, or give "
            "--resource to `xrl connect`."
        )
    everywhere = flags["bind"] == "0.0.0.0"
    local = f"{'localhost' if everywhere else flags['bind']}:{port}"
    token = auth.ensure_token()
    # After a master has died, its worker and its monitor are still here, and rejoin by themselves.
    survivors = {record.role: record for record in records.running() if record.address == local}
    with _daemons(token, block) as daemons:
        try:
            daemons.start(
                "master", local, listen=f"tcp://{flags['bind']}:{port}", liveness=liveness_timeout
            )
        except ShortageError:
            raise
        except ClusterConnectionError as error:
            raise click.ClickException(
                f"Cannot listen on port {port}: {error}. Choose another --port, or if an xrl "
                f"cluster has that one, end it with `xrl stop --port {port}`."
            ) from None
        if cpu_num != 0 and "worker" not in survivors:
            daemons.start_worker(local, cpu_num or 0, flags)
        link = survivors["monitor"].link if "monitor" in survivors else ""
        if flags["monitor"] and not link:
            ports = (
                [flags["monitor_port"]] if flags["monitor_port"] else [min(port + 100, 65535), 0]
            )
            link = daemons.start_monitor(local, flags["monitor_host"], ports)
        dashboard = f"Watch it in a browser:\n    {link}\n" if link else ""
        with target.query(local, None) as query:
            cpus = query.status()["total_cpus"]
        host = flags["advertise"] or (socket.gethostname() if everywhere else flags["bind"])
        public = f"{host}:{port}"
        source = (
            "XRL_TOKEN set as it is here"
            if os.environ.get("XRL_TOKEN")
            else f"a copy of {auth.token_path()}"
        )
        click.echo(
            f"The cluster is running at {public}, with {cpus} CPU{'s' * (cpus != 1)}.\n\n"
            f"{dashboard}Add a worker:\n    xrl connect --address {public}\n"
            f'Use it from Python:\n    xrl.connect("{public}")\n'
            f"Or run a script unchanged:\n    XRL_ADDRESS={public} python train.py\n\n"
            f"Other hosts need {source}. End the cluster with `xrl stop --port {port}`."
        )


@click.command()
@click.option(
    "--address",
    required=True,
    envvar="XRL_ADDRESS",
    metavar="HOST:PORT",
    callback=params.address,
    help="The master's address.",
)
@click.option(
    "--cpu-num", type=click.IntRange(0, 1 << 20), default=0, help="CPUs to offer. [default: all]"
)
@params.worker_flags
@click.option(
    "--exit-after",
    metavar="SECONDS",
    callback=params.seconds,
    help="End once the master has been gone this long. [default: wait for it for ever]",
)
@click.option(
    "--heartbeat-file",
    type=click.Path(dir_okay=False, resolve_path=True),
    help="A file to touch while the worker runs, for a container's probes.",
)
# From `xrl.launch`: the id to take, and the client's Python.
@click.option("--launched", nargs=2, hidden=True)
def connect(
    address: str, cpu_num: int, block: bool, launched: tuple[str, str] | None, **flags: Any
) -> None:
    """Add this host to a cluster, as a worker."""
    more = {name: flags[name] for name in ("exit_after", "heartbeat_file")}
    if launched is None:
        with _daemons(auth.read_token(), block) as daemons:
            daemons.start_worker(address, cpu_num, flags, **more)
            click.echo(f"This host has joined the cluster at {address}. It leaves with `xrl stop`.")
        return
    with _daemons(stdin_watch.accept(python=launched[1]), block) as daemons:
        stdin_watch.watch()
        try:
            daemons.start_worker(address, cpu_num, flags, launch_id=launched[0], **more)
        except ShortageError:
            raise
        except ClusterConnectionError as error:
            raise click.ClickException(
                f"{error}\nIf this host knows the master by another name, launch with `advertise`."
            ) from None


@click.command()
@click.option("--port", type=params.PORT, help="End only the cluster whose master has this port.")
def stop(port: int | None) -> None:
    """End the daemons that were started on this host, with their actors."""
    chosen = [record for record in records.running() if port in (None, record.port)]
    with logs.relaying_records():
        for record in chosen:
            record.stop()
            click.echo(f"Stopped the {record.role} of {record.address}.")
    _remove_stale()
    if not chosen:
        click.echo(
            f"Nothing that xrl started is running here{f' for port {port}' if port else ''}."
        )
