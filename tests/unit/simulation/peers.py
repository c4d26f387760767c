"""Workers and clients, reduced to what they say to the master and what they do with its words."""

from dataclasses import dataclass

from msgspec.structs import replace

from tests.unit.test_master import client_info, create_message, worker_info
from xrl.remote.protocol import master_messages as m
from xrl.remote.protocol.master_messages import Phase
from xrl.remote.settings import LEAVING


class Peer:
    def __init__(self, world, name):
        self.world, self.id, self.alive = world, name, True
        self.connection = None
        self.cut_off_until = 0.0
        world.peers[name] = self
        world.reconnect(self)

    def send(self, message):
        self.world.to_master(self, message)

    def receive(self, message):
        if isinstance(message, m.Rejoin):
            self.introduce()
        elif not isinstance(message, (m.Welcome, m.Ping)):
            self.handle(message)

    def die(self):
        self.alive = False
        self.world.disconnect(self)


@dataclass(eq=False)
class Job:
    assignment: m.Assignment
    up: m.JobUp | None = None
    killed: bool = False  # it has had SIGKILL, so its slot is free
    was_stopped: bool = False
    built: bool = False
    client: "Client | None" = None


class Worker(Peer):
    def __init__(self, world, name, cpus, gpus, resources):
        super().__init__(world, name)
        self.info = worker_info(name, cpus, gpus, resources=resources)
        self.jobs, self.ended, self.leaving = {}, {}, False
        self._beat()

    def _beat(self):
        if self.alive:
            self.send(m.Heartbeat(0))
            self.world.later(1, self._beat)

    def introduce(self):
        jobs = self.jobs.values()
        running, up = [job.assignment for job in jobs], [job.up for job in jobs if job.up]
        self.send(m.RegisterWorker(self.info, running, up, [*self.ended.values()], self.leaving))

    def handle(self, order):
        if isinstance(order, m.StartJob):
            key = order.assignment.key
            if key in self.ended:
                self.send(self.ended[key])
            elif key not in self.jobs:
                job = self.jobs[key] = Job(order.assignment)
                self.world.within(0.5, lambda: self._listen(job))
        elif job := self.jobs.get(m.job_key(order.actor, order.incarnation)):
            job.was_stopped = True
            job.killed |= not order.grace
            self.world.within(order.grace + 0.05, lambda: self.finish(job, "was stopped"))

    def _listen(self, job):
        given = job.assignment
        if given.key in self.jobs and not job.killed:
            job.up = m.JobUp(given.spec.id, given.incarnation, 1, [self.id])
            self.world.ran.add((given.spec.id, given.incarnation))
            self.send(job.up)

    def finish(self, job, cause):
        given = job.assignment
        if self.jobs.pop(given.key, None):
            death = m.Death(cause, stopped_early=job.was_stopped and job.up is None)
            self.ended[given.key] = m.JobDown(given.spec.id, given.incarnation, death)
            self.send(self.ended[given.key])
            if job.client:
                job.client.die()
            if self.leaving and not self.jobs:
                self._exit()

    def leave(self):
        self.leaving = True
        self.send(m.Leaving())
        self.world.later(LEAVING if self.jobs else 0, self._exit)

    def _exit(self):
        self.send(m.Goodbye("was stopped"))
        self.world.within(0.1, self.die)  # so the last words may or may not arrive

    def die(self):
        super().die()
        for job in list(self.jobs.values()):
            self.finish(job, "died with its worker")


@dataclass(eq=False)
class Link:
    view: m.ActorView
    spec: m.ActorSpec | None  # only the owner has it
    ending: m.End | None = None
    built_at: tuple[int, list[str]] | None = None
    #: The last incarnation that the owner has begun to move.
    moved: int | None = None


class Client(Peer):
    def __init__(self, world, name, job=None):
        super().__init__(world, name)
        self.job, self.links = job, {}
        self.grace = 0 if job else world.random.choice([0, 0, 10])

    def introduce(self):
        living = {actor: link for actor, link in self.links.items() if not link.ending}
        views = [(link.spec, link.view) for link in living.values()]
        claims = [
            m.Claim(spec, view.number, bool(view.routes), view.incarnation, view.restarts)
            for spec, view in views
            if spec
        ]
        watched = [view.actor for spec, view in views if not spec]
        seen = {v.actor: v.incarnation for spec, v in views if v.incarnation and not spec}
        ending = [link.ending for link in self.links.values() if link.ending]
        info = replace(client_info(self.job), reconnect_grace=self.grace)
        self.send(m.Join(info, claims, watched, ending, seen))

    def create(self, specs):
        for spec in specs:
            spec.owner_grace = self.grace
            self.links[spec.id] = Link(m.ActorView(spec.id, 0, 0, 0, Phase.WAITING), spec)
        self.send(create_message(specs))

    def hold(self, actor):
        if actor not in self.links:
            self.links[actor] = Link(m.ActorView(actor, 0, 0, 0, Phase.WAITING), None)
            self.send(m.Watch(actor))

    def end(self, actor, grace):
        link = self.links[actor]
        if not link.ending or link.ending.grace > grace:
            link.ending = m.End(actor, "was closed", grace)
            self.send(link.ending)

    def handle(self, view):
        link = self.links.get(view.actor)
        if link is None:
            return
        known = link.view
        if view.phase is Phase.DEAD:
            self.world.deaths.append((view.actor, view.death))
            del self.links[view.actor]
        elif view.incarnation > known.incarnation or (
            view.incarnation == known.incarnation and (view.routes or not known.routes)
        ):
            link.view = view
            if view.moving:
                (self._hand_over if link.spec else self._drain)(link, view)
            elif link.spec and view.routes and not link.ending:
                self._build(link, view)

    def _drain(self, link, view):
        def last_call_returns():
            self.world.drained.add((self.id, view.actor, view.incarnation))
            self.send(m.Drained(view.actor, view.incarnation))

        self.world.within(1, last_call_returns)

    def _hand_over(self, link, view):
        vacate = m.Vacate(view.actor, view.incarnation)

        def stop_waiting():
            now = link.view
            is_open = self.alive and view.actor in self.links and not link.ending
            if is_open and now.moving and now.incarnation == view.incarnation:
                self.world.overdue_moves.append(view.actor)
                self.send(vacate)

        if view.drained:
            self.world.within(0.3, lambda: self.send(vacate))
        if link.moved != view.incarnation:
            link.moved = view.incarnation
            self.world.later(LEAVING / 2, stop_waiting)

    def _build(self, link, view):
        place = view.incarnation, view.routes
        if link.built_at and link.built_at[0] == view.incarnation:
            assert link.built_at == place, f"one incarnation of {view.actor} has two processes"
        link.built_at = place
        worker = self.world.peers[view.routes[0]]
        if job := worker.jobs.get(m.job_key(view.actor, view.incarnation)):
            job.built = True
