"""One process's tie to one actor: it follows the master's news, and keeps a channel to the job."""

import threading
from collections.abc import Callable, Sequence
from time import monotonic
from typing import TYPE_CHECKING, Any

from xrl.remote.client import failure, session
from xrl.remote.client.calls import WINDOW, Calls, fail, window_for
from xrl.remote.client.future import Failure, Future, RaisedInActor
from xrl.remote.client.ref import Request, pack
from xrl.remote.exceptions import (
    CallCancelledError,
    ClusterConnectionError,
    RemoteError,
    ResourceError,
)
from xrl.remote.protocol import master_messages
from xrl.remote.protocol.master_messages import ActorView, Cause, Death, End, Phase, WorkerAddress
from xrl.remote.settings import format_size
from xrl.remote.system import shortage
from xrl.remote.system.interrupts import hold, release
from xrl.remote.system.memory import Bytes, Descriptor
from xrl.remote.system.shortage import Shortage
from xrl.remote.transport import channel as kinds
from xrl.remote.transport.channel import RESULT

if TYPE_CHECKING:
    from xrl.remote.client.client import Client

#: What reading an attribute gives if it turns out to be a method.
IS_METHOD = object()
#: Seconds that a closed actor gets for its finalizers.
CLOSE_GRACE = 3.0


class Link:
    def __init__(self, client: "Client", actor: str, class_name: str, name: str | None) -> None:
        self.client, self.loop = client, client.loop
        self.id, self.class_name, self.name = actor, class_name, name
        self.view = ActorView(actor, 0, 0, 0, Phase.WAITING)
        self.is_self = actor == client.hosted_actor
        self.shared = name is not None
        self.shadowed: set[str] = set()
        #: Once set, what every new call fails with.
        self.failure: Failure | None = None
        self.ending: End | None = None
        self.finished = False
        #: How many handles that were borrowed use this link.
        self.borrowers = 0
        self._calls = Calls(self._are_on_host)
        # Between a channel's break and the master's word on why.
        self._stranded: list[Future[Any]] = []
        self._stranded_in: str | None = None
        self._stop_waiting: Callable[[], object] | None = None
        # When calls that have already sat out one such wait must have their answer.
        self._overdue_at = 0.0

    @property
    def label(self) -> str:
        return master_messages.label(self.class_name, self.name, self.view.number)

    def is_on(self, host: WorkerAddress) -> bool:
        return self.view.host is not None and self.view.host.id == host.id

    def here(self) -> "Link":
        """This link, or in the child of a fork, the child's own link to the same actor."""
        if not self.client.abandoned:
            return self
        client: Any = session.current()
        return client.borrow(self.id, self.class_name, self.name)  # type: ignore[no-any-return]

    def is_on_this_host(self) -> bool:
        """Whether calls take the local path. Finding out may wait for the actor to start."""
        if self.client.abandoned or self.is_self:
            return False
        if self._calls.channel is None:
            self.submit(kinds.BARRIER, "lane", pack("", (), {}, ()), None).get()
        return (channel := self._calls.channel) is not None and channel.local

    # Calls.

    def submit(self, kind: int, name: str, request: Request, handle: object) -> Future[Any]:
        if self.client.abandoned:
            return self.here().submit(kind, name, request, handle)
        future: Future[Any] = Future(self, name, (handle, request[2]) if request[2] else handle)
        calls, held = self._calls, hold()
        try:
            with self.loop.lock:
                channel = calls.channel
                if self.failure is not None:
                    future._settle(self.failure)
                elif (
                    channel
                    and not calls.unsent
                    and not request[2]
                    and calls.in_flight < calls.window
                ):
                    calls.send(channel, future, kind, request)
                else:
                    if kind == kinds.CALL and (backlog := calls.long_backlog(request)):
                        self._on_long_backlog(backlog)
                    calls.add(future, kind, request)
                    self._connect()
        finally:
            release(held)
        if len(calls.sent) & 63 == 63:  # in a long run of submissions, keep the replies moving
            self.loop.wait(lambda: False, 0)
        return future

    def call(self, kind: int, name: str, request: Request, handle: object) -> Any:
        """Submit, and wait for the result. A quick call then needs one hold of signals, not two."""
        held = hold()
        try:
            future = self.submit(kind, name, request, handle)
            if future._outcome is None:
                future._link.wait(future._settled, None)
        finally:
            release(held)
        return future.get()

    def _on_long_backlog(self, size: int) -> None:
        from xrl.remote.system.resources import Memory

        cure = "Wait for earlier results, as with xrl.wait, before you submit more."
        memory = Memory()
        if size > memory.total - memory.used():
            self._calls.recount()
            raise ResourceError(
                f"{format_size(size)} of calls to {self.label} wait in this process, which is "
                f"more memory than is left. {cure}"
            )
        self.client.notify(f"Calls to {self.label} are piling up in this process's memory. {cure}")

    def _on_message(
        self, kind: int, number: int, body: Bytes, buffers: Sequence[Bytes], blobs: Sequence[Any]
    ) -> None:
        calls = self._calls
        if calls.cancelling and kind != kinds.STATE:
            calls.cancelling.discard(number)
        if kind >= kinds.STARTED:
            self._on_notice(kind, number, body, buffers)
            return
        future = calls.sent[number]
        future._settle((body, buffers) if kind == RESULT else self._outcome(kind, body, future))
        if calls.sent.pop(number, None) is not None:  # a listener may have hung up
            calls.in_flight -= future._cost
        if calls.unsent:
            calls.flush()

    def _on_notice(self, kind: int, number: int, body: Bytes, buffers: Sequence[Bytes]) -> None:
        if kind == kinds.SHADOWED:
            self.shadowed.update(bytes(body).decode().split())

    def _outcome(self, kind: int, body: Bytes, future: Future[Any]) -> Any:
        if kind == kinds.METHOD:
            return [IS_METHOD]
        if kind == kinds.CANCELLED:
            return Failure(
                CallCancelledError, f"{future._describe()} was cancelled.", expected=True
            )
        host = self.view.host.name if self.view.host else "?"
        return RaisedInActor(body, f"{future._name} of {self.label} on {host}")

    def wait(self, ready: Callable[[], object], timeout: float | None) -> bool:
        if self.is_self and timeout != 0:
            self.refuse_to_wait_for_self()
        if self.loop.wait(ready, timeout):
            return True
        if self.client.abandoned:
            raise RemoteError(
                "This future belongs to the parent process. Make the call again here."
            )
        return False

    def refuse_to_wait_for_self(self) -> None:
        if self.is_self and threading.current_thread() is threading.main_thread():
            raise RemoteError(
                f"{self.label} is waiting for a call to itself, which could never start. "
                "Use self.method(...), or handle.method.future(...) without waiting for it."
            )

    def cancel(self, future: Future[Any]) -> None:
        with self.loop.changing():
            if future._outcome is None and self._calls.withdraw(future):
                future._settle(self._outcome(kinds.CANCELLED, b"", future))
        # The job answers even in mid-call, unless that call holds the GIL.
        self.loop.wait(lambda: future._number not in self._calls.cancelling, 1.0)

    # The channel.

    def _connect(self) -> None:
        view, calls = self.view, self._calls
        if calls.channel or self._stop_waiting or not view.routes or not self._needs_channel():
            return
        try:
            channel = self.client.dial(
                master_messages.job_key(self.id, view.incarnation), view.routes
            )
        except OSError as error:
            lack = shortage.explain(error)
            self._on_break(
                Shortage(f"cannot be called, because this process {lack}") if lack else str(error)
            )
            return
        channel.on_message, channel.on_break = self._on_message, self._on_break
        calls.channel = channel
        self._on_open(channel)
        calls.flush()

    def _needs_channel(self) -> bool:
        return bool(self._calls.unsent) and not self.view.moving

    def hang_up_if_unused(self) -> None:
        """The link itself stays, so that a handle which arrives later needs no master."""
        if not (self.borrowers or self._calls.sent or self._calls.unsent):
            self._calls.hang_up()

    def _on_open(self, channel: kinds.Channel) -> None:
        pass

    def _are_on_host(self, blobs: Sequence[Descriptor]) -> bool:
        host = self.client.worker_link(self.view.host)
        if host is None:
            self._on_break("its worker cannot be reached")
        return host is not None and host.has(blobs, self._on_upload)

    def _on_upload(self, host: WorkerAddress, trouble: str) -> None:
        # The actor may have restarted elsewhere since the upload began.
        if trouble and self._calls.channel is not None and self.is_on(host):
            self._on_break(trouble)
        self._calls.flush()

    def _on_break(self, reason: str) -> None:
        """The master usually knows the cause, a moment later. If it says nothing, we give ours."""
        self._strand()
        patience = self.client.liveness * 0.4
        if isinstance(reason, Shortage) and self._stranded:  # the master has nothing to add
            patience = 0
        elif (left := self._overdue_at - monotonic()) > 0:
            patience = min(patience, left)
        self._stop_waiting = self.loop.later(patience, lambda: self._give_up(reason))

    def _strand(self) -> None:
        self._stranded_in = self._stranded_in or self._calls.running()
        self._stranded += self._calls.hang_up()

    def _give_up(self, reason: str) -> None:
        host = self.view.host.name if self.view.host else ""
        if isinstance(reason, Shortage):
            self._fail_stranded(Death(reason, Cause.SHORTAGE, host))
        else:
            self._fail_stranded(Death(f"cannot be reached ({reason})", Cause.UNREACHABLE, host))
        if self._calls.unsent:  # a dial takes up to half the liveness timeout to fail
            self._overdue_at = monotonic() + self.client.liveness * 0.55
        self._connect()

    def _fail_stranded(self, why: Death | Failure, restarted: bool = False) -> None:
        if self._stop_waiting is not None:
            self._stop_waiting()
        futures, during = self._stranded, self._stranded_in
        self._stranded, self._stranded_in, self._stop_waiting = [], None, None
        if isinstance(why, Death) and futures:
            fail(futures, failure.write(self.label, why, during, restarted))
        elif isinstance(why, Failure):
            fail(futures, why)

    # The master's news.

    def update(self, view: ActorView) -> None:
        calls, known = self._calls, self.view
        reborn = view.incarnation > known.incarnation
        if calls.channel is not None and (reborn or view.phase is Phase.DEAD):
            calls.channel.drain()  # replies that the news has overtaken
        if view.phase is Phase.DEAD and view.death is not None:
            known.number = view.number or known.number
            self.finish(view.death)
            known.phase = Phase.DEAD
            self.client.forget(self)
        # A restarted master may know less than a working channel does, for a moment.
        elif reborn or (
            view.incarnation == known.incarnation and (view.routes or not calls.channel)
        ):
            self.view = view
            if reborn:
                self._on_restart(
                    view.death or Death("was lost while the master was down", Cause.WORKER_LOST)
                )
            calls.window = 0 if view.moving else window_for(view.max_memory)
            self._connect()
            self._move()

    def _move(self) -> None:
        """If its worker is leaving, let the owner know when our calls are in its state."""
        if not self.view.moving:
            return
        if last := next(reversed(self._calls.sent.values()), None):
            last._listen(lambda _: self.loop.soon(self._move))
        else:
            self.client.tell_master(master_messages.Drained(self.id, self.view.incarnation))

    def _on_restart(self, death: Death) -> None:
        """Calls that the old incarnation may have seen fail. Later ones wait for the new one."""
        self._overdue_at = 0.0
        if self._calls.channel is not None:
            self._strand()
        self._fail_stranded(death, restarted=True)

    def finish(self, why: Death | Failure) -> None:
        """No call will ever run again."""
        self.finished = True
        if self.failure is None:
            self.failure = failure.write(self.label, why) if isinstance(why, Death) else why
            if isinstance(why, Death) and (self._stranded or self._calls.sent):
                self.failure.read = True  # those calls tell the same story
        self._calls.window = WINDOW
        self._strand()
        self._fail_stranded(why if self._stranded_in else self.failure)

    def master_is_gone(self, trouble: str) -> None:
        """Fail the calls that wait for news which cannot come."""
        unsent = self._calls.unsent
        if unsent and (self.view.moving or not self.view.routes):
            futures = [unsent.popleft()[0] for _ in range(len(unsent))]
            fail(futures, Failure(ClusterConnectionError, f"{self.label} cannot start. {trouble}"))

    # Ending.

    def end(self, cause: str, grace: float) -> None:
        """Have the actor ended. With a grace period, the call that it is in may still answer."""
        with self.loop.changing():
            if self.view.phase is Phase.DEAD or (self.ending and self.ending.grace <= grace):
                return
            self.ending = End(self.id, cause, grace)
            self.client.tell_master(self.ending)
            death = Death(cause, Cause.ENDED, self.view.host.name if self.view.host else "")
            self.failure = self.failure or failure.write(self.label, death)
            if not grace or not self._calls.sent:
                self.finish(death)

    def dropped(self) -> None:
        if not self.shared:
            self.loop.soon(lambda: self.end("was dropped by its owner", CLOSE_GRACE))

    def kill(self) -> None:
        self.end("was killed by xrl.kill", 0)
        self._await_death()

    def close(self) -> None:
        def end(barrier: object = None) -> None:
            self.end("was closed", CLOSE_GRACE)

        calls = self._calls
        busy = calls.channel or any(kind != kinds.CREATE for _, kind, _ in calls.unsent)
        # An actor's link to itself may not have its routes yet, and it must not await its own end.
        if self.failure is None and (busy or self.view.routes or self.is_self):
            barrier = self.submit(kinds.BARRIER, "close", pack("close", (), {}, ()), None)
            with self.loop.changing():
                death = Death("was closed", Cause.ENDED)
                self.failure = self.failure or failure.write(self.label, death)
                barrier._listen(end)
            if self.is_self:
                return
            self.loop.wait(barrier._settled)
            if isinstance(barrier._outcome, Failure) and barrier._outcome.kind is not Exception:
                barrier._outcome.read = True
        end()
        self._await_death()

    def _await_death(self) -> None:
        def over() -> bool:
            return self.view.phase is Phase.DEAD or not self.client.master.connected

        self.loop.wait(over, self.client.liveness)
