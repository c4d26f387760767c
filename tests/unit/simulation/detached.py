"""Detached actors and their owners, under the faults of scenario.py. To try more seeds:

python -m tests.unit.simulation.detached 0 5000
"""

import sys

from msgspec.structs import replace

from tests.unit.simulation import peers
from tests.unit.simulation.scenario import Scenario, run_seeds
from tests.unit.test_master import spec
from xrl.remote.protocol import master_messages as m
from xrl.remote.protocol.master_messages import Phase


class Worker(peers.Worker):
    def _unbuilt(self):
        return [job for job in self.jobs.values() if not job.built]

    def _beat(self):
        for job in self._unbuilt():
            self.send(m.AskPeer(job.assignment.spec.owner))
        super()._beat()

    def handle(self, order):
        if not isinstance(order, m.PeerEnded):
            return super().handle(order)
        for job in self._unbuilt():
            if job.assignment.spec.owner == order.peer:
                self.finish(job, "ended with the program that was creating it")


class Creator(peers.Client):
    """Gives up each actor that it has built. `adopted` is one that it keeps."""

    adopted = None

    def __init__(self, world, name, job=None):
        super().__init__(world, name, job)
        self.owners = {}  # for each `Owner` that it has asked for: the spec and view to adopt

    def _build(self, link, view):
        job = self.world.peers[view.routes[0]].jobs.get(m.job_key(view.actor, view.incarnation))
        if job is None or job.built:
            return
        job.built, name = True, f"in {job.assignment.key} on {view.routes[0]}"
        if view.actor in self.owners:
            job.client = Owner(self.world, name, job.assignment, *self.owners[view.actor])
        elif link.spec.max_restarts:
            job.client = Restartable(self.world, name, job.assignment)
        if view.actor != self.adopted:
            link.spec = None
            self.introduce()


class Restartable(Creator):
    """The client in a restartable detached actor, as `OwnerStarter` drives it."""

    def __init__(self, world, name, job):
        super().__init__(world, name, job.key)
        self.given, self.latest = job, None
        self._poll()

    def _poll(self):
        if self.alive:
            self._check()
            self.world.later(2, self._poll)

    def handle(self, view):
        super().handle(view)
        self._check()

    def _check(self):
        self.hold(self.given.spec.id)
        link = self.links[self.given.spec.id]
        if link.view.owner or self.latest in self.links:
            return
        if (link.view.phase, link.view.incarnation) == (Phase.RUNNING, self.given.incarnation):
            self.latest = f"owner {len(self.owners)} of {self.id}"
            self.owners[self.latest] = self.given.spec, link.view
            self.create([spec(self.latest, cpu=0, owner=self.id, detached=True)])


class Owner(Creator):
    def __init__(self, world, name, job, wanted, view):
        super().__init__(world, name, job.key)
        self.adopted = wanted.id
        self.links[wanted.id] = peers.Link(view, replace(wanted, owner=self.id))

    def handle(self, view):
        if view.actor == self.adopted and view.owner not in ("", self.id):
            self.links.pop(self.adopted, None)
        else:
            super().handle(view)
        if self.adopted not in self.links:
            for worker in self.world.workers:
                if (job := worker.jobs.get(self.job)) and job.client is self:
                    worker.finish(job, "is no longer needed")


class DetachedScenario(Scenario):
    def add_worker(self):
        if len(self.world.workers) < 4:
            Worker(self.world, f"w{next(self._ids)}", 16, (), {})

    def add_client(self):
        Creator(self.world, f"c{next(self._ids)}")

    def _programs(self):
        return [client for client in self.world.clients if client.job is None]

    def create(self):
        def ask(client):
            name, restarts = f"a{next(self._ids)}", self.pick([0, -1, -1])
            options = {"name": name, "detached": True, "max_restarts": restarts}
            self.specs[name] = spec(name, cpu=0.1, owner=client.id, **options)
            client.create([self.specs[name]])

        self._to_one(self._programs(), ask)

    def end(self):
        def close(actor):
            self.closed.add(actor)
            (client := self.pick(self._programs())).hold(actor)
            client.end(actor, 0)

        self._to_one([*self.specs] if self._programs() else [], close)

    def kill(self):
        """The client in a job dies only with that job."""
        self._to_one([*self.world.workers, *self._programs()], lambda peer: peer.die())
        self.add_client()

    def exit_program(self):
        """Only once its constructors have returned."""
        done = [c for c in self._programs() if not any(link.spec for link in c.links.values())]
        self._to_one(done, lambda client: client.die())
        self.add_client()

    def crash_one(self):
        """An actor that may restart or an owner, and only when the last such crash is mended."""
        self.world.run(20)
        jobs = [(worker, job) for worker, job in self._jobs() if job.client]
        self._to_one(jobs, lambda found: found[0].finish(found[1], "crashed"))
        self.world.run(0.2)

    def play(self, faults):
        for _ in range(30):
            self.pick([self.create] * 3 + [self.end, self.add_worker, *faults])()
            self.world.run(self.pick([0, 0, 0.01, 0.1, 0.3, 1.5]))
        self.world.run(60)
        return self._check_settled()

    def _check_settled(self):
        """Every job is built and known, and exactly the restartable actors have an owner each."""
        living = [a for a in self.world.master.actors.by_id.values() if a.phase is not Phase.DEAD]
        placed = [actor for actor in living if self.world.workers]
        assert all(actor.phase is Phase.RUNNING for actor in placed)
        assert sorted(a.key for a in placed) == sorted(j.assignment.key for _, j in self._jobs())
        assert all(job.built for _, job in self._jobs())
        owners = [(c.adopted, c.id) for c in self.world.clients if isinstance(c, Owner)]
        assert sorted(owners) == sorted(
            (actor.spec.id, actor.spec.owner) for actor in placed if actor.spec.max_restarts
        )
        return {actor.spec.id for actor in living}


def harsh(seed):
    """Anything may fail. Actors may die, but none is stuck, doubled or left without an owner."""
    s = DetachedScenario(seed)
    faults = [s.restart, s.disconnect, s.partition, s.crash, s.kill, s.leave, s.exit_program]
    s.play([fault for fault in faults for _ in range(s.pick([0, 1, 1, 2]))])


def gentle(seed):
    """Programs end, the master restarts, and one process crashes at a time. No actor is lost."""
    s = DetachedScenario(seed)
    living = s.play([s.short_break, s.reboot, s.exit_program, s.exit_program, s.crash_one])
    assert s.specs.keys() - s.closed <= living


if __name__ == "__main__":
    for kind in (harsh, gentle):
        run_seeds(kind, range(*map(int, sys.argv[1:])))
