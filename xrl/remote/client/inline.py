"""Actors in the caller's own process, so that debuggers reach them. Values are still copied."""

import socket
import threading
from collections import deque
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from xrl.remote import actor_host
from xrl.remote.client import failure
from xrl.remote.client.future import Failure, Future, RaisedInActor
from xrl.remote.client.link import IS_METHOD
from xrl.remote.client.output import run_logged
from xrl.remote.client.ref import Request
from xrl.remote.client.session import INLINE, Connection
from xrl.remote.exceptions import CallCancelledError, RemoteError
from xrl.remote.protocol import master_messages
from xrl.remote.protocol.master_messages import ActorSpec, Cause, Death
from xrl.remote.system import memory
from xrl.remote.transport import channel as kinds


class InlineLink:
    """Has the methods of `Link` that handles and futures use.

    A call is over when `submit` returns, unless the actor is further up the same stack. Then it
    waits for that earlier call to end, as it would in a process.
    """

    def __init__(self, client: "InlineClient", spec: ActorSpec, number: int) -> None:
        self.client, self.spec, self.number = client, spec, number
        self.id, self.name, self.shared = spec.id, spec.name, spec.name is not None
        self.label = master_messages.label(spec.class_name, spec.name, number)
        self.shadowed: set[str] = set()
        self.borrowers = 0
        self.failure: Failure | None = None
        self.created: Future[Any]
        self._context = actor_host.Context(spec.name, socket.gethostname(), spec.index, 0)
        self._host = actor_host.ActorHost(self._context.host, self._on_shadow)
        self._turn = threading.RLock()
        self.loop = SimpleNamespace(lock=self._turn)
        self._running_in: int | None = None
        self._queue: deque[tuple[Future[Any], int, Request]] = deque()

    @property
    def is_self(self) -> bool:
        return self._running_in == threading.get_ident()

    def _on_shadow(self) -> None:
        self.shadowed |= self._host.shadowed

    def here(self) -> "InlineLink":
        return self

    def submit(self, kind: int, name: str, request: Request, handle: object) -> Future[Any]:
        future: Future[Any] = Future(self, name, handle)  # type: ignore[arg-type]
        copies = [memory.private_copy(buffer) for buffer in request[1]]
        with self._turn:
            self._queue.append((future, kind, (request[0], copies, request[2])))
            self._catch_up()
        return future

    def call(self, kind: int, name: str, request: Request, handle: object) -> Any:
        return self.submit(kind, name, request, handle).get()

    def _catch_up(self) -> None:
        while self._queue and not self.is_self:
            future, kind, request = self._queue.popleft()
            try:
                future._settle(self.failure or self._run(kind, future._name, request))
            except KeyboardInterrupt:
                message = f"{future._describe()} was interrupted."
                future._settle(Failure(RemoteError, message, expected=True))
                raise

    def wait(self, ready: Callable[[], object], timeout: float | None) -> bool:
        if timeout != 0 and not ready():
            self.refuse_to_wait_for_self()
            with self._turn:
                self._catch_up()
        return bool(ready())

    def refuse_to_wait_for_self(self) -> None:
        if self.is_self:
            raise RemoteError(
                f"{self.label} is waiting for a call to itself, which could never start. "
                "Use self.method(...), or handle.method.future(...) without waiting for it."
            )

    def cancel(self, future: Future[Any]) -> None:
        with self._turn:
            if any(call[0] is future for call in self._queue):
                self._queue = deque(call for call in self._queue if call[0] is not future)
                message = f"{future._describe()} was cancelled."
                future._settle(Failure(CallCancelledError, message, expected=True))

    def _run(self, kind: int, name: str, request: Request) -> Any:
        body, buffers, blobs = request
        self._running_in, outer = (
            threading.get_ident(),
            actor_host.inline_context.set(self._context),
        )
        try:
            kind, body, buffers = self._host.handle(kind, body, buffers, blobs.__getitem__)
        except SystemExit as error:
            self._finish(Death(f"called sys.exit({error.code!r})", Cause.CALLED_EXIT))
            return self.failure
        finally:
            self._running_in = None
            actor_host.inline_context.reset(outer)
        if kind == kinds.ERROR:
            return RaisedInActor(body, f"{name} of {self.label}")
        if kind == kinds.METHOD:
            return [IS_METHOD]
        return body, [memory.private_copy(buffer) for buffer in buffers]

    def is_on_this_host(self) -> bool:
        return False  # there is no job to open a lane to

    def await_name(self) -> None:
        pass

    def _finish(self, death: Death) -> None:
        self.failure = self.failure or failure.write(self.label, death)
        self._host.instance = None
        self.client.links.pop(self.id, None)

    def end(self, cause: str, grace: float = 0) -> None:
        self._finish(Death(cause, Cause.ENDED))

    def close(self) -> None:
        with self._turn:
            self.end("was closed")

    def kill(self) -> None:
        self.end("was killed by xrl.kill")

    def dropped(self) -> None:
        if not self.shared:
            self.end("was dropped by its owner")


class InlineClient:
    address = session = id = INLINE

    def __init__(self) -> None:
        self.connection = Connection(INLINE)
        self.links: dict[str, InlineLink] = {}
        self.env_vars: dict[str, str] = {}
        self._count = 0

    def amend(self, files: list[str], packages: list[str], cpus: int | None) -> None:
        pass

    def add_program(self, request: Request) -> Request:
        return request

    def create(self, spec: ActorSpec, request: Request) -> InlineLink:
        self._count += 1
        link = InlineLink(self, spec, self._count)
        if spec.name is not None and self.look_up(spec.name):
            raise failure.write(
                link.label, Death("has a name that is in use", Cause.NAME_IN_USE)
            ).error()
        self.links[spec.id] = link
        try:
            link.created = link.submit(kinds.CREATE, "__init__", request, None)
        except KeyboardInterrupt:
            link.end("was interrupted in __init__")
            raise
        if isinstance(link.created._outcome, Failure):
            link.failure = link.created._outcome
            link.end("failed in __init__")
        return link

    def give_up(self, actors: list[str]) -> None:
        for link in filter(None, map(self.links.get, actors)):
            link.end("was given up before it had started")

    def borrow(self, actor: str, class_name: str, name: str | None) -> Any:
        if actor in self.links:
            return self.links[actor]
        demand = master_messages.Demand(0, 0, None, "")
        gone = InlineLink(self, ActorSpec(actor, INLINE, INLINE, class_name, demand, name), 0)
        gone.end("has ended")
        return gone

    def look_up(self, name: str) -> tuple[str, bytes] | None:
        named = (link.spec for link in list(self.links.values()) if link.name == name)
        return next(((spec.id, spec.interface) for spec in named), None)

    def call_back(
        self, future: Future[Any], callback: Callable[[Any], object], at_once: bool = True
    ) -> None:
        with future._link.loop.lock:
            future._listen(lambda done: run_logged(lambda: callback(done)))

    def status(self) -> dict[str, Any]:
        actors = [
            {
                "number": link.number,
                "class": link.spec.class_name,
                "name": link.name,
                "state": "running",
            }
            for link in list(self.links.values())
        ]
        nothing: dict[str, Any] = {"workers": [], "clients": [], "recent_deaths": []}
        return {
            "address": INLINE,
            "total_cpus": 1,
            "total_vacant_cpus": 1,
            "actors": actors,
            **nothing,
        }

    def close(self) -> None:
        for link in list(self.links.values()):
            link.end("ended with its owner, which disconnected")
