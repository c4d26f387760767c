"""Tells code whether it runs in an actor, and in which."""

import os
from collections.abc import Callable, Collection
from contextvars import ContextVar
from typing import TYPE_CHECKING, NamedTuple

from xrl.remote import system as system  # refuses any OS but Linux
from xrl.remote.session_info import SessionInfo

if TYPE_CHECKING:
    from xrl.remote.program.state import ProgramState
    from xrl.remote.protocol.worker_messages import Setup
    from xrl.remote.system.memory import Descriptor
    from xrl.remote.transport.event_loop import EventLoop


class Context(NamedTuple):
    """Tells an actor from its copies and from its earlier incarnations."""

    name: str | None
    host: str
    index: int  # type: ignore[assignment]
    incarnation: int


class JobInfo:
    """What the client inside a job needs to know about that job. `job.server` fills it in."""

    #: The state inherited from the creator, and if files were shipped, their blob and folder.
    program: "ProgramState | None" = None
    snapshot: "Descriptor | None" = None
    root = ""
    #: With `max_concurrency`: what `running_call` gives in each call that is running.
    running: Collection[object] = ()

    def __init__(
        self, loop: "EventLoop", setup: "Setup", fetch: "Callable[..., Descriptor]"
    ) -> None:
        self.loop, self.setup, self.spec = loop, setup, setup.assignment.spec
        #: Gets a blob from our worker, by its key and the worker that keeps it.
        self.fetch = fetch
        incarnation = setup.assignment.incarnation
        self.context = Context(self.spec.name, setup.hostname, self.spec.index, incarnation)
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
    """Inside an actor: its `name`, `host`, `index` and `incarnation`. None elsewhere."""
    return job.context if job else inline_context.get()
