"""The link of the process that created an actor. It builds each incarnation's instance."""

from collections.abc import Callable, Sequence
from time import monotonic
from typing import TYPE_CHECKING, Any

from xrl.remote.client.future import Failure, Future, RaisedInActor
from xrl.remote.client.link import Link
from xrl.remote.client.ref import Request, pack
from xrl.remote.exceptions import ActorDiedError, ResourceError
from xrl.remote.protocol.master_messages import (
    ActorSpec,
    ActorView,
    Cause,
    Claim,
    Death,
    Phase,
    Vacate,
)
from xrl.remote.settings import LEAVING
from xrl.remote.system.memory import Bytes
from xrl.remote.system.shortage import Shortage
from xrl.remote.transport import channel as kinds

if TYPE_CHECKING:
    from xrl.remote.client.client import Client

#: An actor that dies this often in a row, without ever being built, is given up.
_STILLBIRTHS = 5


class OwnerLink(Link):
    def __init__(self, client: "Client", spec: ActorSpec, request: Request) -> None:
        super().__init__(client, spec.id, spec.class_name, spec.name)
        self.spec = spec
        self._placement_timers: list[Callable[[], object]] = []
        #: What builds the next incarnation: the constructor's call, or the latest state.
        self._recipe = request if spec.max_restarts else None
        self._stillbirths = 0
        #: The number of the latest state that this incarnation has sent.
        self._stored = 0
        # While it moves: the request for its last state, and how long other callers may delay it.
        self._hand_over: Future[Any] | None = None
        self._drain_until: float | None = None
        self.created = self._building = self._build(request)

    def _build(self, request: Request) -> Future[Any]:
        future: Future[Any] = Future(self, "__init__", request[2])
        future._listen(self._on_built)
        self._calls.unsent.appendleft((future, kinds.CREATE, request))
        return future

    def claim(self) -> Claim:
        view = self.view
        placed = bool(view.routes)  # without routes it was never built, and can be placed again
        return Claim(self.spec, view.number, placed, view.incarnation, view.restarts)

    def _on_built(self, future: Future[Any]) -> None:
        outcome = future._outcome
        if not isinstance(outcome, Failure):
            self._stillbirths = 0
        elif future is self.created or isinstance(outcome, RaisedInActor):
            self._give_up_building(outcome)
        else:  # a restart was cut short; the master's news, or a new channel, gets another try
            outcome.read = True
            if self._recipe is not None and not self.finished:
                self._building = self._build(self._recipe)

    def _give_up_building(self, failure: Failure) -> None:
        self.failure = self.failure or failure
        self.finish(failure)
        self.end("could not be built", 0)

    def _needs_channel(self) -> bool:
        # States come down this channel, so it must be open even while we make no calls.
        return super()._needs_channel() or (self._recipe is not None and self.failure is None)

    def _give_up(self, reason: str) -> None:
        if self.spec.checkpoint_every and self.failure is None:
            what = reason if isinstance(reason, Shortage) else f"cannot be reached ({reason})"
            self.client.notify(f"{self.label} {what}. Its checkpoints wait until that is mended.")
        super()._give_up(reason)

    def hang_up_if_unused(self) -> None:
        pass

    def _on_open(self, channel: kinds.Channel) -> None:
        if self._recipe is not None:
            channel.send(kinds.OWNER, self._stored)
            if self.view.moving:
                self.loop.soon(self._move)

    def _on_notice(self, kind: int, number: int, body: Bytes, buffers: Sequence[Bytes]) -> None:
        super()._on_notice(kind, number, body, buffers)
        if kind == kinds.STATE and self._recipe is not None and self._calls.channel is not None:
            self._recipe = body, buffers, self._recipe[2]  # the blobs end with the snapshot
            self._stored = number
            self._calls.channel.send(kinds.OWNER, number)

    def _on_restart(self, death: Death) -> None:
        was_built = self._building._outcome is not None
        self._stillbirths += not was_built and death.cause not in (Cause.MOVED, Cause.WORKER_LOST)
        has_state = self._hand_over is not None and type(self._hand_over._outcome) is tuple
        super()._on_restart(death)
        self._stored, self._hand_over, self._drain_until = 0, None, None
        if self.finished or self._recipe is None:
            return
        what = f"{self.label} on {death.host or 'its host'} {death.text}"
        if self._stillbirths >= _STILLBIRTHS:
            what, _, cure = (
                what.partition(". ") if death.cause is Cause.SHORTAGE else (what, "", "")
            )
            message = (
                f"{what}, {_STILLBIRTHS} times in a row while starting. It is given up. {cure}"
            )
            self._give_up_building(Failure(ActorDiedError, f"{message}\n{death.output}".strip()))
            return
        if death.cause is Cause.MOVED and was_built and not has_state:
            what += ", before its state could be collected. It goes back to its last checkpoint"
        self.client.notify(f"{what}. Starting incarnation {self.view.incarnation}.")
        if self._building._outcome is not None:
            self._building = self._build(self._recipe)

    def _move(self) -> None:
        """If its worker is leaving: collect the state, and then let the old incarnation go."""
        calls, view, hand_over = self._calls, self.view, self._hand_over
        if not view.moving or (hand_over is not None and hand_over._outcome is None):
            return
        if self._drain_until is None:  # a holder of a handle that is paused would never say so
            self._drain_until = monotonic() + LEAVING / 2
            self.loop.later(LEAVING / 2, self._move)
        if hand_over is not None or not self._building._number or self.finished:
            self.client.tell_master(Vacate(self.id, view.incarnation))
        elif calls.channel is not None and (view.drained or monotonic() >= self._drain_until):
            self._hand_over = Future(self, "checkpoint", None)
            self._hand_over._listen(self._on_handed_over)
            calls.send(calls.channel, self._hand_over, kinds.HAND_OVER, pack("", (), {}, ()))

    def _on_handed_over(self, future: Future[Any]) -> None:
        if isinstance(future._outcome, Failure) and not isinstance(future._outcome, RaisedInActor):
            future._outcome.read = True
            self._hand_over = None  # the channel broke, so the next one asks again
        else:
            self._move()

    def await_name(self) -> None:
        """Wait until the master has granted the name, or raise why it has not."""
        self.loop.wait(lambda: self.view.number or self.failure)
        if self.failure is not None and not self.view.host:
            raise self.failure.error()

    def update(self, view: ActorView) -> None:
        if view.phase is not Phase.WAITING or self.finished:
            while self._placement_timers:
                self._placement_timers.pop()()
            if view.phase is not Phase.DEAD:
                self.client.worker_link(view.host)  # for the actor's output
        elif not self._placement_timers:
            self._placement_timers.append(self.loop.later(1, self._say_why_waiting))
            if (limit := self.client.session_info.placement_timeout) is not None:
                self._placement_timers.append(self.loop.later(limit, self._stop_waiting_for_a_slot))
        super().update(view)

    def _say_why_waiting(self) -> None:
        self.client.notify(
            f"{self.class_name} is waiting for {self.view.waits_for}. It starts when an actor "
            "ends, or when a worker joins (`xrl connect`)."
        )

    def _stop_waiting_for_a_slot(self) -> None:
        message = (
            f"{self.label} waited {self.client.session_info.placement_timeout:g} s for "
            f"{self.view.waits_for}. Close other actors, lower n_cpu, add a worker with "
            "`xrl connect`, or raise placement_timeout in xrl.connect."
        )
        self.finish(Failure(ResourceError, message))
        self.end("found no slot", 0)
