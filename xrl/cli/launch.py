"""`xrl launch`: borrows workers while a command runs, or until it is stopped."""

import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Any

import click

import xrl
from xrl.cli import params, records
from xrl.remote import settings
from xrl.remote.system import processes

if TYPE_CHECKING:
    from xrl.launch import Cluster

_COUNT = click.IntRange(1, 1 << 20)
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGHUP)
_GPUS = click.option("--gpus", type=click.IntRange(0), default=0, help="GPUs for each worker.")


@click.group(subcommand_metavar="BACKEND [FLAGS] [-- COMMAND...]")
def launch() -> None:
    """Borrow workers from Slurm, SSH hosts or Ray.

    They are held while COMMAND runs, with XRL_ADDRESS set for it, or else until Ctrl-C.
    """


def _backend(function: Callable[..., None]) -> click.Command:
    """Makes a subcommand, with the flags that all of them share."""
    shared = [
        click.option("--cpus", type=_COUNT, help="CPUs for each worker."),
        params.resource_flag,
        click.option("--python", metavar="PATH", help="The interpreter on the workers' hosts."),
        click.option(
            "--master",
            metavar="HOST:PORT",
            callback=params.address,
            help="A running master. [default: $XRL_ADDRESS, else start one]",
        ),
        click.option("--port", type=params.PORT, help="The new master's port. [default: any]"),
        click.option(
            "--advertise", metavar="HOST", callback=params.host, help="How to reach the master."
        ),
        click.option(
            "--port-range",
            metavar="A-B",
            callback=params.port_range,
            help="Ports for each worker and its actors.",
        ),
        click.option(
            "--exit-after",
            metavar="SECONDS",
            callback=params.seconds,
            help="How long a worker outlives its master. [default: 30]",
        ),
        click.option(
            "--timeout",
            metavar="SECONDS",
            callback=params.seconds,
            help="How long to wait for the workers. [default: for ever]",
        ),
        click.argument("command", nargs=-1, type=click.UNPROCESSED),
    ]
    # What follows the command's name is its own, even if it looks like a flag of ours.
    command = launch.command(context_settings={"allow_interspersed_args": False})(function)
    for flag in shared:
        flag(command)
    return command


@_backend
@click.option("--workers", type=_COUNT, help="Jobs to submit. [default: use this allocation]")
@_GPUS
@click.option("--partition", help="As for sbatch.")
@click.option("--time", help="As for sbatch.")
@click.option("--mem", help="As for sbatch.")
@click.option("--account", help="As for sbatch.")
@click.option("--option", multiple=True, metavar="NAME[=VALUE]", help="Another sbatch option.")
@click.option("--setup", multiple=True, metavar="LINE", help="A command that each job runs first.")
@click.option("--folder", metavar="PATH", help="A folder that the nodes see, for scripts and logs.")
def slurm(option: tuple[str, ...], **flags: Any) -> None:
    """Workers as Slurm jobs, or on this allocation's nodes."""
    parts = (text.partition("=") for text in option)
    options = {name: value if equals else True for name, equals, value in parts}
    _run_launch(xrl.launch.slurm, options=options, **flags)


@_backend
@click.option("--hosts", metavar="A,B", help="The hosts, as you would name them to ssh.")
@click.option(
    "--hostfile", type=click.Path(exists=True, dir_okay=False), help="Or a file, one on each line."
)
@click.option("--workers", type=_COUNT, help="How many of the hosts to use. [default: all]")
@click.option("--option", multiple=True, metavar="NAME=VALUE", help="As for ssh -o.")
def ssh(hosts: str | None, hostfile: str | None, option: tuple[str, ...], **flags: Any) -> None:
    """One worker on each host, through your own ssh."""
    if (hosts is None) == (hostfile is None):
        raise click.UsageError("Give either --hosts or --hostfile.")
    names = hostfile or [name.strip() for name in (hosts or "").split(",") if name.strip()]
    _run_launch(xrl.launch.ssh, hosts=names, options=[f"-o{text}" for text in option], **flags)


@_backend
@click.option("--workers", type=_COUNT, required=True, help="How many.")
@_GPUS
@click.option("--address", help="Ray's. [default: $RAY_ADDRESS, else the Ray on this host]")
def ray(**flags: Any) -> None:
    """Workers that hold resources of a running Ray cluster."""
    _run_launch(xrl.launch.ray, **flags)


def _run_launch(backend: "Callable[..., Cluster]", command: tuple[str, ...], **flags: Any) -> None:
    if command and not shutil.which(command[0]):  # now, not after the wait in the queue
        raise click.UsageError(f"There is no program {command[0]!r} to run.")
    for number in _STOP_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, lambda number, _: sys.exit(128 + number if command else 0))
    try:
        cluster = backend(connect=False, **{k: v for k, v in flags.items() if v is not None})
    except (xrl.launch.LaunchError, ValueError, ImportError) as error:
        raise click.ClickException(str(error)) from None
    with ExitStack() as stack:
        local = flags["master"] or os.environ.get("XRL_ADDRESS")
        local = local or f"localhost:{settings.split_address(cluster.address)[1]}"
        # So that `xrl status` finds the cluster, and `xrl stop` ends it.
        own = [records.Record("launcher", local, os.getpid(), processes.started_at(os.getpid()))]
        if (master := cluster._master) is not None:
            own.append(records.Record("master", local, master.pid, master.started))
        for record in own:
            stack.callback(record.forget)
        stack.enter_context(cluster)
        for record in own:
            record.save()
        if command:
            sys.exit(_run(command, local))
        click.echo(
            f"The workers have joined the cluster at {cluster.address}. Run a script on them:\n"
            f"    XRL_ADDRESS={cluster.address} python train.py\n"
            "Ctrl-C or `xrl stop` gives them back."
        )
        with suppress(KeyboardInterrupt):
            while True:
                signal.pause()


def _run(command: tuple[str, ...], address: str) -> int:
    # Ctrl-C is the command's, which may want its actors for long enough to save.
    signal.signal(signal.SIGINT, lambda *_: None)
    with subprocess.Popen(command, env={**os.environ, "XRL_ADDRESS": address}) as process:
        for number in (*_STOP_SIGNALS, signal.SIGUSR1):  # on which a trainer saves
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, lambda number, _: process.send_signal(number))
        code = process.wait()
    return code if code >= 0 else 128 - code
