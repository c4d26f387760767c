"""What must hold after every event, and what must hold once the faults have stopped."""

from xrl.remote.protocol.master_messages import UNIT, Phase, job_key

_PLACED = (Phase.STARTING, Phase.RUNNING, Phase.STOPPING)


def _free(info, holders):
    cpu, gpus = info.cpu, dict.fromkeys(info.gpus, UNIT)
    for holder in holders:
        cpu -= holder.spec.demand.cpu
        for gpu in holder.gpus:
            if gpu in gpus:
                gpus[gpu] -= min(holder.spec.demand.gpu, UNIT)
    return cpu, gpus


def _fits(demand, worker):
    roomy = [gpu for gpu, free in worker.free_gpu.items() if free >= min(demand.gpu, UNIT)]
    return (
        not worker.leaving
        and worker.free_cpu >= demand.cpu
        and len(roomy) * UNIT >= demand.gpu
        and demand.host in (None, worker.info.host.name, worker.info.address)
        and demand.python == worker.info.python
    )


def check_slots(worker):
    """No slot is given twice, going by what really runs on a model worker."""
    cpu, gpus = _free(worker.info, (j.assignment for j in worker.jobs.values() if not j.killed))
    assert min([cpu, *gpus.values()]) >= 0, f"{worker.id} is overbooked"


def check_consistency(master):
    """The master's records agree with each other, and nobody waits for a slot that is free."""
    actors = master.actors
    for worker in master.workers.values():
        assert (worker.free_cpu, worker.free_gpu) == _free(worker.info, worker.actors.values())
        assert all(actor.worker is worker for actor in worker.actors.values())
    for name, actor in actors.by_id.items():
        assert (actor.worker is not None) == (actor.phase in _PLACED)
        if actor.worker is not None:
            assert master.workers[actor.worker.id].actors[name] is actor
        if actor.phase is Phase.WAITING and not actor.deferred:
            assert not any(_fits(actor.spec.demand, w) for w in master.workers.values()), name
        if actor.phase not in (Phase.STOPPING, Phase.DEAD):
            assert master.clients[actor.spec.owner].actors[name] is actor
        assert all(watcher in master.clients for watcher in actor.watchers)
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
