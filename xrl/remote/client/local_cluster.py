"""The cluster that a program gets when it names none: one daemon, which ends with the program."""

import os

from xrl.remote import settings
from xrl.remote.daemon import Daemon
from xrl.remote.worker.config import WorkerConfig
from xrl.remote.worker.reaper import new_folder_path


class LocalCluster(Daemon):
    """A master and a worker in one process. `session` starts it, and `Client` stops it."""

    def __init__(self, cpus: int, resources: dict[str, float], preload: list[str]) -> None:
        folder = new_folder_path(private=True)
        self.address = f"ipc://{folder}/master"
        self.token, self.session = os.urandom(32).hex(), settings.new_id()
        self._cpus, self._resources = cpus, resources
        worker = WorkerConfig(
            self.address,
            self.token,
            folder,
            cpus,
            interface="127.0.0.1" if settings.forced_transport() else None,
            session=self.session,
            preload=preload,
            resources=resources,
        )
        super().__init__(token=self.token, listen=self.address, worker=worker)
        self._monitor: Daemon | None = None
        self._url = ""

    def refuse_resize(self, cpus: int | None, resources: dict[str, float]) -> None:
        """For a later `connect`, which may repeat the size or leave it out."""
        if (cpus and cpus != self._cpus) or (resources and resources != self._resources):
            raise ValueError(
                "The private cluster is running. To resize it, xrl.disconnect() first."
            )

    def start_monitor(self) -> str:
        """Returns the dashboard's URL."""
        if self._monitor is None or not self._monitor.is_running():
            plan = {"address": self.address, "host": "127.0.0.1", "ports": [0]}
            self._monitor = Daemon(token=self.token, monitor=plan)
            self._url = self._monitor.await_ready()
        return self._url

    def stop(self, timeout: float = 1) -> None:
        if self._monitor is not None:
            self._monitor.stop(timeout)
        super().stop(timeout)
