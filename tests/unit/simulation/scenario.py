"""Seeded use of a cluster, with seeded faults. To try more seeds than the suite does:

python -m tests.unit.simulation.scenario 0 5000
"""

import itertools
import sys

from tests.unit.simulation import invariants
from tests.unit.simulation.peers import Client, Worker
from tests.unit.simulation.world import World
from tests.unit.test_master import group_specs, spec
from xrl.remote.protocol.master_messages import Cause


class Scenario:
    def __init__(self, seed):
        self.world = World(seed)
        self.pick = self.world.random.choice
        self.specs, self.closed, self.closed_groups = {}, set(), set()
        self._ids = itertools.count()
        for step in (self.add_worker, self.add_client) * 2:
            step()

    def play(self, faults):
        uses = [self.create] * 5 + [self.borrow] * 3 + [self.end, self.end, self.add_worker]
        uses.append(self.spawn)
        for _ in range(60):
            self.pick(uses + faults)()
            self.world.run(self.pick([0, 0, 0.01, 0.1, 0.3, 1.5]))
        self.world.run(50)
        invariants.check_settled(self.world)

    def _to_one(self, candidates, action):
        if candidates:
            action(self.pick(candidates))

    def add_worker(self):
        if len(self.world.workers) < 4:
            gpus = self.pick([(), ("0",), ("0", "1")])
            resources = self.pick([{}, {"robot": 1}, {"robot": 2, "licence": 1}])
            Worker(self.world, f"w{next(self._ids)}", self.pick([1, 2, 4]), gpus, resources)

    def add_client(self):
        Client(self.world, f"c{next(self._ids)}")

    def _ask(self, make_specs):
        pick = self.pick

        def ask(client):
            specs = make_specs(
                cpu=pick([0.5, 0.5, 1, 2]),
                gpu=pick([0, 0, 0, 0, 0.5, 1, 2]),
                resources=pick(
                    [{}] * 9 + [{"robot": 1}, {"robot": 0.5}, {"robot": 1, "licence": 1}]
                ),
                host=pick([None] * 12 + [worker.id for worker in self.world.workers]),
                owner=client.id,
                max_restarts=pick([0, 1, -1, -1]),
            )
            self.specs.update((each.id, each) for each in specs)
            client.create(specs)

        self._to_one(self.world.clients, ask)

    def create(self):
        name = self.pick([None, None, "learner", "replay"])
        self._ask(lambda **wants: [spec(f"a{next(self._ids)}", name=name, **wants)])

    def spawn(self):
        size, placement = self.pick([2, 2, 3, 5]), self.pick([None, "pack", "spread"])
        self._ask(lambda **wants: group_specs(f"g{next(self._ids)}", size, placement, **wants))

    def _handles(self):
        return [(client, actor) for client in self.world.clients for actor in client.links]

    def borrow(self):
        self._to_one(self._handles(), lambda held: self.pick(self.world.clients).hold(held[1]))

    def end(self):
        def close(held):
            self.closed.add(held[1])
            if group := self.specs[held[1]].group:
                self.closed_groups.add(group)
            held[0].end(held[1], self.pick([0, 3]))

        self._to_one(self._handles(), close)

    def _peers(self):
        return [*self.world.workers, *self.world.clients]

    def _jobs(self):
        return [(worker, job) for worker in self.world.workers for job in worker.jobs.values()]

    def nest(self):
        def connect(found):
            found[1].client = Client(self.world, f"c{next(self._ids)}", found[1].assignment.key)

        self._to_one([(w, job) for w, job in self._jobs() if job.built and not job.client], connect)

    def short_break(self):
        """One short break. Several in a row would add up to a partition."""
        now = self.world.now
        steady = [p for p in self._peers() if p.connection and now - p.connection.opened_at > 1]
        self._to_one(steady, self.world.disconnect)

    def reboot(self):
        if self.world.now - self.world.restarted_at > 3:
            self.restart()

    def restart(self):
        self.world.restart_master(self.pick([0.01, 0.5, 3]))

    def disconnect(self):
        self._to_one(self._peers(), self.world.disconnect)

    def partition(self):
        self._to_one(self._peers(), lambda p: self.world.partition(p, self.pick([1, 3, 8, 15])))

    def crash(self):
        def crash_job(found):
            given = found[1].assignment
            self.world.ran.add((given.spec.id, given.incarnation))
            found[0].finish(found[1], "crashed")

        self._to_one(self._jobs(), crash_job)

    def outage(self):
        seconds = self.pick([3, 8, 15])
        for worker in self.world.workers:
            self.world.partition(worker, seconds)

    def kill(self):
        self._to_one(self._peers(), lambda peer: peer.die())
        if not self.world.clients:
            self.add_client()

    def leave(self):
        self._to_one([w for w in self.world.workers if not w.leaving], Worker.leave)


def harsh(seed):
    """Anything may fail. Actors may die, but everyone must end up agreeing."""
    s = Scenario(seed)
    faults = [s.restart, s.disconnect, s.partition, s.crash, s.crash, s.kill, s.leave, s.nest]
    faults.append(s.outage)
    s.play([fault for fault in faults for _ in range(s.pick([0, 1, 1, 2]))])


def gentle(seed):
    """Only connections and the master fail, briefly. That must cost no actor anything."""
    s = Scenario(seed)
    s.play([s.short_break, s.short_break, s.reboot, s.reboot])
    refused = {
        actor
        for actor, death in s.world.deaths
        if death.cause in (Cause.UNPLACED, Cause.NAME_IN_USE)
    }
    # A group that is still waiting ends with any of its members.
    given_up = {
        actor
        for actor, death in s.world.deaths
        if s.specs[actor].group in s.closed_groups and death.text == "was closed" and not death.host
    }
    assert {actor for actor, _ in s.world.deaths} <= s.closed | refused | given_up
    links = [link for client in s.world.clients for link in client.links.values() if link.spec]
    # A master that dies after telling a borrower of an end, and before telling the owner, takes
    # that end with it. Nobody is left who would report it, so the owner's actor can come back.
    assert {link.spec.id for link in links if link.view.incarnation} <= s.closed
    names = {link.spec.name for link in links if link.spec.name}
    holders = [link.spec.name for link in links if link.spec.name and link.spec.id not in s.closed]
    assert len(holders) == len(set(holders))
    assert {name for _, name in s.world.master.actors.names} == names


def moving(seed):
    """Workers leave while connections break and borrowers die. No move waits for its time limit."""
    s = Scenario(seed)
    s.play([s.leave, s.leave, s.borrow, s.borrow, s.add_client, s.short_break, s.kill])
    assert not s.world.overdue_moves


def run_seeds(play, seeds):
    for seed in seeds:
        try:
            play(seed)
        except Exception as error:
            raise AssertionError(f"{play.__name__}({seed}) failed: {error}") from error


if __name__ == "__main__":
    for kind in (harsh, gentle, moving):
        run_seeds(kind, range(*map(int, sys.argv[1:])))
