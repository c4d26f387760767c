"""The client's end of the socket to its supervisor."""

import os
import pickle
import socket
import threading
from contextlib import suppress
from time import monotonic

import msgspec

from xrl.remote import daemon, settings
from xrl.remote.client.output import inform, log
from xrl.remote.launch.backend import Backend, Command, LaunchError, quote
from xrl.remote.launch.pool import PoolStatus
from xrl.remote.launch.supervisor import CLOSE_LIMIT, SupervisorConfig
from xrl.remote.system import files, processes

_LONGEST_STATUS = 1 << 20
#: Progress is shown when it changes, but not more often than this, and at least every minute.
_SHOW_EVERY = 2.0
#: A scheduler passes the environment on to its jobs, and may record it.
_WITHHELD = ("XRL_TOKEN", settings.PARENT_VARIABLE, settings.WORKER_VARIABLE)


class SupervisorClient:
    """Owns the supervisor process and the thread that reads its statuses. `Cluster` calls it."""

    def __init__(self, backend: Backend, command: Command, master: str) -> None:
        self.status = PoolStatus()
        self._backend = backend
        self._changed = threading.Condition()
        self._request = 0
        self._failures: list[str] | None = []  # None while nobody waits, and they are logged
        self._ended = self._closing = False
        self._socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        theirs.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _LONGEST_STATUS)
        self._output = open(files.in_memory("xrl-launcher-output"), "rb")  # noqa: SIM115
        client = os.getpid(), processes.started_at(os.getpid())
        env = {name: value for name, value in os.environ.items() if name not in _WITHHELD}
        with theirs, open(files.in_memory("xrl-settings"), "w+b") as config:
            pickle.dump(SupervisorConfig(backend, command, master, client), config)
            config.seek(0)
            fds = [config.fileno(), self._output.fileno(), self._output.fileno(), theirs.fileno()]
            self._pid = processes.spawn("xrl.remote.launch.supervisor", fds, env, "launcher")
        self._started = processes.started_at(self._pid)
        self._reader = threading.Thread(target=self._read, name="xrl-launch", daemon=True)
        self._reader.start()

    def _read(self) -> None:
        while data := self._receive():
            status = msgspec.json.decode(data, type=PoolStatus)
            with self._changed:
                self.status, warnings = status, [*status.losses]
                if self._failures is not None and status.request in (0, self._request):
                    self._failures += status.failures
                else:
                    warnings += status.failures
                self._changed.notify_all()
            for message in warnings:
                log.warning("%s", message)
        with self._changed:
            self.status, self._ended = PoolStatus(), True
            self._changed.notify_all()
            if self._failures is None and not self._closing:
                log.warning("%s", self._exit_message())

    def _receive(self) -> bytes:
        while True:
            # Raised once, ahead of the last statuses, if the supervisor left a request unread.
            with suppress(ConnectionResetError):
                return self._socket.recv(_LONGEST_STATUS)

    def _exit_message(self) -> str:
        size = os.fstat(self._output.fileno()).st_size
        output = quote(os.pread(self._output.fileno(), 4000, max(size - 4000, 0)))
        return "The launcher's process has ended, so launch again." + (output and f"\n{output}")

    def ask(self, workers: int, *, wait: bool, timeout: float | None = None) -> None:
        """Without `wait`, this returns once the supervisor has taken the request up."""
        with self._changed:
            self._request += 1
            self._failures = failures = self._failures or []
            try:
                with suppress(OSError):  # the wait will say that the supervisor has ended
                    self._socket.send(msgspec.json.encode((self._request, workers)))
                self._await(self._request, failures, wait, timeout)
            finally:
                self._failures = None

    def _await(self, request: int, failures: list[str], wait: bool, timeout: float | None) -> None:
        began = monotonic()
        shown, shown_at = "", began - _SHOW_EVERY / 2
        while True:
            status, now = self.status, monotonic()
            if failures or self._ended:
                raise LaunchError("\n".join(dict.fromkeys(failures[:3])) or self._exit_message())
            progress = status.progress if status.request >= request else ""
            if progress and not wait:
                return
            is_due = now - shown_at >= (60 if progress == shown else _SHOW_EVERY)
            if progress and (is_due or status.settled):
                shown, shown_at = progress, now
                inform(progress)
                if status.settled:
                    return
            if timeout is not None and now - began >= timeout:
                raise LaunchError(
                    f"After {timeout:g} s: {progress or 'the scheduler has not answered.'} "
                    "Ask for less, or give a longer timeout."
                )
            self._changed.wait(0.1)

    def close(self) -> None:
        """Returns once the workers have been given back."""
        with self._changed:
            self._closing, self._failures = True, None
        self._socket.shutdown(socket.SHUT_WR)
        self._reader.join(CLOSE_LIMIT + 5)
        if self._reader.is_alive():
            daemon.stop(self._pid, self._started, timeout=0)
            self._reader.join(5)
        with suppress(ChildProcessError):
            os.waitpid(self._pid, 0)
        self._socket.close()
        self._output.close()
        try:
            self._backend.close()  # nothing is left, unless the supervisor was killed
        except LaunchError as error:
            log.warning("%s", error)
