"""Starts jobs: from a fork server where that is safe, else in a new interpreter."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field

from xrl.remote.protocol.master_messages import Assignment
from xrl.remote.protocol.worker_messages import KIND
from xrl.remote.settings import thread_variables
from xrl.remote.system import processes
from xrl.remote.system.gpus import gpu_variables
from xrl.remote.system.memory import Descriptor
from xrl.remote.transport.event_loop import EventLoop
from xrl.remote.transport.unix_channel import UnixChannel, socket_pair


@dataclass
class ForkServer:
    session: str
    pid: int
    channel: UnixChannel
    freeze: processes.FreezeTimer = field(default_factory=processes.FreezeTimer)


def can_fork(job: Assignment) -> bool:
    """CUDA and many libraries read the environment once, when they are loaded."""
    sets_threads = not job.spec.program_env_vars.keys().isdisjoint(thread_variables(1))
    return not (job.gpus or job.spec.env_vars or sets_threads)  # a thread pool breaks in a fork


class Spawner:
    """Owns a worker's fork servers. A `Job` calls `fork` or `spawn`, and `Worker` the rest."""

    def __init__(self, loop: EventLoop, ignores_sigterm: bool = False) -> None:
        self._loop, self._ignores_sigterm = loop, ignores_sigterm
        self._null = os.open(os.devnull, os.O_RDWR)
        self._env = {**os.environ, **thread_variables(1), **gpu_variables([])}
        #: By session and by the program's `env_vars`.
        self._servers: dict[tuple[str, frozenset[tuple[str, str]]], ForkServer] = {}

    def fork(
        self,
        session: str,
        preload: list[str],
        files: list[Descriptor],
        env_vars: Mapping[str, str] = {},
    ) -> None:
        """`files` are the job's stdout, stderr and control socket. With none, only warm up."""
        key = session, frozenset(env_vars.items())
        server = self._servers.get(key)
        if server is None or server.channel.closed:
            ours, theirs = socket_pair()
            own_files = [self._null, self._null, 2, theirs.fd]
            env = {**self._env, **env_vars}
            pid = self._run("xrl.remote.job.fork_server", own_files, env, "fork server")
            server = self._servers[key] = ForkServer(session, pid, UnixChannel(self._loop, ours))
        server.channel.send(KIND, 0, " ".join(preload).encode(), (), files)

    def spawn(self, job: Assignment, files: list[Descriptor]) -> int:
        chosen = {**job.spec.program_env_vars, **job.spec.env_vars}
        # Libraries prefer their own variable to OpenMP's, so ours would override the user's.
        threads = chosen.get("OMP_NUM_THREADS", "").partition(",")[0]
        env = {
            **self._env,
            **thread_variables(int(threads) if threads.isdecimal() else job.spec.demand.threads),
            **gpu_variables(job.gpus),
            **chosen,
        }
        fds = [self._null, *(file.fd for file in files)]
        return self._run("xrl.remote.job.main", fds, env, job.label)

    def _run(self, module: str, files: list[int], env: dict[str, str], title: str) -> int:
        if self._ignores_sigterm:
            return processes.spawn("xrl.remote.job.ignore_sigterm", files, env, title, module)
        return processes.spawn(module, files, env, title)

    def pids(self) -> set[int]:
        return {server.pid for server in self._servers.values()}

    def reaped(self, pid: int) -> None:
        for key, server in list(self._servers.items()):
            if server.pid == pid:
                self._servers.pop(key).channel.close()

    def end_frozen(self, limit: float) -> None:
        """Kill stopped fork servers. The jobs that wait for them then start in new interpreters."""
        processes.kill_all(s.pid for s in self._servers.values() if s.freeze.lasted(s.pid, limit))

    def keep_only(self, sessions: set[str]) -> None:
        processes.kill_all(s.pid for s in self._servers.values() if s.session not in sessions)
