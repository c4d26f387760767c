"""Borrow workers from Slurm, from SSH hosts or from Ray, for as long as a `with` block lasts.

Each function starts a master if there is none, connects to it, and waits for the workers. Each
also takes these arguments:

    master: HOST:PORT. By default the one in use, else $XRL_ADDRESS, else a new one here.
    port: The port of a new master. By default any free one.
    advertise: The host name or address by which workers reach the master.
    port_range: (FIRST, LAST): the ports on which each worker and its actors may listen.
    resources: Your own counted resources that each worker offers, such as {"robot": 1}.
    exit_after: Seconds without a master after which a worker ends. 30 by default.
    wait, timeout: As for `Cluster.scale`.
    connect: False leaves this process unconnected, to hold workers for other programs.
"""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from xrl import _checks
from xrl._checks import NONE, check
from xrl.remote.launch import checks
from xrl.remote.launch.backend import LaunchError
from xrl.remote.launch.backends.ray import Ray
from xrl.remote.launch.backends.slurm import Slurm
from xrl.remote.launch.backends.srun import Srun
from xrl.remote.launch.backends.ssh import Ssh
from xrl.remote.launch.cluster import Cluster, Shared
from xrl.remote.launch.hostfile import read_hosts

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["Cluster", "LaunchError", "ray", "slurm", "ssh"]


def slurm(
    workers: int | None = None,
    cpus: int | None = None,
    *,
    gpus: int = 0,
    partition: str | None = None,
    time: str | int | None = None,
    mem: str | int | None = None,
    account: str | None = None,
    options: Mapping[str, str | int | bool] | None = None,
    setup: Sequence[str] = (),
    folder: str | os.PathLike[str] | None = None,
    python: str | os.PathLike[str] | None = None,
    **shared: "Unpack[Shared]",
) -> Cluster:
    """Workers as Slurm jobs, or on the nodes of the allocation that this process is in.

    Args:
        workers: How many jobs. None submits none, and runs a worker on each node by `srun`.
        cpus: For each worker. By default 1 for a job, and all that it has of an allocated node.
        gpus: For each job.
        partition, time, mem, account: As sbatch takes them.
        options: Other sbatch options by their long names, such as {"qos": "low"}.
        setup: Shell commands that a job runs first, such as "module load cuda".
        folder: For job scripts and logs, shared with the nodes. By default $XRL_HOME/launch.
        python: The interpreter on the nodes. By default this one's path.
    """
    check("options", options, (Mapping, NONE), None, "a dict of sbatch options")
    named = {"partition": partition, "time": time, "mem": mem, "account": account}
    named["gpus-per-node"] = _checks.integer("gpus", gpus, 0) or None
    job = {**{name: value for name, value in named.items() if value is not None}, **(options or {})}
    interpreter = checks.interpreter(python)
    if workers is not None:
        size = None if cpus is None else _checks.integer("cpus", cpus, 1)
        backend = Slurm(size, job, _checks.strings("setup", setup), interpreter, folder)
        return Cluster(backend, workers, shared)
    if "SLURM_JOB_NODELIST" not in os.environ:
        raise ValueError(
            "This process is in no Slurm allocation. Say how many `workers` to submit."
        )
    if job or setup or folder:
        raise ValueError(
            f"{next(iter(job), 'setup' if setup else 'folder')} is for new jobs. Say how many "
            "`workers` to submit, or leave it out to use the nodes of this allocation."
        )
    nodes = Srun(interpreter, checks.cpu_flags(cpus))
    return Cluster(nodes, len(nodes.nodes), shared)


def ssh(
    hosts: Iterable[str] | str | os.PathLike[str],
    cpus: int | None = None,
    *,
    workers: int | None = None,
    options: Sequence[str] = (),
    python: str | os.PathLike[str] | None = None,
    **shared: "Unpack[Shared]",
) -> Cluster:
    """One worker on each host, through your own `ssh` and its configuration.

    Args:
        hosts: A list of names, or the path of a file with one on each line.
        cpus: For each worker. By default all that its host has.
        workers: How many of the hosts to use. By default all.
        options: Arguments for ssh, such as ["-p", "2222"].
        python: The interpreter on the hosts. By default this one's path.
    """
    names = read_hosts(hosts)
    arguments = _checks.strings("options", options)
    backend = Ssh(names, checks.interpreter(python), arguments, checks.cpu_flags(cpus))
    return Cluster(backend, len(names) if workers is None else workers, shared)


def ray(
    workers: int,
    cpus: int = 1,
    address: str | None = None,
    *,
    gpus: int = 0,
    options: Mapping[str, Any] | None = None,
    python: str | os.PathLike[str] | None = None,
    **shared: "Unpack[Shared]",
) -> Cluster:
    """Workers that hold resources of a running Ray cluster.

    Args:
        workers: How many workers to start.
        cpus, gpus: For each worker.
        address: Ray's address. By default $RAY_ADDRESS, else the Ray that runs on this host.
        options: Other options of a Ray actor, such as {"resources": {"simulator": 1}}.
        python: The interpreter on the nodes. By default the one that Ray runs there.
    """
    check("address", address, (str, NONE), lambda text: text not in ("", "local"), "Ray's address")
    check("options", options, (Mapping, NONE), None, "a dict of a Ray actor's options")
    size = _checks.integer("cpus", cpus, 1), _checks.integer("gpus", gpus, 0)
    interpreter = "" if python is None else checks.interpreter(python)
    return Cluster(Ray(address, *size, dict(options or {}), interpreter), workers, shared)
