"""One worker on each node of the Slurm allocation that this process is in."""

import os
import socket

from xrl.remote.launch.attached import Attached
from xrl.remote.launch.backend import Command, need_program, run

#: The job's own layout of tasks, which would cut the worker's step down to one task's share.
_LAYOUT = ("SLURM_CPUS_PER_TASK", "SRUN_CPUS_PER_TASK", "SLURM_TRES_PER_TASK", "SLURM_NTASKS_PER")
_WHOLE_NODE = ["--nodes=1", "--ntasks=1", "--whole", "--overlap", "--cpu-bind=none", "--mpi=none"]


class Srun(Attached):
    def __init__(self, python: str, flags: list[str]) -> None:
        need_program("srun", "Load your site's Slurm module.")
        self.nodes = run("scontrol", "show", "hostnames", os.environ["SLURM_JOB_NODELIST"]).split()
        super().__init__(self.nodes)
        self._python, self._flags = python, flags

    def open(self, command: Command) -> None:
        super().open(command)
        for name in [name for name in os.environ if name.startswith(_LAYOUT)]:
            del os.environ[name]

    def reach(self, host: str, worker: str) -> list[str]:
        line = self.command.line(self._python, worker, socket.gethostname())
        return ["srun", "--job-name=xrl", f"--nodelist={host}", *_WHOLE_NODE, *line, *self._flags]
