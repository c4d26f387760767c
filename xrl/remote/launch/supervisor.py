"""The process that holds a launch's workers.

It outlives a killed client for long enough to give them back, queued ones too. It also keeps the
scheduler's library, and its environment, out of the client.
"""

import os
import pickle
import select
import signal
import socket
import sys
import threading
import time
from contextlib import suppress
from typing import NamedTuple

import msgspec

from xrl.remote import daemon
from xrl.remote.cluster_query import ClusterQuery
from xrl.remote.launch.backend import STOP_LIMIT, Backend, Command, LaunchError
from xrl.remote.launch.pool import Pool, PoolStatus
from xrl.remote.system import files

#: Seconds from being told to end until the supervisor is gone, even if its scheduler hangs.
CLOSE_LIMIT = STOP_LIMIT + 30
#: Seconds that a back end may take to reach its scheduler.
_OPEN_LIMIT = 90.0
_SOCKET_FD = 3


class SupervisorConfig(NamedTuple):
    backend: Backend
    command: Command
    master: str
    client: tuple[int, int | None]  # its pid and start time


class Supervisor:
    """Owns the back end and its `Pool`, and serves the requests of one `SupervisorClient`."""

    def __init__(self, config: SupervisorConfig) -> None:
        self._config = config
        self._socket = socket.socket(fileno=_SOCKET_FD)
        self._socket.set_inheritable(False)
        self._sent = PoolStatus()
        self._opened = self._ending = False

    def run(self) -> None:
        backend, failures = self._config.backend, []
        threading.Thread(target=self._watch, daemon=True).start()
        try:
            try:
                backend.open(self._config.command)
                self._opened = True
                signal.signal(signal.SIGTERM, self._end)  # after Ray has set its own
                self._serve()
            finally:
                backend.close()
        except (LaunchError, OSError) as error:
            failures.append(str(error))
        self._send(PoolStatus(self._sent.request, failures=failures))

    def _end(self, *_: object) -> None:
        self._ending = True

    def _watch(self) -> None:
        """Notices the client's end, and bounds whatever the main thread may be stuck in."""
        hang_up = select.poll()
        hang_up.register(self._socket, select.POLLRDHUP)
        deadline = time.monotonic() + _OPEN_LIMIT
        # By pid too, because the client's forks hold its end of the socket.
        while not (self._ending or hang_up.poll(200)) and daemon.is_running(*self._config.client):
            if not self._opened and time.monotonic() > deadline:
                print(f"The scheduler gave no answer in {_OPEN_LIMIT:g} s.", flush=True)
                os._exit(1)
        self._end()
        time.sleep(CLOSE_LIMIT if self._opened else 2)
        os._exit(1)

    def _serve(self) -> None:
        query = ClusterQuery(self._config.master, self._config.command.token)
        query.loop.start_background()  # to see a master come back
        pool = Pool(self._config.backend, lambda: {w["id"] for w in query.status()["workers"]})
        due = 0.0
        while not self._ending:
            pause = min(max(due - time.monotonic(), 0), 0.2)
            if select.select([self._socket], [], [], pause)[0]:
                request = b""
                with suppress(ConnectionError):
                    request = self._socket.recv(256)
                if not request:  # the client has closed its end
                    break
                pool.scale(*msgspec.json.decode(request), time.monotonic())  # type: ignore[call-arg]
            due = pool.step(time.monotonic())
            self._send(pool.status())
        pool.scale(self._sent.request, 0, time.monotonic())
        deadline = time.monotonic() + STOP_LIMIT + 2
        while True:
            due = pool.step(time.monotonic())
            if pool.status().settled or due > deadline:
                return
            time.sleep(max(due - time.monotonic(), 0))

    def _send(self, status: PoolStatus) -> None:
        if status != self._sent or status.failures:
            # A paused client must not hold us up. It gets the present state once it reads again.
            with suppress(OSError):
                self._socket.send(msgspec.json.encode(status), socket.MSG_DONTWAIT)
                self._sent = status


def main() -> None:
    config = pickle.load(sys.stdin.buffer)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    files.raise_limit()
    Supervisor(config).run()
    os._exit(0)  # a library's threads must not keep this process alive
