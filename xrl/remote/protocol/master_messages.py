"""Control messages. They are typed MessagePack, so reading one never runs code."""

import enum
from typing import Annotated, Any

import msgspec
from msgspec import Meta

#: Raise this with any change to a message or to a channel's framing.
PROTOCOL = 5
#: CPUs, GPUs and users' resources are counted in thousandths, so that fractions add up exactly.
UNIT = 1000

#: Far enough below 64 bits that whatever the master works out from counts can still be sent.
MAX_COUNT = 1 << 52

#: Limits on runs: how many a master keeps, the metrics of each, and the points of each metric.
MAX_RUNS, MAX_METRICS, MAX_POINTS, MAX_SETTINGS = 300, 64, 400, 200
#: In characters: a metric's name, a run's other texts, and the error that ended it.
MAX_NAME, MAX_TEXT, MAX_NOTE = 100, 200, 2000
POINT_SIZE = 24
#: How many of an actor's ended incarnations are remembered: the first, and the latest ones.
MAX_INCARNATIONS = 20

Count = Annotated[int, Meta(ge=0, le=MAX_COUNT)]
Seconds = Annotated[float, Meta(ge=0)]
Name = Annotated[str, Meta(max_length=MAX_NAME)]
Text = Annotated[str, Meta(max_length=MAX_TEXT)]


class Record(msgspec.Struct, array_like=True, gc=False):
    pass


class Message(msgspec.Struct, array_like=True, gc=False, tag=True):
    pass


class Phase(str, enum.Enum):
    WAITING = "waiting"  # for a slot
    UNCLAIMED = "unclaimed"  # its owner has told a restarted master of it, but no worker has yet
    STARTING = "starting"
    RUNNING = "running"
    STOPPING = "stopping"
    DEAD = "dead"


class Placement(enum.Enum):
    PACK = "pack"
    SPREAD = "spread"


class Group(msgspec.Struct, array_like=True, gc=False, frozen=True):
    """The actors of one `spawn`, which get their first slots all together."""

    id: str
    size: Count
    placement: Placement | None = None


class Demand(msgspec.Struct, array_like=True, gc=False, frozen=True):
    cpu: Count
    gpu: Count
    host: str | None
    python: str
    resources: tuple[tuple[str, Count], ...] = ()  # not a dict, because a demand is a key
    apart_from: str = ""  # a worker's id: use that worker, or its host, only if no other has room

    @property
    def threads(self) -> int:
        return max(self.cpu // UNIT, 1)


class Scheduling(Record):
    """Given for an actor that has `max_concurrency`, or batched methods."""

    max_concurrency: int | None
    has_async_methods: bool


class ActorSpec(Record):
    id: str
    session: str  # the id of the root client, whose code and names nested actors share
    owner: str
    class_name: str
    demand: Demand
    name: str | None = None
    index: int = 0
    group: Group | None = None
    max_memory: float | None = None
    max_restarts: int = 0
    checkpoint_every: float | None = None
    env_vars: dict[str, str] = {}
    preload: list[str] = []
    interface: bytes = b""  # lets `get_actor` build a handle
    program_env_vars: dict[str, str] = {}  # from `connect`; `env_vars` overrides them
    scheduling: Scheduling | None = None
    run: str = ""  # the id of the run that it works for
    #: Once built, it outlives its owner. `owner` is empty while it has none.
    detached: bool = False
    command: str = ""  # for a submitted run: its command, to show
    #: Who holds its slot, to show: a user, and a script, a submitted run or a detached actor.
    user: str = ""
    program: str = ""
    owner_grace: Seconds = 0.0  # for a master that restarts while the owner is away

    @property
    def name_key(self) -> tuple[str, str]:
        """A detached actor's name belongs to the cluster, and any other to its session."""
        return "" if self.detached else self.session, self.name or ""


class Assignment(Record):
    """One incarnation of an actor, on one worker."""

    spec: ActorSpec
    number: Count
    incarnation: Count
    restarts: Count
    gpus: list[str]

    @property
    def key(self) -> str:
        return job_key(self.spec.id, self.incarnation)

    @property
    def label(self) -> str:
        return label(self.spec.class_name, self.spec.name, self.number)


def label(class_name: str, name: str | None, number: int) -> str:
    """What messages call an actor."""
    return class_name + (f" {name!r}" if name else "") + (f" #{number}" if number else "")


def job_key(actor: str, incarnation: int) -> str:
    return f"{actor}.{incarnation}"


class Cause(enum.Enum):
    """Why an incarnation ended, or its calls failed. client/failure.py has each one's advice."""

    CRASHED = "crashed"  # by a signal or an exit code
    CALLED_EXIT = "called exit"
    OVER_MAX_MEMORY = "over max_memory"
    HOST_OUT_OF_MEMORY = "host out of memory"
    SHORTAGE = "shortage"  # of memory, descriptors, processes or disk; the text holds the advice
    NO_PROGRESS = "no progress"
    WORKER_LOST = "worker lost"
    WORKER_STOPPED = "worker stopped"
    MOVED = "moved"
    ENDED = "ended"  # on request, or with its owner
    UNREACHABLE = "unreachable"
    UNPLACED = "unplaced"
    NAME_IN_USE = "name in use"
    OWNER_LOST = "owner lost"  # a detached actor died while nothing held its checkpoints

    @property
    def is_orderly(self) -> bool:
        return self in (Cause.ENDED, Cause.WORKER_STOPPED, Cause.MOVED)


class Death(Record):
    text: str  # completes "Rollout #3 on node-7 ..."
    cause: Cause = Cause.CRASHED
    host: str = ""
    memory: int = 0
    output: str = ""
    log: str = ""
    stopped_early: bool = False  # by a master's order, before it came up
    progress: int | None = None
    restarts_used: int = 0  # set if it stays dead because max_restarts is used up
    running: dict[str, int] = {}  # each method's running calls, for an actor with `Scheduling`
    was_built: bool = False  # its constructor had succeeded, even if the reply died with it
    printed: str = ""  # the end of its standard output; `output` is that of standard error
    exit_code: int | None = None  # of a submitted command that ended by itself, as a shell gives it


LOST_UNSEEN = Death("was lost while the master was down", Cause.WORKER_LOST)


class WorkerAddress(Record):
    """A worker, as callers need to know it."""

    id: str
    name: str
    routes: list[str]
    libraries: dict[str, str]


class WorkerInfo(Record):
    host: WorkerAddress
    address: str
    pid: int
    python: str
    cpu: Count
    gpus: list[str]
    memory: Count
    elastic: bool = False  # takes any number of actors
    resources: dict[str, Count] = {}
    route_ip: str = ""  # its end of its route to the master, unless that is on loopback
    memory_id: str = ""  # equal for workers that share their memory


class ClientInfo(Record):
    hostname: str
    script: str
    machine: str
    pid: int
    started: int
    job: str | None = None  # the key of the job that it lives in, or that runs it as a command
    user: str = ""
    is_submitted: bool = False
    reconnect_grace: Seconds = 0.0


# From a worker to the master.


class JobUp(Message):
    actor: str
    incarnation: int
    pid: int
    routes: list[str]


class JobDown(Message):
    actor: str
    incarnation: int
    death: Death


class EndedRun(Record):
    """A submitted run that has ended. Its worker has its log and its files."""

    assignment: Assignment
    death: Death
    seconds_ago: Seconds = 0


#: How many of those a worker, and the master, remember.
MAX_ENDED_RUNS = 200


class RegisterWorker(Message):
    """All that a worker knows. It opens every connection, so nothing lost in a break matters."""

    info: WorkerInfo
    jobs: list[Assignment]
    up: list[JobUp]
    down: list[JobDown]
    leaving: bool = False
    ended_runs: list[EndedRun] = []


class JobSample(Record):
    """A job's latest measurements."""

    actor: str
    cpu_percent: float = 0.0
    memory: int = 0
    calls: int = 0
    busy: float = 0.0
    method: str | None = None
    running_s: float = 0.0
    running: int = 0
    queued: int = 0
    errors: int = 0  # how many of the calls raised


class GpuSample(Record):
    """The latest measurements of one of a worker's GPUs. None is for what it does not tell."""

    id: str
    name: str | None
    percent: Count | None
    used_memory: Count | None
    total_memory: Count | None


class Heartbeat(Message):
    used_memory: Count
    cpu_percent: float = 0.0
    calls: int = 0
    calls_per_s: float = 0.0
    samples: bytes = b""  # a list of `JobSample`, which the master reads only for a status
    gpus: list[GpuSample] = []


class Leaving(Message):
    pass


class AskPeer(Message):
    """Asks after a client or a worker. Answered by `PeerEnded` if it is gone, and else not."""

    peer: str


# From a client to the master.


class Create(Message):
    """A whole group comes in one message, as it does in a `Join`, so none is ever seen in part."""

    spec: ActorSpec
    others: list[str] = []  # the ids of the rest of its group, from index 1 on


class End(Message):
    actor: str
    cause: str
    grace: Seconds
    failure: str | None = None  # the whole error, if the owner gives up an actor that did not start


class Vacate(Message):
    """Stop an incarnation whose worker is leaving: the owner has taken its last state."""

    actor: str
    incarnation: int


class Drained(Message):
    """The sender has no call open to an incarnation that is moving, and will send it no more."""

    actor: str
    incarnation: int


class Watch(Message):
    actor: str


class Claim(Record):
    """What an owner knows of one of its actors, for a master that may have restarted."""

    spec: ActorSpec
    number: Count
    placed: bool
    incarnation: Count
    restarts: Count


class Join(Message):
    """All that a client knows. Like `RegisterWorker`, it opens every connection."""

    info: ClientInfo
    owned: list[Claim]
    watched: list[str]
    ending: list[End]
    seen: dict[str, Count] = {}  # the incarnations of watched actors that have restarted


class Lookup(Message):
    request: int
    session: str  # empty for a detached actor
    name: str


class Status(Message):
    request: int
    detail: bool = False


class Kill(Message):
    """From `xrl kill`. Like `Status`, it needs no `Join`."""

    request: int
    actor: str
    user: str


class RunState(str, enum.Enum):
    RUNNING = "running"
    FINISHED = "finished"
    STOPPED = "stopped"  # by Ctrl-C or a signal
    FAILED = "failed"
    LOST = "lost"  # with its process


class RunInfo(Record):
    name: Text
    algorithm: Text = ""
    env: Text = ""
    user: Text = ""
    program: Text = ""
    actor: Text = ""  # the id of the actor whose own run it is
    settings: Annotated[dict[Text, Text], Meta(max_length=MAX_SETTINGS)] = {}


class RunProgress(Record):
    state: RunState
    note: Annotated[str, Meta(max_length=MAX_NOTE)]
    step: float
    seconds: float  # from its start to its latest report
    steps_per_s: float | None
    fraction: float | None
    phases: Annotated[dict[Name, float], Meta(max_length=8)]
    metric: Name  # the one that says best whether it is learning


class Points(Record):
    """Replaces a metric's points from `start` on. series.py has the format."""

    start: Count
    data: Annotated[bytes, Meta(max_length=MAX_POINTS * POINT_SIZE)]


class RunUpdate(Message):
    run: Name
    progress: RunProgress
    metrics: Annotated[dict[Name, Points], Meta(max_length=MAX_METRICS)]
    info: RunInfo | None = None  # given when it holds the whole run


class AskRuns(Message):
    """Answered by a `RunRow` for each run in brief, or for one in full."""

    request: int
    run: str | None = None


class AskDeaths(Message):
    """Answered by a `DeathRow` for each of an actor's incarnations that failed or moved."""

    request: int
    actor: str


class Relay(Message):
    """Asks for a connection through the master's port. The master passes it on to the worker."""

    ticket: str
    name: str  # a worker's id, or a job's key


class Goodbye(Message):
    """From a client or a worker."""

    cause: str


# From the master.


class Welcome(Message):
    liveness: float
    host: str = ""  # the master's `host_id`


class Rejoin(Message):
    """The master does not know the sender."""


class Ping(Message):
    pass


class StartJob(Message):
    assignment: Assignment
    #: Any worker's `route_ip`. It shows a worker on the master's host which network others are on.
    peer_ip: str = ""


class StopJob(Message):
    actor: str
    incarnation: int
    grace: Seconds


class PeerEnded(Message):
    peer: str


class ActorView(Message):
    actor: str
    number: int
    incarnation: int
    restarts: int
    phase: Phase
    host: WorkerAddress | None = None
    routes: list[str] = []
    waits_for: str = ""
    death: Death | None = None  # the latest, of any incarnation
    moving: bool = False  # its worker is leaving: send no more calls to this incarnation
    drained: bool = False  # it is moving, and all who hold a handle have said `Drained`
    max_memory: float | None = None
    shortfall: str = ""  # why its group cannot start before more workers join, and what to do
    owner: str = ""
    held_by: str = ""  # in answer to a `Watch`: who has the slots that it waits for


class Answer(Message):
    request: int
    value: Any


FromWorker = Relay | RegisterWorker | Heartbeat | JobUp | JobDown | Leaving | AskPeer | Goodbye
ForDashboard = RunUpdate | AskRuns | AskDeaths
ToMaster = (
    FromWorker
    | ForDashboard
    | Join
    | Create
    | End
    | Drained
    | Vacate
    | Watch
    | Lookup
    | Status
    | Kill
)
FromMaster = Relay | Welcome | Rejoin | Ping | StartJob | StopJob | PeerEnded | ActorView | Answer
