"""The life of every actor, from its request to its death."""

from bisect import insort
from collections import deque
from collections.abc import Callable, Iterable

from msgspec.structs import replace

from xrl.remote.master.placement import QueueKey, Slots
from xrl.remote.master.reasons import Reasons
from xrl.remote.master.records import Actor, Client, Ending, Worker
from xrl.remote.master.timers import Timers
from xrl.remote.protocol import master_messages as m
from xrl.remote.protocol.master_messages import Cause, Death, Phase

#: How many dead actors are remembered, so that a handle to one still learns the cause.
_MAX_DEAD = 2000
#: How many more are remembered because they failed.
_MAX_FAILED = 500
_LEAVING_GRACE = 1.0
_OWNER_GRACE = 1.0
#: Seconds between SIGTERM and SIGKILL for a submitted command, and for a killed actor's finalizers.
_RUN_GRACE, _KILL_GRACE = 10.0, 1.0


def _next(count: int) -> int:
    # A peer can report the largest count, and no other peer could read a larger one.
    return min(count + 1, m.MAX_COUNT)


class Actors:
    """Owns every actor's record, name and slot. `Master` and `Reconciler` call it."""

    def __init__(
        self,
        clients: dict[str, Client],
        send: Callable[[str, m.Message], None],
        on_job_end: Callable[[str], None],
        timers: Timers,
        may_grow: bool,
    ) -> None:
        self.slots = Slots()
        self.reasons = Reasons(self.slots, may_grow)
        self.by_id: dict[str, Actor] = {}
        self.names: dict[tuple[str, str], Actor] = {}
        # After a restart, a name's new holder can be reported while its old one is still ending.
        self._name_waiters: dict[tuple[str, str], list[Actor]] = {}
        self.dead: deque[Actor] = deque()
        self.failed_earlier: deque[Actor] = deque()
        #: Apart from the other dead, so that a run's own actors cannot push it out. By number.
        self.ended_runs: list[Actor] = []
        self.clients, self.send, self._on_job_end = clients, send, on_job_end
        self._timers, self._last_number = timers, 0
        #: The actors that failed last, restarted or not, and how many failures there have been.
        self.crashed: deque[Actor] = deque(maxlen=50)
        self.crashes = 0

    def has_joined(self, client: str) -> bool:
        return client in self.clients and self.clients[client].info is not None

    def add(self, spec: m.ActorSpec, phase: Phase, number: int = 0) -> Actor:
        self._last_number = max(self._last_number, number or _next(self._last_number))
        actor = self.by_id[spec.id] = Actor(spec, number or self._last_number, phase)
        actor.deferred, actor.waiting_since = phase is Phase.WAITING, self._timers.now
        if spec.owner:
            owner = self.clients.setdefault(spec.owner, Client(id=spec.owner))
            owner.actors[spec.id] = actor
            actor.watchers.append(owner.id)
        if number:
            self._restore_name(actor)
        return actor

    def add_ended_run(self, run: m.EndedRun, worker: Worker) -> None:
        """Learn of a run that ended before this master started."""
        job = run.assignment
        if job.spec.id not in self.by_id:
            spec = replace(job.spec, owner="", detached=True)
            actor = self.add(spec, Phase.UNCLAIMED, job.number)
            actor.last_worker = worker.id
            self.mark_dead(actor, run.death)
            actor.died_at -= run.seconds_ago

    # Owners.

    def disown(self, actor: Actor, text: str) -> None:
        """Its owner has gone, or has given it up. Only a running detached actor lives on."""
        if not (actor.spec.detached and actor.phase is Phase.RUNNING):
            self.end(actor, text, _OWNER_GRACE)
            return
        if owner := self.clients.get(actor.spec.owner):
            del owner.actors[actor.spec.id]
        actor.watchers = [watcher for watcher in actor.watchers if watcher != actor.spec.owner]
        actor.spec = replace(actor.spec, owner="")
        self.notify_watchers(actor)

    def give_to(self, owner: Client, actor: Actor, spec: m.ActorSpec) -> None:
        """Make a client the owner of a detached actor that has none."""
        # The rest of its spec stays, since its slot and its name were taken by that.
        demand = replace(actor.spec.demand, apart_from=spec.demand.apart_from)
        actor.spec = replace(actor.spec, owner=owner.id, demand=demand)
        owner.actors[spec.id] = actor
        owner.watching.discard(spec.id)
        if owner.id not in actor.watchers:
            actor.watchers.append(owner.id)
        if actor.phase is not Phase.UNCLAIMED:
            self.notify_watchers(actor)

    def _end_if_ownerless(self, actor: Actor) -> None:
        if actor.phase is Phase.UNCLAIMED and not actor.spec.owner and (death := actor.death):
            was_ended = death.cause is Cause.ENDED  # with its creator, before it had an `Owner`
            self.mark_dead(actor, death if was_ended else replace(death, cause=Cause.OWNER_LOST))

    def kill(self, actor: Actor, user: str) -> None:
        grace = _RUN_GRACE if actor.spec.command else _KILL_GRACE
        self.end(actor, f"was ended by {user}, with `xrl kill`", grace)

    # Starting and ending.

    def admit(self, actor: Actor, may_refuse: bool) -> bool:
        """Queue or refuse a new actor. False if the decision must wait until `may_refuse`."""
        spec = actor.spec
        never = self.reasons.why_never(spec.demand)
        if (never or spec.name is not None) and not may_refuse:
            return False
        if never:
            self._refuse(actor, never)
        elif not self._take_name(actor):
            self.mark_dead(actor, Death("has a name that is in use", Cause.NAME_IN_USE))
        else:
            actor.deferred = False
            self.enqueue(actor)
        return True

    def enqueue(self, actor: Actor) -> None:
        key = self.slots.enqueue(actor)
        if key.group is not None:
            return  # `place_groups` follows, when the rest of its group is queued too
        self._start(self.slots.place(key))
        if actor.phase is Phase.WAITING:
            actor.waits_for = self.reasons.why_waiting(key.demand)
            self.notify_watchers(actor)

    def place_groups(self) -> None:
        """At the end of each event: start or refuse the groups it affects, or say why they wait."""
        for key in self.slots.take_changed_groups():
            self._start(self.slots.place(key))
            if members := list(self.slots.waiting(key).values()):
                self._explain_or_refuse(key.demand, members)

    def _explain_or_refuse(self, demand: m.Demand, members: list[Actor]) -> None:
        shortfall = self.reasons.why_never_together(demand, len(members))
        waits_for = self.reasons.why_waiting(demand, len(members))
        for actor in members:
            if shortfall and not self.reasons.may_grow:
                self._refuse(actor, shortfall)
            elif actor.waits_for != waits_for:  # or each worker that joins would cause a warning
                actor.waits_for, actor.shortfall = waits_for, shortfall
                self.notify_watchers(actor)

    def _refuse(self, actor: Actor, why: str) -> None:
        self._record(actor, death := Death(why, Cause.UNPLACED))
        self.mark_dead(actor, death)

    def _record(self, actor: Actor, death: Death) -> None:
        """Keep how an incarnation failed or moved, which the actor's later life must not hide."""
        if actor.endings and actor.endings[-1].incarnation == actor.incarnation:
            return  # a restarted master goes through a death again once the owner has joined
        worker = actor.worker.id if actor.worker else None
        endings = (*actor.endings, Ending(actor.incarnation, death, self._timers.now, worker))
        actor.endings = (endings[0], *endings[1:][1 - m.MAX_INCARNATIONS :])
        if not death.cause.is_orderly:
            if actor in self.crashed:
                self.crashed.remove(actor)
            self.crashed.append(actor)
            self.crashes += 1
            actor.failures += 1

    def place_waiting(self) -> None:
        self._start(self.slots.place_waiting())

    def _start(self, placed: Iterable[Actor]) -> None:
        for actor in placed:
            actor.move_to(Phase.STARTING)
            self.send_command(actor)
            self.notify_watchers(actor)

    def send_command(self, actor: Actor) -> None:
        """Tell the actor's worker what it should be doing. Saying so twice is harmless."""
        if actor.worker is not None and actor.phase is Phase.STARTING:
            self.send(actor.worker.id, m.StartJob(actor.assignment(), self.slots.any_route_ip()))
        elif actor.phase is Phase.STOPPING:
            self.stop_job(actor, actor.grace)

    def stop_job(self, actor: Actor, grace: float) -> None:
        if actor.worker is not None:
            self.send(actor.worker.id, m.StopJob(actor.spec.id, actor.incarnation, grace))

    def notify_watchers(self, actor: Actor) -> None:
        view = actor.view()
        for watcher in actor.watchers:
            self.send(watcher, view)

    def adopt(self, actor: Actor, worker: Worker, job: m.Assignment) -> None:
        """Take over a job that `worker` was running before this master started."""
        self.slots.dequeue(actor)
        actor.move_to(Phase.STARTING)
        actor.incarnation, actor.restarts = job.incarnation, job.restarts
        self.slots.reserve(actor, worker, job.gpus)
        self._restore_name(actor)

    def supersede(self, actor: Actor, incarnation: int, restarts: int) -> None:
        """Skip to a later incarnation, which an earlier master began and a peer has reported."""
        self.stop_job(actor, 0)
        self.slots.dequeue(actor)
        self.slots.release(actor)
        actor.move_to(Phase.UNCLAIMED)
        actor.incarnation, actor.restarts, actor.death = incarnation, restarts, None

    def revive(self, actor: Actor, incarnation: int, restarts: int) -> None:
        """Its owner is back, with its checkpoint. This costs no restart."""
        if actor.phase is Phase.DEAD:
            (self.dead if actor in self.dead else self.failed_earlier).remove(actor)
        host = actor.death.host if actor.death else ""
        self.supersede(actor, max(actor.incarnation, incarnation), max(actor.restarts, restarts))
        actor.revivable, owner = False, self.clients[actor.spec.owner]
        owner.actors[actor.spec.id] = actor
        if owner.id not in actor.watchers:
            actor.watchers.append(owner.id)
        self._restore_name(actor)
        text = "was ended while its owner was away for longer than reconnect_grace"
        self.restart(actor, Death(text, Cause.UNREACHABLE, host), is_free=True)

    def mark_running(self, actor: Actor, up: m.JobUp) -> None:
        if actor.phase is Phase.STARTING:
            actor.move_to(Phase.RUNNING)
            actor.pid, actor.routes = up.pid, up.routes
            self.notify_watchers(actor)

    def end_on_request(self, actor: Actor, request: m.End) -> None:
        if request.failure is not None and not actor.is_ending:
            host = actor.worker.info.host.name if actor.worker else ""
            self._record(actor, Death(request.cause, host=host, output=request.failure))
        self.end(actor, request.cause, request.grace)

    def end(self, actor: Actor, text: str, grace: float, cause: Cause = Cause.ENDED) -> None:
        actor.revivable = False
        if actor.phase is Phase.DEAD:
            return
        if actor.worker is None:
            for member in self._waiting_together(actor):
                self.mark_dead(member, Death(text, cause))
        elif actor.phase is not Phase.STOPPING:
            actor.move_to(Phase.STOPPING)
            actor.death, actor.grace = Death(text, cause, actor.worker.info.host.name), grace
            actor.died_at = self._timers.now
            self._free_name(actor)
            self.send_command(actor)
        elif grace < actor.grace:
            actor.grace = grace
            self.send_command(actor)

    def _waiting_together(self, actor: Actor) -> list[Actor]:
        """A waiting group ends as one. Otherwise its rest could start, only to be ended next."""
        key = QueueKey.of(actor)
        queue = self.slots.waiting(key)
        return list(queue.values()) if key.group and actor.spec.id in queue else [actor]

    def evacuate(self, worker: Worker) -> None:
        """End the actors of a worker that is leaving, except those that can move."""
        worker.leaving = True
        self.slots.remove(worker)
        for actor in list(worker.actors.values()):
            # A detached actor's owner needs a worker too.
            if actor.moving and (self.slots.workers or not actor.spec.detached):
                self.notify_watchers(actor)
            else:
                grace = _RUN_GRACE if actor.spec.command else _LEAVING_GRACE
                text = "ended with its worker, which was stopped"
                self.end(actor, text, grace, Cause.WORKER_STOPPED)

    def mark_drained(self, actor: Actor, watcher: str, incarnation: int) -> None:
        if actor.moving and actor.incarnation == incarnation and watcher not in actor.drained:
            actor.drained += (watcher,)
            if actor.is_drained and actor.spec.owner:
                self.send(actor.spec.owner, actor.view())

    def vacate(self, actor: Actor, incarnation: int) -> None:
        if actor.moving and actor.incarnation == incarnation:
            self.stop_job(actor, _LEAVING_GRACE)

    def job_ended(self, actor: Actor, death: Death) -> None:
        """The actor's process is gone. Restart it if it has restarts left, or mark it dead."""
        if actor.moving:
            death = Death("was moved, because its worker was stopped", Cause.MOVED, death.host)
        if actor.phase is not Phase.STOPPING:
            self._record(actor, death)
        # A job that never came up costs no restart: in an outage, an actor can be placed on one
        # cut-off worker after another, and a new master can hear of a job that the last stopped.
        if actor.phase is not Phase.UNCLAIMED or actor.death is None:  # else decided already
            was_lost_early = actor.phase is Phase.STARTING and death.cause is Cause.WORKER_LOST
            actor.never_ran = was_lost_early or death.stopped_early
        is_free = death.cause is Cause.MOVED or (actor.never_ran and actor.spec.max_restarts != 0)
        actor.died_at, key = self._timers.now, actor.key
        actor.last_worker = actor.worker.id if actor.worker else None
        self.slots.release(actor)
        if actor.phase is Phase.STOPPING and actor.death is not None:
            self.mark_dead(actor, replace(actor.death, log=death.log, was_built=death.was_built))
        elif actor.spec.max_restarts and not self.has_joined(actor.spec.owner):
            # The owner may have built a later incarnation, whose number must not be used again.
            actor.move_to(Phase.UNCLAIMED)
            actor.death = death
            if self._timers.knows_all_peers:
                self._end_if_ownerless(actor)
            elif actor.spec.detached:
                self._timers.after_timeout(lambda: self._end_if_ownerless(actor))
        elif 0 <= actor.spec.max_restarts <= actor.restarts and not is_free:
            self.mark_dead(actor, replace(death, restarts_used=actor.spec.max_restarts))
        else:
            self.restart(actor, death, is_free)
        self._on_job_end(key)
        self.place_waiting()

    def restart(self, actor: Actor, death: Death, is_free: bool = False) -> None:
        actor.move_to(Phase.WAITING)
        actor.incarnation, actor.death = _next(actor.incarnation), death
        actor.waiting_since = self._timers.now
        if not is_free:
            actor.restarts = _next(actor.restarts)
        self.enqueue(actor)

    def mark_dead(self, actor: Actor, death: Death) -> None:
        actor.move_to(Phase.DEAD)
        actor.death, actor.died_at = death, self._timers.now
        self.slots.dequeue(actor)
        self._free_name(actor)
        self.notify_watchers(actor)
        for watcher in actor.watchers:
            if client := self.clients.get(watcher):
                client.actors.pop(actor.spec.id, None)
                client.watching.discard(actor.spec.id)
        actor.watchers.clear()
        if actor.spec.command and (death.was_built or death.cause is Cause.WORKER_LOST):
            insort(self.ended_runs, actor, key=lambda run: run.number)
        else:
            self.dead.append(actor)
        if len(self.dead) > _MAX_DEAD:
            if (oldest := self.dead.popleft()).failures:
                self.failed_earlier.append(oldest)
                if len(self.failed_earlier) <= _MAX_FAILED:
                    return
                oldest = self.failed_earlier.popleft()
            del self.by_id[oldest.spec.id]
        if len(self.ended_runs) > m.MAX_ENDED_RUNS:
            del self.by_id[self.ended_runs.pop(0).spec.id]

    def _take_name(self, actor: Actor) -> bool:
        spec = actor.spec
        return not spec.name or self.names.setdefault(spec.name_key, actor) is actor

    def _restore_name(self, actor: Actor) -> None:
        if not self._take_name(actor):
            self._name_waiters.setdefault(actor.spec.name_key, []).append(actor)

    def _free_name(self, actor: Actor) -> None:
        key = actor.spec.name_key
        if self.names.get(key) is actor:
            del self.names[key]
            for waiter in self._name_waiters.pop(key, ()):
                if not waiter.is_ending:
                    self._restore_name(waiter)
