"""Starts jobs: by fork from a client's template where that is safe, else in a new interpreter."""

import os
from dataclasses import dataclass, field

from xrl.remote.wire import processes
from xrl.remote.wire.channel import NOTE
from xrl.remote.wire.hub import Hub
from xrl.remote.wire.local import LocalChannel, socket_pair
from xrl.remote.wire.memory import Descriptor
from xrl.remote.wire.messages import Assignment
from xrl.remote.wire.settings import thread_variables
from xrl.remote.worker import guardian


@dataclass
class Template:
    pid: int
    channel: LocalChannel
    freeze: processes.Freeze = field(default_factory=processes.Freeze)


class Starter:
    def __init__(self, hub: Hub, shielded: bool = False) -> None:
        self._hub, self._shielded = hub, shielded
        self._null = os.open(os.devnull, os.O_RDWR)
        self._env = {**os.environ, **thread_variables(1), "CUDA_VISIBLE_DEVICES": ""}
        self.templates: dict[str, Template] = {}

    def fork(self, session: str, preload: list[str], files: list[Descriptor]) -> None:
        """`files` are the job's stdout, stderr and control socket. With none, only warm up."""
        template = self.templates.get(session)
        if template is None or template.channel.closed:
            ours, theirs = socket_pair()
            own_files = [self._null, self._null, 2, theirs.fd]
            pid = self._run("xrl.remote.job.template", own_files, self._env)
            template = self.templates[session] = Template(pid, LocalChannel(self._hub, ours))
        template.channel.send(NOTE, 0, " ".join(preload).encode(), (), files)

    def spawn(self, job: Assignment, files: list[Descriptor]) -> int:
        env = {
            **self._env,
            **thread_variables(job.spec.demand.threads),
            "CUDA_VISIBLE_DEVICES": ",".join(job.gpus),
            **job.spec.env_vars,
        }
        fds = [self._null, *(file.fd for file in files)]
        return self._run("xrl.remote.job.main", fds, env)

    def _run(self, module: str, files: list[int], env: dict[str, str]) -> int:
        if self._shielded:
            return processes.spawn("xrl.remote.worker.shield", files, env, "xrl-job", module)
        return processes.spawn(module, files, env, "xrl-job")

    def pids(self) -> set[int]:
        return {template.pid for template in self.templates.values()}

    def reaped(self, pid: int) -> None:
        for session, template in list(self.templates.items()):
            if template.pid == pid:
                self.templates.pop(session).channel.close()

    def end_frozen(self, limit: float) -> None:
        """The jobs that such a template owed are then started without it."""
        guardian.kill_all(t.pid for t in self.templates.values() if t.freeze.lasted(t.pid, limit))

    def keep_only(self, sessions: set[str]) -> None:
        guardian.kill_all(t.pid for session, t in self.templates.items() if session not in sessions)
