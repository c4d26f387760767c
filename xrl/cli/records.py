"""Which daemons the commands have started on this host. `xrl stop` ends these and no others."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from xrl.remote import daemon, settings
from xrl.remote.system import processes


class Record(NamedTuple):
    role: str  # "master", "monitor", "worker" or "launcher"
    address: str  # the master's
    pid: int
    started: int | None
    link: str = ""  # a monitor's. It holds the key, so the folder is private

    @property
    def port(self) -> int:
        return settings.split_address(self.address)[1]

    @property
    def path(self) -> Path:
        return folder() / f"{self.role}-{self.pid}.json"

    def save(self) -> None:
        with settings.writing_home():
            folder().mkdir(0o700, parents=True, exist_ok=True)
            draft = self.path.with_suffix(".draft")
            try:
                draft.write_text(json.dumps(self._asdict()))
                draft.replace(self.path)
            finally:
                draft.unlink(missing_ok=True)

    def stop(self) -> None:
        daemon.stop(self.pid, self.started)
        self.forget()

    def forget(self) -> None:
        self.path.unlink(missing_ok=True)
        with suppress(OSError):
            folder().rmdir()


def folder() -> Path:
    # Hosts may share a home folder, and a process id means nothing on another host.
    return Path(
        settings.home(), "run", hashlib.sha256(processes.machine_id().encode()).hexdigest()[:16]
    )


def running() -> list[Record]:
    """The daemons that still live, workers first."""
    found = []
    for path in sorted(folder().glob("*.json"), reverse=True):
        with suppress(OSError, ValueError, TypeError):
            record = Record(**json.loads(path.read_text()))
            if daemon.is_running(record.pid, record.started):
                found.append(record)
            else:
                record.forget()
    return found
