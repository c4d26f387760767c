"""Back ends that reach each of a list of hosts through a local process, such as `ssh`."""

import os
import subprocess
import tempfile
from abc import abstractmethod
from contextlib import suppress
from dataclasses import dataclass
from math import inf
from time import monotonic
from typing import IO

from xrl.remote.launch.backend import STOP_LIMIT, Backend, Stage, WorkerState, quote


@dataclass
class _Child:
    host: str
    process: "subprocess.Popen[bytes]"
    stdin: IO[bytes]  # closes however the supervisor ends, and the worker then leaves
    output: IO[bytes]
    deadline: float = inf


class SubprocessBackend(Backend):
    def __init__(self, hosts: list[str]) -> None:
        self.max_workers = len(hosts)
        self._free = list(hosts)
        self._children: dict[str, _Child] = {}

    @abstractmethod
    def local_command(self, host: str, worker: str) -> list[str]:
        """The local command that runs this worker on that host, and passes its input on."""

    def has_room(self) -> bool:
        return bool(self._free)

    def start(self, worker: str) -> WorkerState:
        host = self._free[0]
        command = self.local_command(host, worker)
        # Not a pipe: nobody need read it meanwhile, and ssh's ControlPersist may keep it open.
        output = tempfile.TemporaryFile()  # noqa: SIM115
        theirs, ours = os.pipe()
        stdin = open(ours, "wb", 0)  # noqa: SIM115
        try:
            stdin.write(self.command.token.encode() + b"\n")
            process = subprocess.Popen(command, stdin=theirs, stdout=output, stderr=output)
        finally:
            os.close(theirs)
        self._children[worker] = _Child(self._free.pop(0), process, stdin, output)
        return WorkerState(Stage.RUNNING, f"the worker on {host}")

    def states(self) -> dict[str, WorkerState]:
        return {worker: self._state(worker) for worker in list(self._children)}

    def _state(self, worker: str) -> WorkerState:
        child = self._children[worker]
        label = f"the worker on {child.host}"
        if monotonic() > child.deadline:
            child.process.kill()
        if child.process.poll() is None:
            return WorkerState(Stage.RUNNING, label)
        del self._children[worker]
        self._free.append(child.host)  # last, so that a spare host is tried before a broken one
        child.stdin.close()
        with child.output as output:
            output.seek(max(output.seek(0, os.SEEK_END) - 4000, 0))
            tail = output.read() or f"It exited with code {child.process.returncode}."
        return WorkerState(Stage.ENDED, label, quote(tail))

    def stop(self, workers: list[str]) -> None:
        for worker in workers:
            child = self._children[worker]
            child.stdin.close()
            child.deadline = min(child.deadline, monotonic() + STOP_LIMIT)

    def abort(self, workers: list[str]) -> None:
        # A login that hangs would never notice that its input has closed.
        for worker in workers:
            self._children[worker].process.terminate()
        self.stop(workers)

    def close(self) -> None:
        for child in self._children.values():
            child.process.kill()
            with suppress(subprocess.TimeoutExpired):
                child.process.wait(1)
