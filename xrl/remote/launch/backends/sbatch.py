"""The options and the environment with which a worker's Slurm job is submitted."""

import os
import re
from collections.abc import Mapping

from xrl.remote.system import gpus

Value = str | int | bool | None

#: A line of shell. Slurm sets no variable where it granted no GPU, which would mean all of them.
HIDE_OTHER_GPUS = (
    '[ -n "${ROCR_VISIBLE_DEVICES-}" ] || export CUDA_VISIBLE_DEVICES="${CUDA_VISIBLE_DEVICES-}"'
)

_ONE_TASK = (
    "1",
    "A job runs one worker, which is one task on one node. "
    "Leave it out, and give the number of jobs as `workers` and the CPUs of each as `cpus`.",
)
#: The options that work with some values only: a pattern for those, and why.
_LIMITED = {
    **dict.fromkeys(("nodes", "ntasks", "ntasks-per-node"), _ONE_TASK),
    "clusters": (
        r"(?!all$)[^,]+",
        "xrl follows its jobs by number, and numbers repeat across clusters. Name one cluster.",
    ),
    "cpus-per-task": (r"[1-9][0-9]*", "It counts a worker's CPUs. Give a whole number, 1 or more."),
    "job-name": (
        r"[^,]+",
        "xrl finds its jobs by name, and Slurm reads a comma as a list. Give a name with no comma.",
    ),
    "signal": (
        r"B:(TERM|SIGTERM|15)@[0-9]+",
        "A worker moves its actors away when the batch script gets SIGTERM. "
        "To have it leave earlier, write 'B:TERM@120'.",
    ),
}
_ONE_LOG = (
    "xrl reads a job's output from a file of its own, to say why the job failed. "
    "Leave it out. `folder` says where that file lies until the launch ends."
)
#: The options that cannot work, and why.
_REFUSED = {
    "array": "xrl submits and replaces jobs one by one. Give their number as `workers` instead.",
    "cpus-per-gpu": "Slurm refuses it beside xrl's --cpus-per-task. Give `cpus` instead.",
    "error": _ONE_LOG,
    "input": "A job's standard input brings the worker its token. Leave it out.",
    "output": _ONE_LOG,
    "requeue": "xrl already submits a new job for each one that ends. Leave it out.",
    "test-only": "It submits no job, so no worker would come. Leave it out.",
    "wait": "sbatch would not return until the job had ended. Leave it out.",
    "wrap": "A job's command is the worker. Give commands to run before it as `setup` instead.",
}
#: These change only what sbatch prints, from which submitit reads the job's number.
_IGNORED = ("parsable", "quiet")
_KNOWN = (*_LIMITED, *_REFUSED, *_IGNORED)
_ALIASES = {"cluster": "clusters", "tasks-per-node": "ntasks-per-node"}
#: These say how to reach Slurm. The other SLURM_ variables describe the job that we are in.
_KEPT = ("SLURM_CONF", "SLURM_JWT")
_VARIABLES = {"time": "TIMELIMIT", "mem": "MEM_PER_NODE", "array": "ARRAY_INX"}


def check_options(options: Mapping[str, Value]) -> dict[str, Value]:
    """Under sbatch's spelling, and without those that are not set."""
    checked: dict[str, Value] = {}
    for given, value in options.items():
        name = _full_name(given)
        if not isinstance(value, (str, int, type(None))):
            raise TypeError(f"{given} must be a string, a whole number or True, not {value!r}.")
        if not str(value).isprintable():  # a second line would be a command of the job's script
            raise ValueError(f"{given} must be one line of text, not {value!r}.")
        if value is None or value is False or name in _IGNORED:
            continue
        if name in _REFUSED:
            raise ValueError(f"sbatch's --{name} cannot be used. {_REFUSED[name]}")
        if name in _LIMITED:
            pattern, why = _LIMITED[name]
            if value is True or not re.fullmatch(pattern, str(value)):
                raise ValueError(f"sbatch's --{name} cannot be {value!r}. {why}")
        checked[name] = value
    return checked


def _full_name(given: str) -> str:
    name = str(given).removeprefix("--").replace("_", "-")
    name = _ALIASES.get(name, name)
    if not re.fullmatch(r"[a-z][a-z0-9-]+", name):
        raise ValueError(f"{given!r} is not the long name of an sbatch option, such as 'qos'.")
    # sbatch takes abbreviations, which would escape the checks.
    if name not in _KNOWN and (longer := [known for known in _KNOWN if known.startswith(name)]):
        raise ValueError(f"{given!r} is an abbreviation. Write it in full, such as {longer[0]!r}.")
    return name


def environment(options: Mapping[str, Value]) -> dict[str, str]:
    """Ours, less what would override these options, narrow a listing or mislead a new job."""
    overriding = {
        f"SBATCH_{_VARIABLES.get(name, name.upper().replace('-', '_'))}"
        for name in (*options, *_KNOWN)
    }
    dropped = {*overriding, *gpus.VARIABLES}
    misleading = ("SLURM_", "SLURMD_", "SRUN_", "SQUEUE_", "SCANCEL_", "SUBMITIT_")
    return {
        name: value
        for name, value in os.environ.items()
        if name.startswith(_KEPT) or not (name.startswith(misleading) or name in dropped)
    }
