"""What must hold after every event, and what must hold once the faults have stopped."""

from collections import defaultdict
from types import SimpleNamespace

from xrl.remote.protocol.master_messages import UNIT, Phase, StartJob, job_key

_PLACED = (Phase.STARTING, Phase.RUNNING, Phase.STOPPING)


def _free(info, holders):
    cpu, gpus, resources = info.cpu, dict.fromkeys(info.gpus, UNIT), dict(info.resources)
    for holder in holders:
        cpu -= holder.spec.demand.cpu
        for gpu in holder.gpus:
            if gpu in gpus:
                gpus[gpu] -= min(holder.spec.demand.gpu, UNIT)
        for name, amount in holder.spec.demand.resources:
            if name in resources:
                resources[name] -= amount
    return cpu, gpus, resources


def _count_fitting(spec, worker, most):
    """How many such actors the worker could still take, found by adding them one at a time."""
    demand, holders = spec.demand, [*worker.actors.values()]
    for count in range(most):
        cpu, gpus, resources = _free(worker.info, holders)
        roomy = [gpu for gpu, free in gpus.items() if free >= min(demand.gpu, UNIT)]
        if not (
            not worker.leaving
            and cpu >= demand.cpu
            and len(roomy) * UNIT >= demand.gpu
            and all(resources.get(name, 0) >= amount for name, amount in demand.resources if amount)
            and demand.host in (None, worker.info.host.name, worker.info.address)
            and demand.python == worker.info.python
        ):
            return count
        holders.append(SimpleNamespace(spec=spec, gpus=roomy[: max(demand.gpu // UNIT, 1)]))
    return most


def _waiting_together(master):
    """The actors that wait for their slots, as lists of those that must start at once."""
    together = defaultdict(list)
    for name, actor in master.actors.by_id.items():
        if actor.phase is Phase.WAITING and not actor.deferred:
            is_member = actor.spec.group and not actor.incarnation
            together[(actor.spec.group, actor.spec.demand) if is_member else name].append(actor)
    return together.values()


def check_slots(worker):
    """No slot is given twice, going by what really runs on a model worker."""
    running = [job.assignment for job in worker.jobs.values() if not job.killed]
    cpu, gpus, resources = _free(worker.info, running)
    assert min([cpu, *gpus.values(), *resources.values()]) >= 0, f"{worker.id} is overbooked"
    assert all(name in resources for job in running for name, _ in job.spec.demand.resources)


def check_starts(master, commands, started):
    """When a group's member is first given a slot, no other is left without one.

    `started` has the jobs that any master has started, and gains those of `commands`.
    """
    for _, order in commands:
        if isinstance(order, StartJob) and (job := order.assignment).key not in started:
            started.add(job.key)
            if job.spec.group and not job.incarnation:
                for other in master.actors.by_id.values():
                    if other.spec.group == job.spec.group and not other.incarnation:
                        # An earlier master's start may still be reported by its worker.
                        is_awaited = other.phase is Phase.UNCLAIMED and other.key in started
                        is_left = other.phase in (Phase.WAITING, Phase.UNCLAIMED) and not is_awaited
                        assert not is_left, f"{job.spec.id} starts without {other.spec.id}"


def check_consistency(master):
    """The master's records agree with each other, and nobody waits for a slot that is free."""
    actors = master.actors
    for worker in master.workers.values():
        free = worker.free_cpu, worker.free_gpu, worker.free_resources
        assert free == _free(worker.info, worker.actors.values())
        assert all(actor.worker is worker for actor in worker.actors.values())
    for name, actor in actors.by_id.items():
        assert (actor.worker is not None) == (actor.phase in _PLACED)
        if actor.worker is not None:
            assert master.workers[actor.worker.id].actors[name] is actor
        assert actor.spec.owner or actor.spec.detached
        if actor.spec.owner and actor.phase not in (Phase.STOPPING, Phase.DEAD):
            assert master.clients[actor.spec.owner].actors[name] is actor
        assert all(watcher in master.clients for watcher in actor.watchers)
    for members in _waiting_together(master):
        spec, size = members[0].spec, len(members)
        assert sum(_count_fitting(spec, w, size) for w in master.workers.values()) < size, spec.id
        assert all(actor.waits_for for actor in members)
    assert all(actor.phase not in (Phase.STOPPING, Phase.DEAD) for actor in actors.names.values())


def check_view(world, view):
    """Only an incarnation that ran costs a restart, and a move overtakes nobody's calls."""
    ran = sum((view.actor, earlier) in world.ran for earlier in range(view.incarnation))
    assert view.restarts <= ran, f"{view.actor} has used {view.restarts} restarts on {ran} runs"
    actor = world.master.actors.by_id.get(view.actor)
    if view.drained and actor.incarnation == view.incarnation:
        for client in set(actor.watchers) - {actor.spec.owner}:
            assert (client, view.actor, view.incarnation) in world.drained, f"{client} is busy"


def check_settled(world):
    """Everyone agrees: no actor is lost, stuck, doubled or left over."""
    master = world.master
    assert master.workers.keys() == {worker.id for worker in world.workers}
    assert master.clients.keys() <= {client.id for client in world.clients}
    living = {k: actor for k, actor in master.actors.by_id.items() if actor.phase is not Phase.DEAD}
    owned = {k for client in world.clients for k, link in client.links.items() if link.spec}
    assert living.keys() == owned
    for name, actor in living.items():
        assert actor.phase in (Phase.WAITING, Phase.RUNNING) and not actor.deferred, name
    jobs = {(w.id, key): job for w in world.workers for key, job in w.jobs.items()}
    placed = {(a.worker.id, job_key(k, a.incarnation)) for k, a in living.items() if a.worker}
    assert jobs.keys() == placed
    assert all(job.built for job in jobs.values())
    for client in world.clients:
        for name, link in client.links.items():
            assert name in living and not link.ending, f"{client.id} never hears that {name} died"
            actor, view = living[name], link.view
            assert view.incarnation == actor.incarnation, f"{client.id} has lost track of {name}"
            assert not actor.routes or view.routes == actor.routes
