"""Holds an actor's instance and runs its calls, in a job or, with `inline=True`, in the caller."""

import inspect
import os
import pickle
import types
from collections.abc import Awaitable, Callable, Sequence
from contextvars import ContextVar
from functools import partial
from operator import setitem
from time import monotonic
from typing import Any

from msgspec import Struct

from xrl.remote import job_context
from xrl.remote.exceptions import RemoteSerializeError
from xrl.remote.protocol import call_messages, job_stats
from xrl.remote.protocol.call_messages import (
    APPLY,
    BARRIER,
    CALL,
    CREATE,
    ERROR,
    GET,
    RESULT,
    SAVE,
    STREAM,
    Reply,
)
from xrl.remote.protocol.job_stats import DEADLINE, PROGRESS, RUNNING, SECONDS, SINCE, TIMEOUT
from xrl.remote.serialize import blobs, codec, error_report, missing, pickle_diagnosis
from xrl.remote.system.memory import Bytes, Descriptor

#: This process's statistics. A job replaces it with the page that its worker reads.
page = job_stats.private()
os.register_at_fork(after_in_child=lambda: globals().update(page=job_stats.private()))

#: The names in the statistics of the calls that are not to a method.
_NAMES = {
    CREATE: "__init__",
    GET: "(attribute reads)",
    APPLY: "(xrl.apply)",
    BARRIER: "(close)",
    SAVE: "(checkpoint)",
}
_IS_METHOD = object()
#: What `Iteration.next` gives after the last item.
END = object()
_OnShadow = Callable[[set[str]], None]
_Fetch = Callable[[Any], Descriptor]
#: Where calls overlap, each has its own progress. This is what records it for the present call.
on_progress: ContextVar[Callable[[int | None, float | None], None] | None] = ContextVar(
    "on_progress", default=None
)
#: While an inline actor runs, its own statistics. This process may be in a call of its own.
inline_page: "ContextVar[job_stats.Page | None]" = ContextVar("inline_page", default=None)


def progress(step: int | None, timeout: float | None = None) -> None:
    """Inside an actor: report how far this call has got. It is cheap enough for an inner loop.

    If the call then raises, or the actor dies, the caller's error has `step` as its `progress`.
    With `timeout`, the actor is killed unless it reports progress again, or returns, in that many
    seconds.
    """
    if step is not None and step < 0:
        raise ValueError(f"xrl.progress takes a whole number from 0 up, or None, not {step!r}.")
    if (stats := inline_page.get()) is None:
        if (record := on_progress.get()) is not None:
            record(step, timeout)
            return
        stats = page
    stats[PROGRESS] = -1 if step is None else step
    if timeout is None:
        stats[DEADLINE] = 0
    else:
        stats[TIMEOUT], stats[DEADLINE] = timeout, monotonic() + timeout


def progress_setter() -> Callable[[int], None]:
    """`progress` at a third of its cost, for a loop in the present call that sets no timeout."""
    if on_progress.get() is not None:
        return progress
    return partial(setitem, inline_page.get() or page, PROGRESS)


class Call(Struct):
    """The context of one call: all that belongs to it, from its arrival to its reply."""

    #: The channel that gets the reply. None for a call that the process makes to itself.
    caller: Any
    kind: int
    number: int = 0
    body: Bytes = b""
    buffers: Sequence[Bytes] = ()
    blobs: Sequence[Any] = ()
    # `decode` fills these in. The target is a name, or for CREATE the class and its methods' names.
    target: Any = ""
    args: Sequence[Any] = ()
    kwargs: dict[str, Any] | None = None
    #: For a lane or a stream: what to call in place of the instance's method.
    function: Callable[..., Any] | None = None

    @property
    def name(self) -> str:
        """What the statistics call it."""
        return _NAMES.get(self.kind) or str(self.target)


class Iteration:
    """A call of a generator method. `next` and `close` give a coroutine if that is async."""

    def __init__(self, host: "ActorHost", call: Call) -> None:
        self._start = partial(host.invoke, call)
        self._generator: Any = None

    def next(self) -> Any:
        if self._generator is None:
            self._generator = self._start()
            del self._start  # and with it the call's arguments
        if isinstance(self._generator, types.AsyncGeneratorType):
            return _awaited(anext(self._generator, END))
        return next(self._generator, END)

    def close(self) -> Any:
        if isinstance(self._generator, types.AsyncGeneratorType):
            return _awaited(self._generator.aclose())
        return getattr(self._generator, "close", lambda: None)()


async def _awaited(awaitable: Awaitable[Any]) -> Any:
    return await awaitable


class ActorHost:
    """Owns one instance of a user's class. `job.server.Server` or `InlineLink` gives it its calls.

    A call has three stages: `decode`, `invoke` and `encode`. `handle` runs them in turn.
    """

    def __init__(
        self,
        hostname: str,
        on_shadow: _OnShadow,
        fetch: _Fetch,
        attachments: Callable[[Call], blobs.Attachments],
    ) -> None:
        self.instance: Any = None
        #: Runs a coroutine to its end. A `Scheduler` that has an event loop replaces it.
        self.complete: Callable[[Any], Any] = self._complete_on_own_loop
        self._attachments = attachments
        self._asyncio_loop: Any = None
        #: Methods that an instance attribute of the same name has hidden.
        self.shadowed: set[str] = set()
        self.on_save: Callable[[codec.Pickled], None] = lambda state: None
        self._hostname, self._on_shadow, self._fetch = hostname, on_shadow, fetch
        self._slots: dict[str, int] = {}  # each method's place in the statistics
        self._unshadowed: set[str] = set()

    def handle(self, call: Call) -> Reply:
        """Only SystemExit gets out. Any other exception is in the reply."""
        try:
            self.decode(call)
        except BaseException as error:
            return error_reply(error)
        reply = self.run(call)
        self.find_shadows()
        return reply

    def find_shadows(self) -> None:
        fields = getattr(self.instance, "__dict__", None)
        if fields and not fields.keys().isdisjoint(self._unshadowed):
            self.shadowed |= self._unshadowed & fields.keys()
            self._unshadowed -= self.shadowed
            self._on_shadow(self.shadowed)

    def slot(self, name: str) -> int:
        """This method's place in the statistics."""
        if name not in self._slots:
            self._slots[name] = job_stats.add_slot(inline_page.get() or page, name)
        return self._slots[name]

    def run(self, call: Call) -> Reply:
        """Invoke and encode a decoded call, and count it in the statistics."""
        name = call.target if call.kind == CALL else _NAMES[call.kind]
        slot, stats = self._slots.get(name) or self.slot(name), inline_page.get() or page
        stats[SINCE] = since = monotonic()
        stats[RUNNING] = slot
        try:
            value = self.invoke(call)
            if type(value) is types.CoroutineType:
                value = self.complete(value)
            stats[PROGRESS] = -1.0
            return self.encode(call, value)
        except BaseException as error:
            stats[slot + job_stats.ERRORS] += call.kind != GET  # `hasattr` fails by design
            return error_reply(error)
        finally:
            stats[DEADLINE] = stats[RUNNING] = 0.0
            stats[slot] += 1.0  # its count of calls
            stats[slot + SECONDS] += monotonic() - since

    def _complete_on_own_loop(self, coroutine: Any) -> Any:
        """One loop serves every call, so that a lock or a connection works in the next one too."""
        import asyncio

        loop = self._asyncio_loop = self._asyncio_loop or asyncio.new_event_loop()
        task = loop.create_task(coroutine)
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            pass
        else:  # inline, in a notebook or another coroutine; a thread runs only one loop
            from concurrent.futures import ThreadPoolExecutor

            with ThreadPoolExecutor(1) as thread:
                return thread.submit(loop.run_until_complete, task).result()
        return loop.run_until_complete(task)

    def drop_instance(self) -> None:
        self.instance, loop = None, self._asyncio_loop
        if loop is not None and not loop.is_running():
            loop.close()

    def decode(self, call: Call) -> None:
        if not call.body:
            return
        try:
            if call.blobs:
                request = blobs.loads(call.body, call.buffers, [*map(self._fetch, call.blobs)])
            else:
                request = pickle.loads(call.body, buffers=call.buffers)
            call.target, call.args, call.kwargs = request
        except blobs.LostBlob:
            raise
        except Exception as error:
            raise pickle_diagnosis.undecodable(error, f"The actor on {self._hostname}") from error

    def invoke(self, call: Call) -> Any:
        if call.kind == CALL or call.kind == STREAM:
            function = call.function or getattr(self.instance, call.target)
            return function(*call.args, **call.kwargs) if call.kwargs else function(*call.args)
        if call.kind == APPLY:
            return call.args[0](self.instance, *call.args[1:], **call.kwargs or {})
        if call.kind == GET:
            value = getattr(self.instance, call.target)
            # A name is a method again once the attribute that hid it has been deleted.
            was_shadowed = call.target in self.shadowed and call.target not in vars(self.instance)
            return _IS_METHOD if was_shadowed or _is_bound(value) else value
        if call.kind == CREATE:
            cls, methods = call.target
            self.instance, self._unshadowed = cls(*call.args, **call.kwargs or {}), set(methods)
        elif call.kind == SAVE:
            self.on_save(self._pickle_state())
        return None

    def encode(self, call: Call, value: Any) -> Reply:
        if value is None:
            return Reply(RESULT, call_messages.PICKLED_NONE)
        if value is _IS_METHOD:
            return Reply(call_messages.METHOD)
        try:
            return Reply(RESULT, *codec.dumps(value))
        except blobs.MisplacedRef:
            pass
        except Exception as error:
            raise _unsendable(value, call.target, error) from None
        token = blobs.outgoing.set(attachments := self._attachments(call))
        try:
            return Reply(RESULT, *codec.dumps(value), attachments.blobs)
        except Exception as error:
            raise _unsendable(value, call.target, error) from None
        finally:
            blobs.outgoing.reset(token)

    def _pickle_state(self) -> codec.Pickled:
        """A CREATE request whose constructor just hands the instance back."""
        request: Any = (_resume, [*self._unshadowed, *self.shadowed]), (self.instance,), {}
        try:
            return codec.dumps_uncached(request, is_state=True)
        except Exception as error:
            what = f"a checkpoint of {type(self.instance).__name__}"
            raise pickle_diagnosis.explain(what, [("self", self.instance)], error) from None


def error_reply(error: BaseException, reached: int | None = None) -> Reply:
    """`reached` is the call's progress, where the page does not hold it."""
    job = job_context.job
    # Inline, a KeyboardInterrupt is the user's own Ctrl-C.
    if isinstance(error, SystemExit if job else (SystemExit, KeyboardInterrupt)):
        raise error
    if reached is None:
        stats = inline_page.get() or page
        reached, stats[PROGRESS] = job_stats.progress_on(stats), -1
    found = missing.find(error, job.context.host, job.root, job.is_restarted) if job else None
    return Reply(ERROR, error_report.pack(error, reached, found))


def is_async(function: Any) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)


def _resume(instance: Any) -> Any:
    return instance


def _is_bound(value: Any) -> bool:
    """Sent by value, such a method would silently work on a copy of its object."""
    if isinstance(value, (types.BuiltinMethodType, types.MethodWrapperType)):
        return not isinstance(value.__self__, (types.ModuleType, types.NoneType))
    return isinstance(value, types.MethodType)


def _unsendable(value: Any, name: str, error: Exception) -> RemoteSerializeError:
    if isinstance(value, (types.GeneratorType, types.AsyncGeneratorType)):
        return RemoteSerializeError(
            f"{name}() returned a {type(value).__name__}, which cannot leave its process. "
            "Return a list, or stream the items by making the method itself yield them."
        )
    return pickle_diagnosis.explain(f"the result of {name}", [("result", value)], error)
