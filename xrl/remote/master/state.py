"""The master as a pure state machine: an event and the time go in, and messages to send come out.

Nothing is stored. A peer opens every connection with all that it knows, and the same code that
mends a broken connection also rebuilds a restarted master.
"""

from typing import Any

from msgspec.structs import replace

from xrl.remote.master import status
from xrl.remote.master.actors import Actors
from xrl.remote.master.reconcile import Reconciler
from xrl.remote.master.records import Client, Peer, Worker
from xrl.remote.master.runs import Runs
from xrl.remote.master.timers import CUT_OFF, OVERDUE, SILENT, TICK, Timers
from xrl.remote.protocol import master_messages as m
from xrl.remote.protocol.master_messages import Cause, Death, Message, Phase

Commands = list[tuple[str, Message]]


class Bounced(Message):
    """A message to this peer found no connection."""


class Master:
    """Owns the lists of workers and clients, and decides when one is lost.

    `MasterServer` calls `handle` for each message and `tick` on a timer, and sends the results.
    """

    def __init__(
        self,
        now: float,
        liveness: float,
        may_be_restarted: bool = True,
        may_grow: bool = True,
        host: str = "",
    ) -> None:
        self.liveness, self._welcome = liveness, m.Welcome(liveness, host)
        self.clients: dict[str, Client] = {}
        self.workers: dict[str, Worker] = {}
        self._timers = Timers(now, liveness, may_be_restarted)
        self.actors = Actors(self.clients, self._send, self._on_job_end, self._timers, may_grow)
        self._reconciler = Reconciler(self.actors, self._timers)
        self._runs = Runs(self.clients)
        self._ticked_at = now
        self._commands: Commands = []
        #: By job key: the client inside that job, or the programs of a submitted run.
        self._job_clients: dict[str, dict[str, Client]] = {}

    def handle(self, peer: str, event: Any, now: float) -> Commands:
        self._timers.now = now
        if isinstance(event, m.RegisterWorker):
            self._register_worker(peer, event)
        elif isinstance(event, m.Join):
            self._join(peer, event)
        elif isinstance(event, m.Status):
            value = status.build(self.workers.values(), self.actors, now, event.detail)
            if event.detail:
                value["host_id"] = self._welcome.host
            self._send(peer, m.Answer(event.request, value))
        elif isinstance(event, m.Kill):
            if actor := self.actors.by_id.get(event.actor):
                self.actors.kill(actor, event.user)
            self._send(peer, m.Answer(event.request, None))
        elif isinstance(event, m.AskDeaths):
            deaths = status.deaths(self.actors.by_id.get(event.actor), now)
            self._send(peer, m.Answer(event.request, deaths))
        elif isinstance(event, m.AskRuns):
            self._send(peer, m.Answer(event.request, self._runs.rows(event.run, now)))
        elif isinstance(event, m.RunUpdate):
            self._runs.update(peer, event, now)
        elif isinstance(event, m.Relay):
            actor = self.actors.by_id.get(event.name.rpartition(".")[0])
            is_job = actor is not None and actor.key == event.name
            if worker := (actor.worker if actor and is_job else self.workers.get(event.name)):
                self._send(worker.id, event)
        elif isinstance(event, Bounced):
            if known := self.workers.get(peer) or self.clients.get(peer):
                known.bounced = True
                known.cut_off_since = now if known.cut_off_since is None else known.cut_off_since
        elif peer in self.workers:
            self._from_worker(self.workers[peer], event)
        elif peer in self.clients:
            self._from_client(self.clients[peer], event)
        elif not isinstance(event, m.Goodbye):
            self._send(peer, m.Rejoin())
        return self._finish_event()

    def tick(self, now: float) -> Commands:
        """Call this every `TICK` of the liveness timeout."""
        self._timers.now = now
        if now - self._ticked_at > self.liveness * CUT_OFF:  # this process was paused
            self._discount_pause(now - self._ticked_at)
        self._ticked_at = now
        lost = {}
        for worker in self.workers.values():
            silence = now - worker.heard_at
            if silence > self.liveness * SILENT:
                lost[worker] = f"sent no heartbeat for {silence:.0f} s"
            elif silence > self.liveness * OVERDUE and self._is_cut_off(worker):
                lost[worker] = "died or lost its connection"
        for worker in lost:  # first, so that none is given another's actors
            self.actors.slots.remove(worker)
        for worker, what in lost.items():
            self._lose_worker(worker, what)
        for client in list(self.clients.values()):
            if client.id in self.clients and self._is_cut_off(client, client.grace):
                self._give_up(client)
        self._timers.run_due()
        return self._finish_event()

    def _send(self, peer: str, message: Message) -> None:
        self._commands.append((peer, message))

    def _finish_event(self) -> Commands:
        self.actors.place_groups()
        commands, self._commands = self._commands, []
        return commands

    def _discount_pause(self, pause: float) -> None:
        for worker in self.workers.values():
            worker.heard_at = self._timers.now
        for peer in (*self.workers.values(), *self.clients.values()):
            peer.cut_off_since = None
        self._timers.postpone(pause)

    def _is_cut_off(self, peer: Peer, grace: float = 0.0) -> bool:
        """Whether all messages to `peer` have bounced for `CUT_OFF` and `grace`. Else ping it."""
        if not peer.bounced:
            peer.cut_off_since = None
        peer.bounced = False
        since = peer.cut_off_since
        # Half a tick less, so that jitter cannot add a whole one while callers await the cause.
        limit = max(self.liveness * (CUT_OFF - TICK / 2), grace)
        if since is not None and self._timers.now - since >= limit:
            return True
        self._send(peer.id, m.Ping())
        return False

    def _tell_if_ended(self, asker: Peer, peer: str) -> None:
        if peer not in self.clients and peer not in self.workers and self._timers.knows_all_peers:
            self._send(asker.id, m.PeerEnded(peer))

    # Workers.

    def _register_worker(self, peer: str, event: m.RegisterWorker) -> None:
        info, actors = event.info, self.actors
        worker = self.workers.get(peer)
        if worker is None:
            worker = self.workers[peer] = Worker(
                id=peer,
                info=info,
                heard_at=0,
                free_cpu=info.cpu,
                free_gpu=dict.fromkeys(info.gpus, m.UNIT),
                free_resources=dict(info.resources),
            )
            actors.slots.add(worker)
        self._send(peer, self._welcome)
        self._heard(worker)
        for job in event.jobs:
            if not self._reconciler.recognise(worker, job):
                self._send(peer, m.StopJob(job.spec.id, job.incarnation, 0))
        if event.leaving:  # before any slot comes free, or it would be given again
            actors.evacuate(worker)
        for report in (*event.up, *event.down):
            self._from_worker(worker, report)
        reported = {job.key for job in event.jobs}
        for actor in list(worker.actors.values()):
            if actor.phase is Phase.STARTING or actor.key in reported:
                actors.send_command(actor)
            else:
                actors.stop_job(actor, 0)  # our StartJob may have crossed this report
                text = "ended while its worker was cut off"
                actors.job_ended(actor, Death(text, Cause.WORKER_LOST, info.host.name))
        for run in event.ended_runs:
            actors.add_ended_run(run, worker)
        actors.place_waiting()

    def _heard(self, worker: Worker) -> None:
        worker.heard_at, worker.cut_off_since, worker.bounced = self._timers.now, None, False

    def _from_worker(self, worker: Worker, event: Any) -> None:
        self._heard(worker)
        if isinstance(event, m.Heartbeat):
            worker.heartbeat = event
        elif isinstance(event, m.Leaving):
            self.actors.evacuate(worker)
        elif isinstance(event, m.AskPeer):
            self._tell_if_ended(worker, event.peer)
        elif isinstance(event, m.Goodbye):
            self._lose_worker(worker, event.cause)
        elif isinstance(event, (m.JobUp, m.JobDown)):
            actor = worker.actors.get(event.actor)
            if actor is None or actor.incarnation != event.incarnation:
                if isinstance(event, m.JobDown):
                    self._reconciler.unknown_job_ended(event)
            elif isinstance(event, m.JobUp):
                self.actors.mark_running(actor, event)
            else:
                self.actors.job_ended(actor, event.death)

    def _lose_worker(self, worker: Worker, what: str) -> None:
        del self.workers[worker.id]
        self.actors.slots.remove(worker)
        text = f"was lost with its worker, which {what}"
        for actor in list(worker.actors.values()):
            self.actors.job_ended(actor, Death(text, Cause.WORKER_LOST, worker.info.host.name))

    # Clients.

    def _join(self, peer: str, event: m.Join) -> None:
        client = self.clients.setdefault(peer, Client(id=peer))
        client.info, client.cut_off_since, client.bounced = event.info, None, False
        if event.info.job is not None:
            self._job_clients.setdefault(event.info.job, {})[peer] = client
        self._send(peer, self._welcome)
        for end in event.ending:
            self._reconciler.end(client, end)
        claimed = {claim.spec.id for claim in event.owned}
        for actor in list(client.actors.values()):
            if actor.spec.id not in claimed:
                self.actors.disown(actor, "was dropped by its owner")
        for claim in event.owned:
            if claim.spec.owner == peer:
                self._reconciler.claim(client, claim)
        for actor_id in event.watched:
            self._reconciler.watch(client, actor_id)
        for actor_id, incarnation in event.seen.items():
            self._reconciler.catch_up(actor_id, incarnation)
        self.actors.place_waiting()  # a superseded incarnation leaves a slot

    def _from_client(self, client: Client, event: Any) -> None:
        if isinstance(event, m.Goodbye):
            self._lose_client(client, event.cause)
        elif isinstance(event, m.AskPeer):
            self._tell_if_ended(client, event.peer)
        elif isinstance(event, m.Create) and event.spec.owner == client.id:
            self._reconciler.create(event.spec)
            for index, actor_id in enumerate(event.others, start=1):
                self._reconciler.create(replace(event.spec, id=actor_id, index=index))
        elif isinstance(event, m.Watch):
            self._reconciler.watch(client, event.actor)
        elif isinstance(event, m.Vacate) and event.actor in client.actors:
            self.actors.vacate(client.actors[event.actor], event.incarnation)
        elif isinstance(event, m.Drained) and event.actor in client.watching:
            self.actors.mark_drained(self.actors.by_id[event.actor], client.id, event.incarnation)
        elif isinstance(event, m.Lookup):
            self._reconciler.look_up(client, event)
        elif isinstance(event, m.End):
            self._reconciler.end(client, event)

    def _on_job_end(self, key: str) -> None:
        for client in self._job_clients.pop(key, {}).values():
            if self.clients.get(client.id) is client:
                self._lose_client(client, "ended")

    def _give_up(self, client: Client) -> None:
        """It has been silent for too long. Unlike one that has ended, it may come back."""
        restartable = [a for a in client.actors.values() if a.spec.max_restarts and not a.is_ending]
        how_long = f" for longer than its reconnect_grace of {client.grace:g} s"
        self._lose_client(client, f"died or was cut off{how_long if client.grace else ''}")
        for actor in restartable:
            actor.revivable = not actor.spec.detached

    def _lose_client(self, client: Client, what: str) -> None:
        self.clients.pop(client.id, None)
        self._runs.lose_client(client.id, what)
        if client.info is not None and (job := client.info.job) in self._job_clients:
            self._job_clients[job].pop(client.id, None)
            if not self._job_clients[job]:
                del self._job_clients[job]
        for actor_id in (*client.watching, *client.actors):
            actor = self.actors.by_id[actor_id]
            actor.watchers.remove(client.id)
            if actor_id in client.watching:
                self.actors.mark_drained(actor, client.id, actor.incarnation)
        for actor in list(client.actors.values()):
            self.actors.disown(actor, f"ended with its owner, which {what}")
