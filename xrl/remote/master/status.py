"""The master's state as plain data: what `cluster_status()` returns."""

from collections import defaultdict
from collections.abc import Collection
from typing import Any

import msgspec

from xrl.remote.master.actors import Actors
from xrl.remote.master.records import Actor, Client, Ending, Worker
from xrl.remote.protocol.master_messages import UNIT, ClientInfo, Death, JobSample, Phase
from xrl.remote.protocol.status_rows import ActorRow, DeathRow, DetailedRow

_decoder = msgspec.msgpack.Decoder(list[JobSample])
_UNMEASURED = JobSample("")


def build(workers: Collection[Worker], actors: Actors, now: float, detail: bool) -> dict[str, Any]:
    """`detail` adds what the dashboard and the commands need, and users do not."""
    rows = [_worker(worker, detail) for worker in workers]
    clients = actors.clients.values()
    samples = {w: {s.actor: s for s in _samples(w)} for w in workers}

    def describe(actor: Actor, ending: Ending | None = None) -> ActorRow:
        sample = samples[actor.worker].get(actor.spec.id) if actor.worker else None
        held_by = actor.waits_for and actors.reasons.who_holds(actor.spec.demand)
        return _actor(actor, sample or _UNMEASURED, held_by, now, detail, ending)

    living = [actor for actor in actors.by_id.values() if actor.phase is not Phase.DEAD]
    runs = [*actors.ended_runs, *(actor for actor in living if actor.spec.command)]
    dead = (*actors.failed_earlier, *actors.dead, *actors.ended_runs)
    return {
        "total_cpus": sum(row["total_cpus"] for row in rows),
        "total_vacant_cpus": sum(row["vacant_cpus"] for row in rows),
        "total_deaths": actors.crashes,
        "workers": rows,
        "clients": [_client(c, c.info, now) for c in clients if c.info and _is_program(c.info)],
        "programs": _programs(living),
        "actors": [*map(describe, living)],
        "submitted": [*map(describe, sorted(runs, key=lambda run: run.number))],
        "recent_deaths": [describe(a, _last_failure(a)) for a in actors.crashed],
        **({"dead": [*map(describe, dead)]} if detail else {}),
    }


def _last_failure(actor: Actor) -> Ending | None:
    return next((e for e in reversed(actor.endings) if not e.death.cause.is_orderly), None)


def deaths(actor: Actor | None, now: float) -> list[DeathRow]:
    return [
        DeathRow(
            number, d.text, not d.cause.is_orderly, now - at, d.host, worker, _output(d), d.log
        )
        for number, d, at, worker in (actor.endings if actor else ())
    ]


def _output(death: Death) -> str:
    return "\n".join(filter(None, (death.printed, death.output)))


def _samples(worker: Worker) -> list[JobSample]:
    try:
        return _decoder.decode(worker.heartbeat.samples)
    except (ValueError, msgspec.DecodeError):  # it has sent none yet
        return []


def _number(thousandths: int) -> float:
    return thousandths / UNIT if thousandths % UNIT else thousandths // UNIT


def _worker(worker: Worker, detail: bool) -> dict[str, Any]:
    info, free_gpu, free = worker.info, sum(worker.free_gpu.values()), worker.free_resources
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
        "total_resources": {name: _number(n) for name, n in info.resources.items()},
        "used_resources": {name: _number(n - free[name]) for name, n in info.resources.items()},
        "vacant_resources": {name: _number(max(n, 0)) for name, n in free.items()},
        "used_memory": worker.heartbeat.used_memory,
        "vacant_memory": max(info.memory - worker.heartbeat.used_memory, 0),
        "actor_num": len(worker.actors),
        **({"memory_id": info.memory_id} if detail else {}),
        "cpu_percent": worker.heartbeat.cpu_percent,
        "gpus": [msgspec.structs.asdict(gpu) for gpu in worker.heartbeat.gpus],
        "calls": worker.heartbeat.calls,
        "calls_per_s": worker.heartbeat.calls_per_s,
        **({"routes": info.host.routes, "libraries": info.host.libraries} if detail else {}),
    }


def _is_program(info: ClientInfo) -> bool:
    """As opposed to an actor that uses actors."""
    return info.job is None or info.is_submitted


def _programs(living: list[Actor]) -> list[dict[str, Any]]:
    """Who holds what, most first. Copies of one script on one host count as one."""
    groups = defaultdict(list)
    for actor in living:
        groups[actor.spec.user, actor.spec.program].append(actor)
    rows: list[dict[str, Any]] = [
        {
            "user": user,
            "program": program,
            "actor_num": len(own),
            "waiting": sum(actor.phase is Phase.WAITING for actor in own),
            "cpus": _number(sum(actor.spec.demand.cpu for actor in own if actor.worker)),
            "gpus": _number(sum(actor.spec.demand.gpu for actor in own if actor.worker)),
        }
        for (user, program), own in groups.items()
    ]
    return sorted(rows, key=lambda row: (-row["gpus"], -row["cpus"]))


def _client(client: Client, info: ClientInfo, now: float) -> dict[str, Any]:
    away = None if client.cut_off_since is None else now - client.cut_off_since
    return {
        "id": client.id,
        "client_hostname": info.hostname,
        "user": info.user,
        "file_path": info.script,
        "pid": info.pid,
        "actor_num": len(client.actors),
        "cut_off_s": away,
        "reconnect_grace": info.reconnect_grace,
    }


def _actor(
    actor: Actor, sample: JobSample, held_by: str, now: float, detail: bool, ending: Ending | None
) -> ActorRow:
    """Its `death` is that of `ending`, or else the latest."""
    spec, worker, death, died_at = actor.spec, actor.worker, actor.death, actor.died_at
    if not ending and actor.endings and actor.endings[-1].incarnation == actor.incarnation:
        ending = actor.endings[-1]  # it has the owner's error, for one that could not be built
    if ending:
        death, died_at = ending.death, ending.at
    row = ActorRow(
        number=actor.number,
        class_=spec.class_name,
        name=spec.name,
        state=actor.phase,
        client=spec.session,
        worker=worker.id if worker else actor.last_worker,
        hostname=worker.info.host.name if worker else death.host if death else None,
        pid=actor.pid,
        n_cpu=_number(spec.demand.cpu),
        n_gpu=_number(spec.demand.gpu),
        gpus=actor.gpus,
        resources={name: _number(amount) for name, amount in spec.demand.resources},
        restarts=actor.restarts,
        waits_for=actor.waits_for or None,
        death=death.text if death else None,
        died_s_ago=now - died_at if death else None,
        cpu_percent=sample.cpu_percent,
        memory=sample.memory,
        calls=sample.calls,
        busy=sample.busy,
        method=sample.method,
        running_s=sample.running_s,
        running=sample.running,
        queued=sample.queued,
        errors=sample.errors,
        failures=actor.failures,
        waiting_s=now - actor.waiting_since if actor.phase is Phase.WAITING else None,
        user=spec.user,
        program=spec.program,
        detached=spec.detached,
        held_by=held_by or None,
        command=spec.command or None,
        exit_code=death.exit_code if death else None,
    )
    if not detail:
        return row
    log = (death and death.log) or (actor.death and actor.death.log)  # an owner's error names none
    end = (not death.cause.is_orderly, _output(death), log) if death else (False, None, None)
    details = spec.id, actor.routes, *end, actor.incarnation, spec.run
    return DetailedRow(*msgspec.structs.astuple(row), *details)
