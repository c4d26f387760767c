"""Workers that each run under a Ray actor, which holds their resources."""

import os
import socket
from dataclasses import dataclass
from math import inf
from time import monotonic
from typing import Any

from xrl.remote.launch import backend
from xrl.remote.launch.backend import Backend, Command, LaunchError, Stage, WorkerState, quote

#: The options of a Ray actor that cannot be the user's, and why.
_REFUSED = {
    "lifetime": "Ray must end the actors with the launch, even one that is killed. Leave it out.",
    "max_concurrency": "xrl sets it, to stop a worker while it reads its output. Leave it out.",
    "max_restarts": "xrl already starts a new actor for each one that ends. Leave it out.",
    "name": "Each worker has an actor, and no two can share a name. Leave it out.",
    "num_cpus": "xrl sets it from `cpus`. Give that instead.",
    "num_gpus": "xrl sets it from `gpus`. Give that instead.",
}


def _actor_class() -> type:
    """Made in a function, so that it travels by value and a node without xrl can say so."""

    class XrlWorker:
        process: Any
        failure = b""

        def start(self, argv: list[str], token: str) -> str:
            import subprocess
            import sys

            import ray

            # Ray's variables will not do: it sets none without GPUs, or if it was told not to.
            gpus = ",".join(map(str, ray.get_gpu_ids()))
            pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            command = [argv[0] or sys.executable, *argv[1:], "--gpu", gpus]
            try:
                self.process = subprocess.Popen(
                    command, bufsize=0, stderr=subprocess.STDOUT, **pipes
                )
                self.process.stdin.write(token.encode() + b"\n")
            except BrokenPipeError:
                pass  # it has ended already, and its output says why
            except OSError as error:
                self.failure = str(error).encode()
            return socket.gethostname()

        def output(self) -> bytes:
            """Returns when the worker has ended."""
            tail = self.failure
            while not self.failure and (more := self.process.stdout.read(4096)):
                tail = (tail + more)[-4096:]
            return tail

        def stop(self) -> None:
            self.process.stdin.close()

    return XrlWorker


@dataclass
class _Worker:
    actor: Any
    started: Any  # Ray's future of `start`
    ended: Any = None  # and of `output`
    host: str = ""
    deadline: float = inf


class Ray(Backend):
    def __init__(
        self, address: str | None, cpus: int, gpus: int, options: dict[str, Any], python: str
    ) -> None:
        if refused := sorted(_REFUSED.keys() & options.keys()):
            raise ValueError(f"Ray's {refused[0]} cannot be in `options`. {_REFUSED[refused[0]]}")
        backend.need_extra("ray", "ray")
        self._address = address or os.environ.get("RAY_ADDRESS")
        self._cpus, self._options, self._python = cpus, {**options, "num_gpus": gpus}, python
        self._workers: dict[str, _Worker] = {}
        self._ray: Any = None

    def open(self, command: Command) -> None:
        import ray

        super().open(command)
        self._probe()
        try:
            # Unlike None, "auto" never starts a Ray of its own.
            ray.init(self._address or "auto", log_to_driver=False, logging_level="ERROR")
            self._ray = ray
            # Pods and cloud machines seldom know each other's names.
            self._here = ray.util.get_node_ip_address()
            ours = {"num_cpus": self._cpus, "max_concurrency": 2, "max_restarts": 0}
            self._class = ray.remote(**self._options, **ours)(_actor_class())
        except Exception as error:  # Ray raises many types
            place = self._address or socket.gethostname()
            raise LaunchError(f"Ray at {place} cannot be used:\n{quote(str(error))}") from None

    def _probe(self) -> None:
        """Ray itself would go on trying a dead address for minutes."""
        host, _, port = (self._address or "").removeprefix("ray://").rpartition(":")
        if port.isdigit():
            try:
                socket.create_connection((host.strip("[]"), int(port)), 10).close()
            except (OSError, OverflowError, UnicodeError) as error:
                raise LaunchError(
                    f"No Ray answers at {self._address} ({error}). "
                    "Give the address that `ray start --head` printed."
                ) from None

    def start(self, worker: str) -> WorkerState:
        argv = self.command.argv(self._python, worker, self._here)
        argv += ["--cpu-num", str(self._cpus)]
        actor = self._class.remote()
        self._workers[worker] = _Worker(actor, actor.start.remote(argv, self.command.token))
        return WorkerState(Stage.QUEUED, "a Ray actor")

    def states(self) -> dict[str, WorkerState]:
        found = {worker: self._state(entry) for worker, entry in self._workers.items()}
        for worker, state in found.items():
            if state.stage is Stage.ENDED:
                self._ray.kill(self._workers.pop(worker).actor)
        return found

    def _state(self, entry: _Worker) -> WorkerState:
        stage, detail = Stage.RUNNING, ""
        try:
            if entry.ended is None and self._is_ready(entry.started):
                entry.host = self._ray.get(entry.started)
                entry.ended = entry.actor.output.remote()
            if monotonic() >= entry.deadline:
                stage = Stage.ENDED
            elif entry.ended is None:
                stage, detail = Stage.QUEUED, "waiting for Ray's resources"
            elif self._is_ready(entry.ended):
                stage, detail = Stage.ENDED, quote(self._ray.get(entry.ended))
        except self._ray.exceptions.RayError as error:
            stage, detail = Stage.ENDED, quote(str(error))
        label = f"the Ray actor on {entry.host}" if entry.host else "a Ray actor"
        return WorkerState(stage, label, detail)

    def _is_ready(self, result: Any) -> bool:
        return bool(self._ray.wait([result], timeout=0)[0])

    def stop(self, workers: list[str]) -> None:
        for worker in workers:
            entry = self._workers[worker]
            limit = backend.STOP_LIMIT if entry.host else 0
            entry.deadline = min(entry.deadline, monotonic() + limit)
            entry.actor.stop.remote()

    def close(self) -> None:
        if self._ray is not None:
            self._ray.shutdown()  # Ray ends a driver's actors with it
