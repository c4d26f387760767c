"""Actors in the caller's own process, so that debuggers reach them. Values are still copied."""

import socket
import sys
import threading
import types
from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

from xrl.remote import job_context
from xrl.remote.actor_host import END, ActorHost, Call, Iteration, error_reply, inline_page
from xrl.remote.client.calls import Unsent
from xrl.remote.client.failure import Failure, explain_death
from xrl.remote.client.future import Future
from xrl.remote.client.holder import Holder
from xrl.remote.client.output import log, run_logged
from xrl.remote.client.request import awaited, with_results
from xrl.remote.client.self_calls import waits_for_itself
from xrl.remote.client.stream import StreamCall
from xrl.remote.exceptions import RemoteError
from xrl.remote.protocol import call_messages as kinds
from xrl.remote.protocol import job_stats, master_messages
from xrl.remote.protocol.call_messages import Reply, Request
from xrl.remote.protocol.master_messages import ActorSpec, Cause, Death
from xrl.remote.serialize.blobs import Attachments
from xrl.remote.session_info import SessionInfo
from xrl.remote.settings import INLINE
from xrl.remote.system.interrupts import locked
from xrl.remote.system.memory import private_copy


class InlineLink:
    """Owns one inline actor. To a handle it is both the `ActorLink` and its `ActorCalls`.

    A call is over when `submit` returns, unless the actor is further up the same stack. Then it
    waits for that earlier call to end, as it would in a process.
    """

    address, borrowers, is_inherited = INLINE, 0, False
    created: Future[Any]

    def __init__(self, alive: "dict[str, InlineLink]", spec: ActorSpec, number: int) -> None:
        self._alive, self.spec, self.number, self.calls = alive, spec, number, self
        self.id, self.name, self.shared = spec.id, spec.name, spec.name is not None
        self.label = master_messages.label(spec.class_name, spec.name, number)
        self.shadowed: set[str] = set()
        self.refusal: Failure | None = None
        #: Held by the thread whose call the actor is running.
        self.lock = threading.RLock()
        self._context = job_context.context_of(spec, socket.gethostname(), 0)
        self._page = job_stats.private()
        self._host = ActorHost(
            self._context.host,
            self.shadowed.update,
            lambda blob: blob,
            lambda call: Attachments(sys.maxsize),
        )
        self._running_in: int | None = None
        self._queue: deque[Unsent] = deque()
        self._streams: dict[Future[Any], tuple[Call, Iteration]] = {}
        self._dropped: deque[StreamCall] = deque()

    @property
    def is_self(self) -> bool:
        return self._running_in == threading.get_ident()

    @locked
    def submit(self, kind: int, name: str, request: Request, handle: object) -> Future[Any]:
        future: Future[Any] = (StreamCall if kind == kinds.STREAM else Future)(self, name, handle)
        buffers = [*map(private_copy, request.buffers)]
        copy = Request(request.body, buffers, request.blobs, request.held)
        self._queue.append(Unsent(future, kind, copy))
        for argument in awaited(request):
            argument._source.call_back(argument, lambda _: self._run_queued())
        self._run_queued()
        return future

    def call(self, kind: int, name: str, request: Request, handle: object) -> Any:
        self._refuse_to_wait_for_self()
        return self.submit(kind, name, request, handle).get()

    @locked
    def _run_queued(self) -> None:
        while self._dropped and not self.is_self:
            stream = self._dropped.popleft()
            self._run(stream, partial(self._step, stream, closes=True))
        while self._queue and not self.is_self:
            if (request := with_results(self._queue[0].request)) is None:
                return
            future, kind, _ = self._queue.popleft()
            if isinstance(request, Failure):
                future._fail(request)
            else:
                call = Call(None, kind, 0, request.body, request.buffers, request.blobs)
                self._run(future, partial(self._start, future, call))

    def _start(self, future: Future[Any], call: Call) -> Reply | None:
        if call.kind != kinds.STREAM:
            return self._host.handle(call)
        self._host.decode(call)
        self._streams[future] = call, Iteration(self._host, call)
        return None

    def _step(self, stream: StreamCall, closes: bool = False) -> Reply | None:
        if stream not in self._streams:
            return None
        call, iteration = self._streams[stream]
        value = iteration.close() if closes else iteration.next()
        if type(value) is types.CoroutineType:
            value = self._host.complete(value)
        if closes or value is END:
            return Reply(kinds.RESULT)
        item = self._host.encode(call, value)
        stream.add(item.body, [*map(private_copy, item.buffers)], item.blobs)
        return None

    def _run(self, future: Future[Any], work: Callable[[], Reply | None]) -> None:
        """Do `work` as the actor. It gives the call's outcome, or None while a stream goes on."""
        reply, outer, outer_page = None, job_context.inline_context.get(), inline_page.get()
        try:
            self._running_in = threading.get_ident()
            self.enter_context()
            reply = None if self.refusal else work()
        except SystemExit as error:
            self._on_exit(error)
        except KeyboardInterrupt:
            future._fail(Failure(RemoteError, f"{future._describe()} was interrupted.", quiet=True))
            raise
        except Exception as error:
            reply = error_reply(error)
        finally:
            self._running_in = None
            job_context.inline_context.set(outer)
            inline_page.set(outer_page)
        if reply is not None:
            self._streams.pop(future, None)
            buffers = [*map(private_copy, reply.buffers)]
            future._settle(reply.kind, reply.body, buffers, "", reply.blobs)
        elif self.refusal is not None and not future._done:
            future._fail(self.refusal)

    def _on_exit(self, error: SystemExit) -> None:
        self.end(f"called sys.exit({error.code!r})", Cause.CALLED_EXIT)

    def enter_context(self) -> None:
        """Have `xrl.context` and `xrl.progress` mean this actor, in the present context."""
        job_context.inline_context.set(self._context)
        inline_page.set(self._page)

    def request_items(self, call: StreamCall) -> None:
        if not call.has_news():
            self._refuse_to_wait_for_self()
            self._run_step(call)

    @locked
    def _run_step(self, call: StreamCall) -> None:
        self._run(call, partial(self._step, call))
        self._run_queued()

    def drop_stream(self, call: StreamCall) -> None:
        self._dropped.append(call)
        if self.lock.acquire(blocking=False):  # else the next call closes it
            try:
                self._run_queued()
            finally:
                self.lock.release()

    def wait(self, ready: Callable[[], object], timeout: float | None) -> bool:
        if timeout != 0 and not ready():
            self._refuse_to_wait_for_self()
            self._run_queued()
            if not ready() and self._queue:  # its argument is a call to an actor up this stack
                raise waits_for_itself(next(awaited(self._queue[0].request))._source.label)
        return bool(ready())

    def awaiting(self, ready: Callable[[], object]) -> AbstractContextManager[None]:
        self._refuse_to_wait_for_self()
        return nullcontext()

    def _refuse_to_wait_for_self(self) -> None:
        if self.is_self:
            raise waits_for_itself(self.label)

    @locked
    def cancel(self, future: Future[Any]) -> None:
        if any(call.future is future for call in self._queue):
            self._queue = deque(call for call in self._queue if call.future is not future)
            future._settle(kinds.CANCELLED)

    @locked
    def call_back(
        self, future: Future[Any], callback: Callable[[Any], object], at_once: bool = True
    ) -> None:
        future._listen(lambda done: run_logged(lambda: callback(done)))

    def await_name(self) -> None:
        pass

    def end(self, text: str, cause: Cause = Cause.ENDED) -> None:
        self.refusal = self.refusal or explain_death(self.label, Death(text, cause))
        self._streams.clear()
        self._host.drop_instance()
        self._alive.pop(self.id, None)

    @locked
    def close(self) -> None:
        self.end("was closed")

    def kill(self) -> None:
        self.end("was killed by xrl.kill")

    def dropped(self) -> None:
        if not self.shared:
            self.end("was dropped by its owner")


class InlineClient:
    """Owns the inline actors. `session` makes it in place of a `Client`, for `inline=True`."""

    address = id = INLINE
    session_info = SessionInfo(INLINE, "", INLINE)
    holder = Holder("", "")

    def __init__(self, link_class: type[InlineLink] = InlineLink) -> None:
        self._link_class = link_class
        self.links: dict[str, InlineLink] = {}
        self._count = 0

    def add_program(self, request: Request) -> Request:
        return request

    def create_all(self, specs: list[ActorSpec], request: Request) -> list[InlineLink]:
        return [self.create(spec, request) for spec in specs]

    def create(self, spec: ActorSpec, request: Request) -> InlineLink:
        self._count += 1
        link = self._link_class(self.links, spec, self._count)
        if spec.name is not None and self.look_up(spec.name, spec.detached):
            death = Death("has a name that is in use", Cause.NAME_IN_USE)
            raise explain_death(link.label, death).error()
        if spec.scheduling and (spec.scheduling.max_concurrency or 1) > 1:
            log.warning("%s is inline, so its calls run one at a time.", link.label)
        self.links[spec.id] = link
        link.created = link.submit(kinds.CREATE, "__init__", request, None)
        if link.created._failure is not None:
            link.refusal = link.created._failure
            link.end("failed in __init__")
        return link

    def abort(self, actors: list[str]) -> None:
        for link in filter(None, map(self.links.get, actors)):
            link.end("was given up before it had started")

    def borrow(self, actor: str, class_name: str, name: str | None) -> InlineLink:
        if actor in self.links:
            return self.links[actor]
        demand = master_messages.Demand(0, 0, None, "")
        gone = InlineLink(self.links, ActorSpec(actor, INLINE, INLINE, class_name, demand, name), 0)
        gone.end("has ended")
        return gone

    def look_up(self, name: str, detached: bool) -> tuple[str, bytes] | None:
        named = (link.spec for link in list(self.links.values()) if link.name == name)
        return next(((s.id, s.interface) for s in named if s.detached == detached), None)

    def status(self) -> dict[str, Any]:
        actors = [
            {"number": x.number, "class": x.spec.class_name, "name": x.name, "state": "running"}
            for x in list(self.links.values())
        ]
        totals = {"address": INLINE, "total_cpus": 1, "total_vacant_cpus": 1}
        return {**totals, "actors": actors, "workers": [], "clients": [], "recent_deaths": []}

    def close(self) -> None:
        for link in list(self.links.values()):
            link.end("ended with its owner, which disconnected")
