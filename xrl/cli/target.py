"""Which cluster a command is about."""

import os
from typing import TYPE_CHECKING

import click

from xrl.cli import params, records
from xrl.remote import settings
from xrl.remote.system import shortage
from xrl.remote.worker import reaper

if TYPE_CHECKING:
    from xrl.remote.cluster_query import ClusterQuery


def flags(command: params.F) -> params.F:
    port = click.option("--port", type=params.PORT, help="Which of this host's clusters.")
    address = click.option(
        "--address",
        envvar="XRL_ADDRESS",
        metavar="HOST:PORT",
        help="The master's address. [default: this host's cluster]",
    )
    return address(port(command))


def query(address: str | None, port: int | None) -> "ClusterQuery":
    from xrl.remote.cluster_query import ClusterQuery

    shortage.require(descriptors=12, threads=3)  # without them, ZeroMQ would abort the command
    return ClusterQuery(choose(address, port))


def choose(address: str | None, port: int | None) -> str:
    if address and not port:
        try:
            return (
                address
                if address in _private()
                else "{}:{}".format(*settings.split_address(address))
            )
        except ValueError as error:
            raise click.BadParameter(str(error), param_hint="--address") from None
    running = [record for record in records.running() if port in (None, record.port)]
    masters = {record.port for record in running if record.role == "master"}
    # A worker may know this host's own master by another name.
    found = sorted(
        {r.address for r in running if r.role == "master" or not is_local(r.address, masters)}
    )
    found = found or ([f"localhost:{port}"] if port else _private())
    if len(found) == 1:
        return found[0]
    if found:
        raise click.ClickException(
            f"This host is in several clusters ({', '.join(found)}). Choose with --address."
        )
    raise click.ClickException(
        "No cluster was started on this host. Give --address HOST:PORT, or run `xrl start`."
    )


def is_local(address: str, ports: set[int]) -> bool:
    """Whether `address` is one of these ports of this host, under any of its names."""
    if address.startswith("ipc://"):
        return False
    host, port = settings.split_address(address)
    return port in ports and params.own_address(host) is not None


def _private() -> list[str]:
    """The private clusters of this user's running programs."""
    sockets = (os.path.join(folder, "master") for folder in reaper.folders_in_use())
    return sorted(f"ipc://{path}" for path in sockets if os.path.exists(path))
