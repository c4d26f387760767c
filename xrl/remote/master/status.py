"""The master's state as plain data: what `cluster_status()` returns."""

from typing import TYPE_CHECKING, Any

import msgspec

from xrl.remote.master.records import Actor, Client, Worker
from xrl.remote.wire.messages import UNIT, Phase

if TYPE_CHECKING:
    from xrl.remote.master.state import Master

_RECENT_DEATHS = 50


def report(master: "Master") -> dict[str, Any]:
    workers = [_worker(worker) for worker in master.workers.values()]
    actors = master.actors
    crashed = [actor for actor in actors.dead if actor.death and actor.death.kind == "crashed"]
    return {
        "total_cpus": sum(worker["total_cpus"] for worker in workers),
        "total_vacant_cpus": sum(worker["vacant_cpus"] for worker in workers),
        "workers": workers,
        "clients": [_client(client) for client in master.clients.values() if _is_root(client)],
        "actors": [_actor(a) for a in actors.by_id.values() if a.phase is not Phase.DEAD],
        "recent_deaths": [_actor(actor) for actor in crashed[-_RECENT_DEATHS:]],
    }


def _is_root(client: Client) -> bool:
    return client.info is not None and client.info.job is None


def _number(thousandths: int) -> float:
    return thousandths / UNIT if thousandths % UNIT else thousandths // UNIT


def _worker(worker: Worker) -> dict[str, Any]:
    info, free_gpu = worker.info, sum(worker.free_gpu.values())
    return {
        "id": worker.id,
        "hostname": info.host.name,
        "address": info.address,
        "pid": info.pid,
        "python": info.python,
        "total_cpus": _number(info.cpu),
        "used_cpus": _number(info.cpu - worker.free_cpu),
        "vacant_cpus": _number(max(worker.free_cpu, 0)),
        "used_gpus": _number(len(info.gpus) * UNIT - free_gpu),
        "vacant_gpus": _number(free_gpu),
        "used_memory": worker.used_memory,
        "vacant_memory": max(info.memory - worker.used_memory, 0),
        "actor_num": len(worker.actors),
    }


def _client(client: Client) -> dict[str, Any]:
    info = client.info
    return {
        "id": client.id,
        "client_hostname": info and info.hostname,
        "file_path": info and info.script,
        "pid": info and info.pid,
        "actor_num": len(client.actors),
    }


class _Row(msgspec.Struct, gc=False, rename={"class_name": "class"}):
    """Arrives as a dict. There is one for each actor, and the master stalls while it makes them."""

    number: int
    class_name: str
    name: str | None
    state: Phase
    client: str
    worker: str | None
    hostname: str | None
    pid: int | None
    n_cpu: float
    n_gpu: float
    gpus: list[str]
    restarts: int
    waits_for: str | None
    death: str | None


def _actor(actor: Actor) -> _Row:
    spec, worker, death = actor.spec, actor.worker, actor.death
    return _Row(
        number=actor.number,
        class_name=spec.class_name,
        name=spec.name,
        state=actor.phase,
        client=spec.session,
        worker=worker.id if worker else None,
        hostname=worker.info.host.name if worker else death.host if death else None,
        pid=actor.pid,
        n_cpu=_number(spec.demand.cpu),
        n_gpu=_number(spec.demand.gpu),
        gpus=actor.gpus,
        restarts=actor.restarts,
        waits_for=actor.waits_for or None,
        death=death.cause if death else None,
    )
