"""A status has a row for each actor. Rows travel without their field names, at a third the size."""

from typing import Any

from xrl.remote.protocol.master_messages import Phase, Record, RunInfo, RunProgress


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
    errors: int
    failures: int
    waiting_s: float | None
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
    run: str


class DeathRow(Record):
    incarnation: int
    death: str
    crashed: bool
    died_s_ago: float
    hostname: str
    worker: str | None
    output: str
    log: str


class RunRow(Record):
    id: str
    info: RunInfo
    progress: RunProgress
    reported_s_ago: float
    metrics: dict[str, bytes]


_FIELDS = [name.rstrip("_") for name in DetailedRow.__struct_fields__]


def expand(address: str, status: dict[str, Any]) -> dict[str, Any]:
    """The master's answer, with each actor as a dict."""
    texts: dict[str, str] = {}
    for key in status.keys() & {"actors", "recent_deaths", "submitted", "dead"}:
        rows = status[key]
        for index, row in enumerate(rows):
            # Thousands of rows repeat a few classes, hosts and scripts, so they share each string.
            values = (texts.setdefault(x, x) if type(x) is str else x for x in row)
            rows[index] = dict(zip(_FIELDS, values, strict=False))
    return {"address": address, **status}
