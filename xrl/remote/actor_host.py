"""Holds an actor's instance and runs its calls, in a job or, with `inline=True`, in the caller."""

import os
import pickle
import types
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from time import monotonic
from typing import TYPE_CHECKING, Any, NamedTuple

from xrl.remote.exceptions import RemoteDeserializeError, RemoteSerializeError
from xrl.remote.protocol import job_stats
from xrl.remote.protocol.job_stats import DEADLINE, PROGRESS, RUNNING, SINCE, TIMEOUT
from xrl.remote.serialize import codec, error_report, missing, pickle_diagnosis
from xrl.remote.session_info import SessionInfo
from xrl.remote.system import memory, shortage
from xrl.remote.system.memory import Bytes, Descriptor
from xrl.remote.transport.channel import (
    BARRIER,
    CALL,
    CREATE,
    ERROR,
    GET,
    METHOD,
    RESULT,
    SAVE,
)

if TYPE_CHECKING:
    from xrl.remote.program.state import ProgramState
    from xrl.remote.protocol.worker_messages import Setup
    from xrl.remote.transport.event_loop import EventLoop


class Context(NamedTuple):
    """Tells an actor from its copies and from its earlier lives."""

    name: str | None
    host: str
    index: int  # type: ignore[assignment]
    incarnation: int


@dataclass
class JobInfo:
    """What the client inside a job needs to know about it."""

    loop: "EventLoop"
    setup: "Setup"
    context: Context
    #: What it took over from its creator, and the snapshot and its folder if one came with that.
    program: "ProgramState | None" = None
    snapshot: Descriptor | None = None
    root: str = ""


#: Set in a job's process.
job: JobInfo | None = None
page = job_stats.private()
inline_context: ContextVar[Context | None] = ContextVar("inline_context", default=None)


def _after_fork() -> None:
    global job, page
    job, page = None, job_stats.private()  # an actor's child is not the actor


os.register_at_fork(after_in_child=_after_fork)


def session_info_of(job: JobInfo) -> SessionInfo:
    """For the actors that an actor, or a child process of it, creates."""
    spec, setup = job.setup.assignment.spec, job.program.setup if job.program else b""
    return SessionInfo(
        job.setup.master, job.setup.token, spec.session, env_vars=spec.program_env_vars, setup=setup
    )


def context() -> Context | None:
    """Inside an actor: its `name`, `host`, `index` and `incarnation`. None elsewhere."""
    return job.context if job else inline_context.get()


def progress(step: int | None, timeout: float | None = None) -> None:
    """Inside an actor: note how far this call has got. It is cheap enough for an inner loop.

    If the call then raises, or the actor dies, the caller's error has `step` as its `progress`.
    With `timeout`, the actor is killed unless it notes progress again, or returns, in that many
    seconds.
    """
    if step is not None and step < 0:
        raise ValueError(f"xrl.progress takes a whole number from 0 up, or None, not {step!r}.")
    page[PROGRESS] = -1 if step is None else step
    if timeout is None:
        page[DEADLINE] = 0
    else:
        page[TIMEOUT], page[DEADLINE] = timeout, monotonic() + timeout


Reply = tuple[int, bytes, Sequence[Bytes]]


def _no_blobs(index: int) -> Descriptor:
    raise LookupError("the call came without its shared values")


class ActorHost:
    def __init__(self, hostname: str, on_shadow: Callable[[], None]) -> None:
        self.instance: Any = None
        #: Methods that an instance attribute of the same name has hidden.
        self.shadowed: set[str] = set()
        self.on_save: Callable[[codec.Pickled], None] = lambda state: None
        self._slots: dict[str | int, int] = {}
        self._hostname, self._on_shadow = hostname, on_shadow
        self._unhidden: set[str] = set()

    def handle(
        self,
        kind: int,
        body: Bytes,
        buffers: Sequence[Bytes],
        blob: Callable[[int], Descriptor] = _no_blobs,
    ) -> Reply:
        """Run one request. Only SystemExit gets out."""
        slot = 0
        try:
            try:
                target, args, kwargs, slots = pickle.loads(body, buffers=buffers)
                if slots:
                    args = _fill_slots(args, kwargs, slots, blob)
            except Exception as error:
                raise undecodable(error, "The actor", self._hostname) from error
            slot = self._slots.get(target if kind == CALL else kind) or self._add_slot(kind, target)
            page[SINCE] = since = monotonic()
            page[RUNNING] = slot
            if kind == CALL:
                value = getattr(self.instance, target)(*args, **kwargs)
            elif kind == GET:
                value = getattr(self.instance, target)
                if _is_bound(value) or self._is_unshadowed(target):
                    return METHOD, b"", ()
            else:
                value = None
                if kind == CREATE:
                    cls, methods = target
                    self.instance, self._unhidden = cls(*args, **kwargs), set(methods)
                elif kind == SAVE:
                    self.on_save(self._pickle_state())
            page[PROGRESS] = -1
            try:
                return RESULT, *codec.dumps(value)
            except Exception as error:
                raise _unsendable(value, target, error) from None
        except BaseException as error:
            return failed(error)
        finally:
            page[DEADLINE] = page[RUNNING] = 0.0
            if slot:
                page[slot] += 1.0
                page[slot + 1] += monotonic() - since
            fields = getattr(self.instance, "__dict__", None)
            if fields and not fields.keys().isdisjoint(self._unhidden):
                self.shadowed |= self._unhidden & fields.keys()
                self._unhidden -= self.shadowed
                self._on_shadow()

    def run(self, name: str, function: Callable[[Any], Any], argument: Any) -> Reply:
        """`handle`, cut down to what a lane needs."""
        slot = self._slots.get(name) or self._add_slot(CALL, name)
        page[SINCE], page[RUNNING] = monotonic(), slot
        try:
            value = function(argument)
            page[PROGRESS] = -1
            try:
                return RESULT, *codec.dumps(value)
            except Exception as error:
                raise _unsendable(value, name, error) from None
        except BaseException as error:
            return failed(error)
        finally:
            page[DEADLINE] = page[RUNNING] = 0.0
            page[slot] += 1.0
            page[slot + 1] += monotonic() - page[SINCE]

    def _add_slot(self, kind: int, target: Any) -> int:
        names = {CALL: target, CREATE: "__init__", GET: "(attribute reads)", BARRIER: "(close)"}
        slot = job_stats.add_slot(page, names.get(kind, "(checkpoint)"))
        self._slots[target if kind == CALL else kind] = slot
        return slot

    def _pickle_state(self) -> codec.Pickled:
        """A CREATE request whose constructor just hands the instance back."""
        request: Any = (_resume, [*self._unhidden, *self.shadowed]), (self.instance,), {}, None
        try:
            return codec.dumps_afresh(request, is_state=True)
        except Exception as error:
            what = f"a checkpoint of {type(self.instance).__name__}"
            raise pickle_diagnosis.explain(what, [("self", self.instance)], error) from None

    def _is_unshadowed(self, name: str) -> bool:
        """Whether `name` is a method again, because the attribute that hid it was deleted."""
        return name in self.shadowed and name not in vars(self.instance)


def failed(error: BaseException) -> Reply:
    # Inline, a KeyboardInterrupt is the user's own Ctrl-C.
    if isinstance(error, SystemExit if job else (SystemExit, KeyboardInterrupt)):
        raise error
    reached, page[PROGRESS] = job_stats.progress_on(page), -1
    clues = (
        missing.find(error, job.context.host, job.root, job.context.incarnation > 0)
        if job
        else None
    )
    return ERROR, error_report.pack(error, reached, clues), ()


def _resume(instance: Any) -> Any:
    return instance


def _is_bound(value: Any) -> bool:
    """Sent by value, such a method would silently work on a copy of its object."""
    if isinstance(value, (types.BuiltinMethodType, types.MethodWrapperType)):
        return not isinstance(value.__self__, (types.ModuleType, types.NoneType))
    return isinstance(value, types.MethodType)


def _fill_slots(
    args: Sequence[Any],
    kwargs: dict[str, Any],
    slots: Sequence[int | str],
    blob: Callable[[int], Descriptor],
) -> Sequence[Any]:
    """Put each shared value where its `Ref` stood."""
    filled = list(args)
    for index, slot in enumerate(slots):
        body, *buffers = memory.open_blob(blob(index))
        if isinstance(slot, int):
            filled[slot] = codec.loads(body, buffers)
        else:
            kwargs[slot] = codec.loads(body, buffers)
    return filled


def _unsendable(value: Any, name: str, error: Exception) -> RemoteSerializeError:
    if isinstance(value, (types.GeneratorType, types.CoroutineType, types.AsyncGeneratorType)):
        return RemoteSerializeError(
            f"{name}() returned a {type(value).__name__}, which cannot leave its process. "
            "Return a list, or the awaited value."
        )
    return pickle_diagnosis.explain(f"the result of {name}", [("result", value)], error)


def undecodable(
    error: Exception, who: str, hostname: str, cure: str = ""
) -> RemoteDeserializeError:
    if isinstance(error, (MemoryError, OSError)) and (lack := shortage.explain(error)):
        return RemoteDeserializeError(
            f"{who} on {hostname} cannot take in what it was sent, because it {lack}."
        )
    return RemoteDeserializeError(
        f"{who} on {hostname} cannot unpickle what it was sent "
        f"({type(error).__name__}: {error}).{cure}"
    )
