"""Starts xrl's long-lived processes, and is the body of those that run a master or a worker."""

import errno
import gc
import json
import os
import select
import signal
import sys
import time
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

from xrl.remote import settings
from xrl.remote.exceptions import ClusterConnectionError
from xrl.remote.settings import LEAVING, LIVENESS
from xrl.remote.system import files, processes, shortage
from xrl.remote.worker import reaper
from xrl.remote.worker.config import WorkerConfig

_READY = 3  # the descriptor on which a daemon tells its parent how its start went
_IS_READY, _SHORTAGE = "ready:", "short:"
_STOPPED = "was stopped"
_START_LIMIT = 60.0


class DaemonConfig(NamedTuple):
    token: str
    liveness: float = LIVENESS
    listen: str | None = None  # the endpoint, to run a master
    worker: WorkerConfig | None = None
    monitor: dict[str, Any] | None = None
    parent: tuple[int, int | None] | None = None  # the pid and start time of a process to end with


class Daemon:
    """Owns a child that runs a master, a worker or a monitor, for a client or a command.

    `fields` make its `DaemonConfig`, which goes by a file in memory so that `ps` shows no token.
    """

    def __init__(self, *, log: int = 2, ends_with_us: bool = True, **fields: Any) -> None:
        config = DaemonConfig(**fields)
        role = "monitor" if config.monitor else "worker" if config.worker else "master"
        what = "private cluster" if config.worker and config.worker.session else role
        self._title = f"The {what} could not start, because it"
        module = "xrl.monitor.server" if config.monitor else __name__
        env = {key: value for key, value in os.environ.items() if key != settings.WORKER_VARIABLE}
        with shortage.explained(self._title), ExitStack() as always, ExitStack() as on_failure:
            parent = (os.getpid(), processes.started_at(os.getpid())) if ends_with_us else None
            self._ready, theirs = os.pipe()
            always.callback(os.close, theirs)
            on_failure.callback(os.close, self._ready)
            file = always.enter_context(open(files.in_memory("xrl-settings"), "w+"))
            json.dump(config._replace(parent=parent), file)
            file.seek(0)
            fds = [file.fileno(), log, log, theirs]
            self.pid = processes.spawn(module, fds, env, "dashboard" if config.monitor else what)
            on_failure.pop_all()
        self.started = processes.started_at(self.pid)

    def await_ready(self) -> str:
        """Returns what the process said on becoming ready: a monitor's link, or a master's port."""
        with open(self._ready, "rb", 0) as pipe:
            poll = select.poll()
            poll.register(pipe)
            answer = os.fsdecode(pipe.read(4096)) if poll.poll(_START_LIMIT * 1000) else ""
        if not answer.startswith(_IS_READY):
            self.stop()
            if answer.startswith(_SHORTAGE):
                raise shortage.ShortageError(f"{self._title} {answer.removeprefix(_SHORTAGE)}.")
            if not answer:  # ZeroMQ aborts when these run out, and the daemon had our limits
                with shortage.explained(self._title):
                    shortage.require(descriptors=32, threads=8)
            raise ClusterConnectionError(
                answer or "An xrl process failed to start; see its output."
            )
        return answer.removeprefix(_IS_READY)

    def is_running(self) -> bool:
        return is_running(self.pid, self.started)

    def stop(self, timeout: float = LEAVING + 5) -> None:
        stop(self.pid, self.started, timeout)
        with suppress(ChildProcessError):
            os.waitpid(self.pid, os.WNOHANG)


def is_running(pid: int, started: int | None) -> bool:
    return started is not None and processes.started_at(pid) == started


def stop(pid: int, started: int | None, timeout: float = LEAVING + 5) -> None:
    """End a daemon, unless its id has passed to another process."""

    def ended_within(seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while is_running(pid, started) and time.monotonic() < deadline:
            time.sleep(0.002)
        return not is_running(pid, started)

    with suppress(ProcessLookupError):
        if is_running(pid, started):
            os.kill(pid, signal.SIGTERM)
            os.kill(pid, signal.SIGCONT)
        if not ended_within(timeout):
            processes.kill_all(processes.children(pid) or [pid])  # a reaper then cleans up
            if not ended_within(5):
                os.kill(pid, signal.SIGKILL)


def read_config() -> DaemonConfig:
    """In the new process: read its config from standard input."""
    config = DaemonConfig(*json.load(sys.stdin))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.set_inheritable(_READY, False)
    return config._replace(worker=config.worker and WorkerConfig(*config.worker))


def report_ready(text: str = "") -> None:
    with suppress(BrokenPipeError):
        os.write(_READY, (_IS_READY + text).encode())
    os.dup2(0, _READY)  # closed, yet its number is never reused


def report_failure(error: BaseException, folder: str = "") -> None:
    """`folder` is the temporary folder that this process writes to."""
    lack = shortage.explain(error, folder)
    text = _SHORTAGE + lack if lack else getattr(error, "strerror", None) or str(error)
    try:
        os.write(_READY, os.fsencode(text)[:4096])
    except OSError:  # it had started, so nobody is listening
        sys.excepthook(type(error), error, error.__traceback__)


def main() -> None:
    config, code = read_config(), 1
    folder = config.worker.folder if config.worker else ""
    try:
        _serve(config, reaper.fork_worker(folder, _READY) if folder else None)
        code = 0
    except BaseException as error:
        report_failure(error, os.path.dirname(folder))
    finally:
        if folder:
            reaper.clean_up(folder)
        os._exit(code)


def _serve(daemon: DaemonConfig, reaper_pipe: int | None) -> None:
    # Imports wait until here, so that the reaper stays small and the fork server starts early.
    gc.disable()
    from xrl.remote.transport.event_loop import EventLoop
    from xrl.remote.worker.spawner import Spawner

    files.raise_limit()
    loop, config, stop_causes = EventLoop(), daemon.worker, []
    signals, wakeup = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.signal(signal.SIGTERM, lambda *_: stop_causes.append(_STOPPED))
    spawner = Spawner(loop, ignores_sigterm=bool(config and config.launch_id))
    if config and config.session:
        spawner.fork(config.session, config.preload, [])

    from xrl.remote.master.server import MasterServer
    from xrl.remote.system import interrupts
    from xrl.remote.transport import zmq_socket

    interrupts.disable()
    port = None
    if daemon.listen:
        port = MasterServer(loop, daemon.listen, daemon.token, daemon.liveness).chosen_port
    worker = None
    if config and reaper_pipe is not None:
        from xrl.remote.worker.worker import Worker

        reaper.remove_stale()
        worker = Worker(loop, config, spawner)
        loop.watch(reaper_pipe, lambda: stop_causes.append("lost its reaper process"))

    gc.freeze()
    gc.enable()

    def on_signal() -> None:
        os.read(signals, 4096)
        if worker is not None:
            worker.reap()

    def check_peers() -> None:
        if exit_after and worker and worker.master_absence() > exit_after:
            stop_causes.append(f"had no master for {exit_after:g} s")
            with suppress(OSError):
                print(f"The worker {stop_causes[-1]}, so it ends.", file=sys.stderr, flush=True)
        if daemon.parent and not is_running(*daemon.parent):
            stop_causes.append("ended with the process that started it")

    loop.watch(signals, on_signal)
    exit_after = config.exit_after if config else None
    if exit_after or daemon.parent:
        loop.every(0.25, check_peers)
    report_ready(str(port or ""))
    while not stop_causes:
        try:
            loop.wait(lambda: stop_causes, background=True)
        except OSError as error:
            # Callers can take the last descriptor, and then a periodic look at /proc fails.
            if error.errno not in (errno.EMFILE, errno.ENFILE):
                raise
    if worker is not None:
        if stop_causes[0] == _STOPPED and not daemon.listen:
            worker.leave()
        worker.close(stop_causes[0])
        if not daemon.listen:
            zmq_socket.flush_context()
