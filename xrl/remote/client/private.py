"""The cluster that a program gets when it names none: one daemon, which ends with the program."""

import os

from xrl.remote.daemon import Daemon
from xrl.remote.wire import settings
from xrl.remote.worker.config import WorkerConfig
from xrl.remote.worker.guardian import new_folder_path


class PrivateCluster(Daemon):
    def __init__(self, cpus: int, preload: list[str]) -> None:
        folder = new_folder_path()
        self.address = f"ipc://{folder}/master"
        self.token, self.session, self.cpus = os.urandom(32).hex(), settings.new_id(), cpus
        worker = WorkerConfig(
            self.address,
            self.token,
            folder,
            cpus,
            interface="127.0.0.1" if settings.forces_tcp() else None,
            session=self.session,
            preload=preload,
        )
        super().__init__(token=self.token, listen=self.address, worker=worker)
