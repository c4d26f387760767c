"""The master as a pure state machine: an event and the time go in, and messages to send come out.

Nothing is stored. A peer opens every connection with all that it knows, and the same code that
mends a broken connection also rebuilds a restarted master.
"""

from collections import deque
from collections.abc import Callable
from typing import Any

from xrl.remote.master import status
from xrl.remote.master.actors import Actors
from xrl.remote.master.records import Actor, Client, Peer, Worker
from xrl.remote.wire import messages as m
from xrl.remote.wire.messages import Death, Message, Phase

Commands = list[tuple[str, Message]]

# As shares of the liveness timeout.
TICK = 0.05
_OVERDUE = 0.15  # a silent worker's connection is probed
_CUT_OFF = 0.2  # a peer with no connection is gone; also how long a new master defers refusals
_SILENT = 0.7  # a silent worker is gone

_OWNER_GRACE = 1.0


class Bounced(Message):
    """A message to this peer found no connection."""


class Master:
    def __init__(self, now: float, liveness: float, may_be_restarted: bool = True) -> None:
        self.liveness = liveness
        self.clients: dict[str, Client] = {}
        self.workers: dict[str, Worker] = {}
        self.actors = Actors(self.clients, self._send, self._on_job_end)
        self._now = self._ticked_at = now
        self._informed_at = now + liveness * _CUT_OFF if may_be_restarted else now
        self._commands: Commands = []
        self._nested: dict[str, Client] = {}
        self._early_watchers: dict[str, list[Client]] = {}
        self._early_ends: dict[str, m.End] = {}
        self._once_informed: list[Callable[[], object]] = []
        self._timeouts: deque[tuple[float, Callable[[], object]]] = deque()

    def handle(self, peer: str, event: Any, now: float) -> Commands:
        self._now = now
        if isinstance(event, m.Enlist):
            self._enlist(peer, event)
        elif isinstance(event, m.Join):
            self._join(peer, event)
        elif isinstance(event, m.Status):
            self._send(peer, m.Answer(event.request, status.report(self)))
        elif peer in self.workers:
            self._from_worker(self.workers[peer], event)
        elif peer in self.clients:
            self._from_client(self.clients[peer], event)
        elif not isinstance(event, (Bounced, m.Goodbye)):
            self._send(peer, m.Rejoin())
        return self._take_commands()

    def tick(self, now: float) -> Commands:
        """Call this every `TICK` of the liveness timeout."""
        self._now = now
        if now - self._ticked_at > self.liveness * _CUT_OFF:  # it was we who were frozen
            self._forgive_silence(now - self._ticked_at)
        self._ticked_at = now
        for worker in list(self.workers.values()):
            silence = now - worker.heard_at
            if silence > self.liveness * _SILENT:
                self._lose_worker(worker, f"sent no heartbeat for {silence:.0f} s")
            elif silence > self.liveness * _OVERDUE and self._is_cut_off(worker):
                self._lose_worker(worker, "died or lost its connection")
        for client in list(self.clients.values()):
            if client.id in self.clients and self._is_cut_off(client):
                self._lose_client(client, "died or was cut off")
        while self._once_informed and now >= self._informed_at:
            self._once_informed.pop(0)()
        while self._timeouts and self._timeouts[0][0] <= now:
            self._timeouts.popleft()[1]()
        return self._take_commands()

    def _send(self, peer: str, message: Message) -> None:
        self._commands.append((peer, message))

    def _take_commands(self) -> Commands:
        commands, self._commands = self._commands, []
        return commands

    def _after_silence(self, action: Callable[[], object]) -> None:
        """Run `action` once every live worker must have reported."""
        self._timeouts.append((self._now + self.liveness * _SILENT, action))

    def _forgive_silence(self, pause: float) -> None:
        for worker in self.workers.values():
            worker.heard_at = self._now
        for peer in (*self.workers.values(), *self.clients.values()):
            peer.cut_off_since = None
        self._timeouts = deque((due + pause, action) for due, action in self._timeouts)

    def _is_cut_off(self, peer: Peer) -> bool:
        if not peer.bounced:
            peer.cut_off_since = None
        peer.bounced = False
        since = peer.cut_off_since
        if since is not None and self._now - since >= self.liveness * _CUT_OFF:
            return True
        self._send(peer.id, m.Ping())
        return False

    def _bounced(self, peer: Peer) -> None:
        peer.bounced = True
        if peer.cut_off_since is None:
            peer.cut_off_since = self._now

    # Workers.

    def _enlist(self, peer: str, event: m.Enlist) -> None:
        info, actors = event.info, self.actors
        worker = self.workers.get(peer)
        if worker is None:
            gpus = dict.fromkeys(info.gpus, m.UNIT)
            worker = Worker(id=peer, info=info, heard_at=0, free_cpu=info.cpu, free_gpu=gpus)
            self.workers[peer] = worker
            actors.slots.add(worker)
        self._send(peer, m.Welcome(self.liveness))
        self._heard(worker)
        for job in event.jobs:
            if not self._recognise(worker, job):
                self._send(peer, m.StopJob(job.spec.id, job.incarnation, 0))
        for report in (*event.up, *event.down):
            self._from_worker(worker, report)
        reported = {job.key for job in event.jobs}
        for actor in list(worker.actors.values()):
            if (
                actor.phase is Phase.STARTING
                or m.job_key(actor.spec.id, actor.incarnation) in reported
            ):
                actors.instruct(actor)
            else:
                actors.lost(actor, Death("ended while its worker was cut off", host=info.host.name))
        if event.leaving:
            actors.evacuate(worker)
        actors.place_waiting()

    def _recognise(self, worker: Worker, job: m.Assignment) -> bool:
        """Whether a job that a worker reports is its actor's current incarnation."""
        actor = self.actors.by_id.get(job.spec.id)
        if actor is None:
            owner = self.clients.get(job.spec.owner)
            if owner is not None and owner.info is not None and job.spec.id not in self._early_ends:
                return False  # its owner has spoken, and did not claim it
            actor = self._add(job.spec, Phase.UNCLAIMED, job.number)
        if actor.phase in (Phase.STOPPING, Phase.DEAD) or job.incarnation < actor.incarnation:
            return actor.worker is worker and job.incarnation == actor.incarnation
        if job.incarnation > actor.incarnation:
            self.actors.supersede(actor, job.incarnation, job.restarts)
        if actor.phase is Phase.UNCLAIMED:
            self.actors.adopt(actor, worker, job)
            if end := self._early_ends.pop(job.spec.id, None):
                self.actors.end(actor, end.cause, end.grace)
        return actor.worker is worker

    def _heard(self, worker: Worker) -> None:
        worker.heard_at, worker.cut_off_since, worker.bounced = self._now, None, False

    def _from_worker(self, worker: Worker, event: Any) -> None:
        if isinstance(event, Bounced):
            self._bounced(worker)
            return
        self._heard(worker)
        if isinstance(event, m.Heartbeat):
            worker.used_memory = event.used_memory
        elif isinstance(event, m.Leaving):
            self.actors.evacuate(worker)
        elif isinstance(event, m.Goodbye):
            self._lose_worker(worker, event.cause)
        elif isinstance(event, (m.JobUp, m.JobDown)):
            actor = worker.actors.get(event.actor)
            if actor is None or actor.incarnation != event.incarnation:
                return
            if isinstance(event, m.JobUp):
                self.actors.running(actor, event)
            else:
                self.actors.lost(actor, event.death)

    def _lose_worker(self, worker: Worker, what: str) -> None:
        del self.workers[worker.id]
        self.actors.slots.remove(worker)
        death = Death(f"was lost with its worker, which {what}", host=worker.info.host.name)
        for actor in list(worker.actors.values()):
            self.actors.lost(actor, death)

    # Clients.

    def _join(self, peer: str, event: m.Join) -> None:
        client = self.clients.setdefault(peer, Client(id=peer))
        client.info, client.cut_off_since, client.bounced = event.info, None, False
        if event.info.job is not None:
            self._nested[event.info.job] = client
        self._send(peer, m.Welcome(self.liveness))
        for end in event.ending:
            self._from_client(client, end)
        claimed = {claim.spec.id for claim in event.owned}
        for actor in list(client.actors.values()):
            if actor.spec.id not in claimed:
                self.actors.end(actor, "was dropped by its owner", _OWNER_GRACE)
        for claim in event.owned:
            self._claim(client, claim)
        for actor_id in event.watched:
            self._watch(client, actor_id)

    def _claim(self, client: Client, claim: m.Claim) -> None:
        actor = self.actors.by_id.get(claim.spec.id)
        if actor is None and not claim.placed and claim.incarnation == 0:
            self._create(claim.spec)
            return
        if actor is None:
            actor = self._add(claim.spec, Phase.UNCLAIMED, claim.number)
        elif claim.incarnation <= actor.incarnation or actor.phase in (Phase.STOPPING, Phase.DEAD):
            self._send(client.id, actor.view())
            return
        self.actors.supersede(actor, claim.incarnation, claim.restarts)
        self._after_silence(lambda: self._give_up_on(actor, claim))

    def _give_up_on(self, actor: Actor, claim: m.Claim) -> None:
        if actor.phase is not Phase.UNCLAIMED or actor.incarnation != claim.incarnation:
            return
        if claim.placed:
            self.actors.lost(actor, Death("was lost while the master was down"))
        else:
            actor.become(Phase.WAITING)
            self.actors.enqueue(actor)

    def _add(self, spec: m.ActorSpec, phase: Phase, number: int = 0) -> Actor:
        actor = self.actors.add(spec, phase, number)
        for client in self._early_watchers.pop(spec.id, ()):
            if self.clients.get(client.id) is client:
                self._watch(client, spec.id)
        return actor

    def _create(self, spec: m.ActorSpec) -> None:
        if spec.id in self.actors.by_id:
            return
        actor = self._add(spec, Phase.WAITING)
        if not self.actors.admit(actor, may_refuse=self._now >= self._informed_at):
            self._once_informed.append(
                lambda: actor.phase is Phase.WAITING and self.actors.admit(actor, may_refuse=True)
            )

    def _from_client(self, client: Client, event: Any) -> None:
        if isinstance(event, Bounced):
            self._bounced(client)
        elif isinstance(event, m.Goodbye):
            self._lose_client(client, event.cause)
        elif isinstance(event, m.Create) and event.spec.owner == client.id:
            self._create(event.spec)
        elif isinstance(event, m.Watch):
            self._watch(client, event.actor)
        elif isinstance(event, m.Vacate) and event.actor in client.actors:
            self.actors.vacate(client.actors[event.actor], event.incarnation)
        elif isinstance(event, m.Lookup):
            self._look_up(client, event)
        elif isinstance(event, m.End):
            self._watch(client, event.actor)
            if event.actor in self.actors.by_id:
                self.actors.end(self.actors.by_id[event.actor], event.cause, event.grace)
            else:
                self._early_ends[event.actor] = event

    def _look_up(self, client: Client, event: m.Lookup) -> None:
        actor = self.actors.names.get((event.session, event.name))
        if actor is None and self._now < self._informed_at:
            self._once_informed.append(lambda: self._look_up(client, event))
        else:
            found = (actor.spec.id, actor.spec.interface) if actor else None
            self._send(client.id, m.Answer(event.request, found))

    def _watch(self, client: Client, actor_id: str) -> None:
        actor = self.actors.by_id.get(actor_id)
        if actor is None:  # a handle can overtake its actor's request, or a worker's report
            self._early_watchers.setdefault(actor_id, []).append(client)
            self._after_silence(lambda: self._disown(actor_id))
            return
        if actor.phase is not Phase.DEAD and client.id not in actor.watchers:
            actor.watchers.append(client.id)
            client.watching.add(actor_id)
        self._send(client.id, actor.view())

    def _disown(self, actor_id: str) -> None:
        self._early_ends.pop(actor_id, None)
        death = Death("ended long ago, or belongs to another cluster", "ended")
        for client in self._early_watchers.pop(actor_id, ()):
            self._send(client.id, m.ActorView(actor_id, 0, 0, 0, Phase.DEAD, death=death))

    def _on_job_end(self, key: str) -> None:
        if key in self._nested:
            self._lose_client(self._nested[key], "ended")

    def _lose_client(self, client: Client, what: str) -> None:
        self.clients.pop(client.id, None)
        if client.info is not None and client.info.job is not None:
            self._nested.pop(client.info.job, None)
        for actor_id in (*client.watching, *client.actors):
            self.actors.by_id[actor_id].watchers.remove(client.id)
        for actor in list(client.actors.values()):
            self.actors.end(actor, f"ended with its owner, which {what}", _OWNER_GRACE)
