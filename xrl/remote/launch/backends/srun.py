"""One worker on each node of the Slurm allocation that this process is in."""

import os
import re
import socket

from xrl.remote.launch.backend import Command, need_program, run
from xrl.remote.launch.backends import sbatch
from xrl.remote.launch.backends.subprocess_backend import SubprocessBackend
from xrl.remote.system import gpus

#: The job's own layout of tasks, which would cut the worker's step down to one task's share.
_LAYOUT = ("SLURM_CPUS_PER_TASK", "SRUN_CPUS_PER_TASK", "SLURM_TRES_PER_TASK", "SLURM_NTASKS_PER")
#: The job's request for GPUs, which fits the whole job or one task, but not one node.
_GPU_REQUEST = ("SLURM_GPUS", "SLURM_GPU_BIND", "SLURM_TRES_BIND", "SLURM_CPUS_PER_GPU")
_WHOLE_NODE = ["--nodes=1", "--ntasks=1", "--whole", "--overlap", "--cpu-bind=none", "--mpi=none"]


class Srun(SubprocessBackend):
    def __init__(self, python: str, flags: list[str]) -> None:
        need_program("srun", "Load your site's Slurm module.")
        self.nodes = _expand(os.environ["SLURM_JOB_NODELIST"])
        super().__init__(self.nodes)
        self._python, self._flags = python, flags

    def open(self, command: Command) -> None:
        super().open(command)
        self._gpus = _granted_gpus(os.environ["SLURM_JOB_ID"])
        stale = [*_LAYOUT, *_GPU_REQUEST]
        # Where Slurm does not hand out GPUs, these variables are the user's way to name them.
        if re.search(r"^GresTypes .*\bgpu\b", run("scontrol", "show", "config"), re.MULTILINE):
            stale += gpus.VARIABLES
        for name in [name for name in os.environ if name.startswith(tuple(stale))]:
            del os.environ[name]

    def local_command(self, host: str, worker: str) -> list[str]:
        argv = self.command.argv(self._python, worker, socket.gethostname())
        step = ["srun", "--job-name=xrl", f"--nodelist={host}", *_WHOLE_NODE]
        if self._gpus:
            # Unasked, Slurm repeats the job's request. It refuses a --gres above the job's average.
            step.append(f"--gpus={self._gpus[host]}" if host in self._gpus else "--gres=none")
        shell = ["/bin/sh", "-c", f'{sbatch.HIDE_OTHER_GPUS}; exec "$@"', "sh"]
        return [*step, *shell, *argv, *self._flags]


def _expand(nodes: str) -> list[str]:
    return run("scontrol", "show", "hostnames", nodes).split()


def _granted_gpus(job: str) -> dict[str, int]:
    """How many the job has on each node that has any."""
    details = run("scontrol", "--details", "show", "job", job)
    granted: dict[str, int] = {}
    # Such as "Nodes=n[1-2] CPU_IDs=0-7 Mem=0 GRES=gpu:a100:2(IDX:0-1)".
    for nodes, devices in re.findall(r"^ +Nodes=(\S+) .* GRES=(\S+)", details, re.MULTILINE):
        if counts := re.findall(r"\bgpu(?::[^:,]+)?:(\d+)\(IDX:", devices):
            granted.update(dict.fromkeys(_expand(nodes), sum(map(int, counts))))
    return granted
