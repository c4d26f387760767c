"""What a worker is started with."""

from typing import NamedTuple


class WorkerConfig(NamedTuple):
    master: str
    token: str
    folder: str
    cpus: int = 0  # 0: all that the host allows
    gpus: list[str] | None = None  # None: all that are visible
    interface: str | None = None  # None: open no network port
    advertise: str = ""
    ports: tuple[int, int] | None = None
    #: Set for a private cluster: its client, and the libraries to start loading for it.
    session: str = ""
    preload: list[str] = []  # noqa: RUF012
    #: Seconds without a master after which the worker ends. None: it waits for ever.
    exit_after: float | None = None
    #: A file to touch at each heartbeat, for a container's probes.
    heartbeat_file: str | None = None
    #: Set by `xrl.launch`, which finds the worker in a status by this id.
    launch_id: str = ""
    #: The user's own counted resources that it offers.
    resources: dict[str, float] = {}  # noqa: RUF012
