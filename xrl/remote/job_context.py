"""Tells code whether it runs in an actor, and in which."""

import os
from collections.abc import Callable, Collection, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple

from xrl.remote import system as system  # refuses any OS but Linux
from xrl.remote.session_info import SessionInfo
from xrl.remote.settings import LOOPBACK

if TYPE_CHECKING:
    from xrl.remote.program.state import ProgramState
    from xrl.remote.protocol.master_messages import ActorSpec
    from xrl.remote.protocol.worker_messages import Setup, WorkerMessage
    from xrl.remote.system.memory import Descriptor
    from xrl.remote.transport.event_loop import EventLoop


class _Items(NamedTuple):
    name: str | None
    host: str
    index: int  # type: ignore[assignment]
    incarnation: int


class Context(_Items):
    """Tells an actor from its copies and from its earlier incarnations.

    As a tuple it holds `name`, `host`, `index` and `incarnation`. The others are only attributes.
    """

    _size, _address = 1, LOOPBACK

    @property
    def size(self) -> int:
        """How many actors its `spawn` created. 1 for an actor that was created alone."""
        return self._size

    @property
    def address(self) -> str:
        """An IP address of its host that the cluster's other hosts can reach."""
        return self._address

    def _replace(self, /, **changes: Any) -> "Context":
        changed = super()._replace(**changes)
        vars(changed).update(vars(self))
        return changed

    __replace__ = _replace  # for `copy.replace`

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}, size={self.size}, address={self.address!r})"


def context_of(spec: "ActorSpec", host: str, incarnation: int, address: str = LOOPBACK) -> Context:
    made = Context(spec.name, host, spec.index, incarnation)
    made._size, made._address = spec.group.size if spec.group else 1, address
    return made


class JobInfo:
    """What the client inside a job needs to know about that job. `job.server` fills it in."""

    #: The state inherited from the creator, and if files were shipped, their blob and folder.
    program: "ProgramState | None" = None
    snapshot: "Descriptor | None" = None
    root = ""
    #: For a detached actor's next owner: the call that built it, until a checkpoint is stored,
    #: and that call's blobs.
    creation: "Descriptor | None" = None
    creation_blobs: "Sequence[Descriptor]" = ()
    #: With `max_concurrency`: what `running_call` gives in each call that is running.
    running: Collection[object] = ()

    def __init__(
        self,
        loop: "EventLoop",
        setup: "Setup",
        fetch: "Callable[..., Descriptor]",
        tell_worker: "Callable[[WorkerMessage], None]",
    ) -> None:
        self.loop, self.setup, self.spec = loop, setup, setup.assignment.spec
        #: Gets a blob from our worker, by its key and the worker that keeps it.
        self.fetch, self.tell_worker = fetch, tell_worker
        incarnation = setup.assignment.incarnation
        self.context = context_of(self.spec, setup.hostname, incarnation, setup.address)
        self.is_restarted = incarnation > 0

    def session_info(self) -> SessionInfo:
        """For the actors that this actor, or a child process of it, creates."""
        info = SessionInfo(self.setup.master, self.setup.token, self.spec.session)
        setup = self.program.setup if self.program else b""
        return info._replace(env_vars=self.spec.program_env_vars, setup=setup)


#: Set in a job's process, but not in a child that its actor forks.
job: JobInfo | None = None
os.register_at_fork(after_in_child=lambda: globals().update(job=None))
#: With `max_concurrency`: stands for the call that this thread or task is part of.
running_call: ContextVar[object] = ContextVar("running_call", default=None)
inline_context: ContextVar[Context | None] = ContextVar("inline_context", default=None)


def context() -> Context | None:
    """Inside an actor: which one it is, and where it runs. None elsewhere."""
    return job.context if job else inline_context.get()
