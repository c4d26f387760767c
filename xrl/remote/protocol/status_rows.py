"""A status has a row for each actor. Rows travel without their field names, at a third the size."""

from typing import Any

from xrl.remote.protocol.master_messages import Phase, Record


class ActorRow(Record):
    number: int
    class_: str
    name: str | None
    state: Phase
    client: str
    worker: str | None
    hostname: str | None
    pid: int | None
    n_cpu: float
    n_gpu: float
    gpus: list[str]
    resources: dict[str, float]
    restarts: int
    waits_for: str | None
    death: str | None
    died_s_ago: float | None
    cpu_percent: float
    memory: int
    calls: int
    busy: float
    method: str | None
    running_s: float
    running: int
    queued: int
    user: str
    program: str
    detached: bool
    held_by: str | None
    command: str | None
    exit_code: int | None


class DetailedRow(ActorRow):
    id: str
    routes: list[str]
    crashed: bool
    output: str | None
    log: str | None
    incarnation: int


_FIELDS = [name.rstrip("_") for name in DetailedRow.__struct_fields__]


def expand(address: str, status: dict[str, Any]) -> dict[str, Any]:
    """The master's answer, with each actor as a dict."""
    for key in status.keys() & {"actors", "recent_deaths", "submitted", "dead"}:
        rows = status[key]
        for index, row in enumerate(rows):
            rows[index] = dict(zip(_FIELDS, row, strict=False))
    return {"address": address, **status}
