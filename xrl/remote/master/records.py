"""What the master knows about clients, workers and actors."""

from dataclasses import dataclass, field
from typing import NamedTuple

from xrl.remote.protocol import master_messages as m
from xrl.remote.protocol.master_messages import Phase

# An actor holds a slot while it is STARTING, RUNNING or STOPPING, and only its worker's report (or
# loss) frees the slot. Going back to WAITING is a restart, under a new incarnation. An actor that
# is STOPPING or DEAD comes back only if it is `revivable`.
TRANSITIONS = {
    Phase.WAITING: {Phase.STARTING, Phase.UNCLAIMED, Phase.DEAD},
    Phase.UNCLAIMED: {Phase.STARTING, Phase.WAITING, Phase.UNCLAIMED, Phase.DEAD},
    Phase.STARTING: {Phase.RUNNING, Phase.STOPPING, Phase.WAITING, Phase.UNCLAIMED, Phase.DEAD},
    Phase.RUNNING: {Phase.STOPPING, Phase.WAITING, Phase.UNCLAIMED, Phase.DEAD},
    Phase.STOPPING: {Phase.DEAD, Phase.UNCLAIMED},
    Phase.DEAD: {Phase.UNCLAIMED},
}


@dataclass(eq=False, slots=True, kw_only=True)
class Peer:
    id: str
    actors: "dict[str, Actor]" = field(default_factory=dict)
    #: Since when every message to it has bounced, and whether one did since the last tick.
    cut_off_since: float | None = None
    bounced: bool = False


@dataclass(eq=False, slots=True, kw_only=True)
class Client(Peer):
    info: m.ClientInfo | None = None  # None while only a worker's report says that it exists
    watching: set[str] = field(default_factory=set)

    @property
    def grace(self) -> float:
        """Seconds for which it may have no connection."""
        if self.info is not None:
            return self.info.reconnect_grace
        return max((actor.spec.owner_grace for actor in self.actors.values()), default=0.0)


@dataclass(eq=False, slots=True, kw_only=True)
class Worker(Peer):
    info: m.WorkerInfo
    heard_at: float
    free_cpu: int
    free_gpu: dict[str, int]
    free_resources: dict[str, int]
    heartbeat: m.Heartbeat = field(default_factory=lambda: m.Heartbeat(0))
    leaving: bool = False

    @property
    def names(self) -> tuple[str, str]:
        """What the option `host` can call it."""
        return self.info.host.name, self.info.address


class Ending(NamedTuple):
    """How one incarnation failed or moved."""

    incarnation: int
    death: m.Death
    at: float
    worker: str | None


@dataclass(eq=False, slots=True)
class Actor:
    spec: m.ActorSpec
    number: int
    phase: Phase
    incarnation: int = 0
    restarts: int = 0
    worker: Worker | None = None
    gpus: list[str] = field(default_factory=list)
    pid: int | None = None
    routes: list[str] = field(default_factory=list)
    waits_for: str = ""
    shortfall: str = ""
    death: m.Death | None = None
    died_at: float = 0.0
    #: Whether the incarnation that ended last was stopped or lost before it came up.
    never_ran: bool = False
    #: The id of the worker that has its latest log.
    last_worker: str | None = None
    grace: float = 0.0
    #: Asked for, but neither queued nor refused yet.
    deferred: bool = False
    watchers: list[str] = field(default_factory=list)
    #: The watchers that have finished with this incarnation, while it is moving.
    drained: tuple[str, ...] = ()
    waiting_since: float = 0.0
    #: The first ending and the latest ones; and how many of all its endings were failures.
    endings: tuple[Ending, ...] = ()
    failures: int = 0
    #: It was ended only because its owner was cut off, and starts again if that comes back.
    revivable: bool = False

    @property
    def key(self) -> str:
        return m.job_key(self.spec.id, self.incarnation)

    @property
    def is_ending(self) -> bool:
        return self.phase in (Phase.STOPPING, Phase.DEAD)

    @property
    def moving(self) -> bool:
        leaving = self.worker is not None and self.worker.leaving
        return leaving and self.phase is not Phase.STOPPING and self.spec.max_restarts != 0

    @property
    def is_drained(self) -> bool:
        return self.moving and {*self.drained, self.spec.owner}.issuperset(self.watchers)

    def move_to(self, phase: Phase) -> None:
        if phase not in TRANSITIONS[self.phase]:
            raise RuntimeError(f"an actor cannot go from {self.phase.value} to {phase.value}")
        self.phase, self.deferred = phase, False
        self.waits_for = self.shortfall = ""

    def assignment(self) -> m.Assignment:
        return m.Assignment(self.spec, self.number, self.incarnation, self.restarts, self.gpus)

    def view(self) -> m.ActorView:
        return m.ActorView(
            self.spec.id,
            self.number,
            self.incarnation,
            self.restarts,
            self.phase,
            self.worker.info.host if self.worker else None,
            self.routes,
            self.waits_for,
            self.death,
            self.moving,
            self.is_drained,
            self.spec.max_memory,
            self.shortfall,
            self.spec.owner,
        )
