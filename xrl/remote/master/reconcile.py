"""Reconciles what owners, borrowers and workers say of an actor, in whatever order it arrives.

After a restart, each may know more or less than the others. The highest incarnation wins, and no
incarnation is begun until the owner has said which one it last built.
"""

from msgspec.structs import replace

from xrl.remote.master.actors import Actors
from xrl.remote.master.records import Actor, Client, Worker
from xrl.remote.master.timers import Timers
from xrl.remote.protocol import master_messages as m
from xrl.remote.protocol.master_messages import Cause, Death, Phase


class Reconciler:
    """Owns the messages that came before their actor was known. Only `Master` calls it."""

    def __init__(self, actors: Actors, timers: Timers) -> None:
        self._actors, self._timers, self._send = actors, timers, actors.send
        # A handle can overtake its actor's request, or a worker's report.
        self._early_watchers: dict[str, list[Client]] = {}
        self._early_ends: dict[str, m.End] = {}
        # What workers say of jobs that ended while there was no master, by job.
        self._early_deaths: dict[str, Death] = {}
        timers.after_timeout(self._early_deaths.clear)

    def _add(self, spec: m.ActorSpec, phase: Phase, number: int = 0) -> Actor:
        actor = self._actors.add(spec, phase, number)
        for client in self._early_watchers.pop(spec.id, ()):
            if self._actors.clients.get(client.id) is client:
                self.watch(client, spec.id)
        return actor

    def _end_if_asked(self, actor: Actor) -> None:
        if end := self._early_ends.pop(actor.spec.id, None):
            self._actors.end_on_request(actor, end)

    # From the owner.

    def create(self, spec: m.ActorSpec, after_recovery: bool = False) -> None:
        if spec.id in self._actors.by_id:
            return
        actor = self._add(spec, Phase.WAITING)
        self._end_if_asked(actor)

        def admit() -> bool:
            return not actor.deferred or self._actors.admit(actor, self._timers.recovered)

        if after_recovery or not admit():
            self._timers.after_recovery(admit)

    def claim(self, client: Client, claim: m.Claim) -> None:
        actor = self._actors.by_id.get(claim.spec.id)
        if actor is None and not (claim.number or claim.placed or claim.incarnation):
            # The owner may have heard of others in its group, which are queued only then.
            self.create(claim.spec, after_recovery=claim.spec.group is not None)
            return
        if actor is not None and not (actor.spec.owner or actor.is_ending):
            self._actors.give_to(client, actor, claim.spec)
        if actor is not None and actor.spec.owner != client.id:  # the first to claim it keeps it
            self.watch(client, claim.spec.id)
            return
        if actor is not None and actor.revivable and (claim.placed or claim.incarnation):
            self._actors.revive(actor, claim.incarnation, claim.restarts)
            return
        if actor is None:
            actor = self._add(claim.spec, Phase.UNCLAIMED, claim.number)
        elif claim.incarnation <= actor.incarnation or actor.is_ending:
            self.watch(client, claim.spec.id)  # an owner that was given up is no longer a watcher
            if actor.phase is Phase.UNCLAIMED and actor.death is not None:
                self._actors.job_ended(actor, actor.death)
            return
        self._actors.supersede(actor, claim.incarnation, claim.restarts)
        self._end_if_asked(actor)
        wait = self._timers.after_timeout if claim.placed else self._timers.after_recovery
        wait(lambda: self._expire_claim(actor, claim))
        if death := self._early_deaths.pop(m.job_key(claim.spec.id, claim.incarnation), None):
            self.unknown_job_ended(m.JobDown(claim.spec.id, claim.incarnation, death))

    def _expire_claim(self, actor: Actor, claim: m.Claim) -> None:
        if actor.phase is not Phase.UNCLAIMED or actor.incarnation != claim.incarnation:
            return
        if claim.placed:
            self._actors.job_ended(actor, m.LOST_UNSEEN)
        else:
            actor.move_to(Phase.WAITING)
            self._actors.enqueue(actor)

    # From a worker.

    def recognise(self, worker: Worker, job: m.Assignment) -> bool:
        """Whether a job that a worker reports is its actor's current incarnation."""
        actor = self._actors.by_id.get(job.spec.id)
        if actor is None and job.spec.detached:  # it may have changed owners since it started
            actor = self._add(replace(job.spec, owner=""), Phase.UNCLAIMED, job.number)
        elif actor is None:
            if not job.spec.owner:
                return False  # nothing would ever end it
            if self._actors.has_joined(job.spec.owner) and job.spec.id not in self._early_ends:
                return False  # its owner has joined, and did not claim it
            actor = self._add(job.spec, Phase.UNCLAIMED, job.number)
        if actor.is_ending or job.incarnation < actor.incarnation:
            return actor.worker is worker and job.incarnation == actor.incarnation
        if job.incarnation > actor.incarnation:
            self._actors.supersede(actor, job.incarnation, job.restarts)
        # It is WAITING if an earlier master started it, and died before the owner heard.
        if actor.phase is Phase.WAITING or (actor.phase is Phase.UNCLAIMED and not actor.death):
            self._actors.adopt(actor, worker, job)
            self._end_if_asked(actor)
        return actor.worker is worker

    def unknown_job_ended(self, down: m.JobDown) -> None:
        """A worker reports the end of a job that this master did not know it had."""
        actor = self._actors.by_id.get(down.actor)

        def apply(actor: Actor) -> None:
            if actor.phase is Phase.UNCLAIMED and actor.incarnation == down.incarnation:
                self._actors.job_ended(actor, down.death)

        if actor is not None and actor.phase is Phase.UNCLAIMED:
            # Not at once: another worker may be about to report a later incarnation.
            self._timers.after_recovery(lambda: apply(actor))
        elif actor is None and not self._timers.recovered:
            self._early_deaths[m.job_key(down.actor, down.incarnation)] = down.death

    # From anyone who holds a handle.

    def watch(self, client: Client, actor_id: str) -> None:
        actor = self._actors.by_id.get(actor_id)
        if actor is None:
            self._early_watchers.setdefault(actor_id, []).append(client)
            self._timers.after_timeout(lambda: self._expire_watch(client, actor_id))
            return
        if actor.phase is not Phase.DEAD and client.id not in actor.watchers:
            actor.watchers.append(client.id)
            client.watching.add(actor_id)
        # No view yet for these: the owner would take its name as granted, and forget its claim.
        if not actor.deferred and actor.phase is not Phase.UNCLAIMED:
            view = actor.view()
            if actor.phase is Phase.WAITING:
                view.held_by = self._actors.reasons.who_holds(actor.spec.demand)
            self._send(client.id, view)

    def _expire_watch(self, client: Client, actor_id: str) -> None:
        watchers = self._early_watchers.get(actor_id, [])
        if client in watchers:
            watchers.remove(client)
            death = Death("ended long ago, or belongs to another cluster", Cause.ENDED)
            self._send(client.id, m.ActorView(actor_id, 0, 0, 0, Phase.DEAD, death=death))
            if not watchers:
                del self._early_watchers[actor_id]
                self._early_ends.pop(actor_id, None)

    def catch_up(self, actor_id: str, incarnation: int) -> None:
        """A borrower never goes back to an earlier incarnation, so the actor must catch up."""

        def check() -> None:
            actor = self._actors.by_id.get(actor_id)
            if actor is None or actor.is_ending or actor.incarnation >= incarnation:
                return
            if not self._actors.has_joined(actor.spec.owner):
                self._timers.after_timeout(check)
                return
            has_run = actor.phase is Phase.RUNNING  # only then does it cost a restart
            self._actors.supersede(actor, incarnation, actor.restarts)
            self._actors.restart(actor, m.LOST_UNSEEN, is_free=not has_run)
            self._actors.place_waiting()

        self._timers.after_timeout(check)

    def end(self, client: Client, event: m.End) -> None:
        self.watch(client, event.actor)
        if event.actor in self._actors.by_id:
            self._actors.end_on_request(self._actors.by_id[event.actor], event)
        else:
            self._early_ends[event.actor] = event

    def look_up(self, client: Client, event: m.Lookup) -> None:
        actor = self._actors.names.get((event.session, event.name))
        if actor is None and not self._timers.recovered:
            self._timers.after_recovery(lambda: self.look_up(client, event))
        else:
            found = (actor.spec.id, actor.spec.interface) if actor else None
            self._send(client.id, m.Answer(event.request, found))
