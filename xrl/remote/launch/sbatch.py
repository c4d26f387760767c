"""The options and the environment with which a worker's Slurm job is submitted."""

import os
import re
from collections.abc import Mapping

Value = str | int | bool | None

#: A job is one task on one node, which xrl finds by its name and its log, and replaces itself.
_OURS = {
    *("array", "error", "input", "job-name", "nodes", "ntasks", "ntasks-per-node", "output"),
    *("clusters", "cpus-per-task", "parsable", "requeue", "signal", "test-only", "wait", "wrap"),
}
#: These say how to reach Slurm. The other SLURM_ variables describe the job that we are in.
_KEPT = ("SLURM_CONF", "SLURM_JWT")
_VARIABLES = {"time": "TIMELIMIT", "mem": "MEM_PER_NODE", "array": "ARRAY_INX"}


def check_options(options: Mapping[str, Value]) -> dict[str, Value]:
    """Under sbatch's spelling, and without those that are not set."""
    checked: dict[str, Value] = {}
    for given, value in options.items():
        name = str(given).removeprefix("--").replace("_", "-")
        if not re.fullmatch(r"[a-z][a-z0-9-]+", name):
            raise ValueError(f"{given!r} is not the long name of an sbatch option, such as 'qos'.")
        if name in _OURS:
            raise ValueError(f"xrl sets sbatch's --{name} itself. Leave {given!r} out.")
        if not isinstance(value, (str, int, type(None))):
            raise TypeError(f"{given} must be a string, a whole number or True, not {value!r}.")
        if not str(value).isprintable():  # a second line would be a command of the job's script
            raise ValueError(f"{given} must be one line of text, not {value!r}.")
        if value is not None and value is not False:
            checked[name] = value
    return checked


def environment(options: Mapping[str, Value]) -> dict[str, str]:
    """Ours, less what would override these options, narrow a listing or mislead a new job."""
    overriding = {
        f"SBATCH_{_VARIABLES.get(name, name.upper().replace('-', '_'))}"
        for name in (*options, *_OURS)
    }
    misleading = ("SLURM_", "SLURMD_", "SRUN_", "SQUEUE_", "SCANCEL_", "SUBMITIT_")
    kept = {
        name: value
        for name, value in os.environ.items()
        if name.startswith(_KEPT) or not (name.startswith(misleading) or name in overriding)
    }
    kept.pop("CUDA_VISIBLE_DEVICES", None)
    return kept
