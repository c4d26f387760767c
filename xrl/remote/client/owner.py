"""The link of the process that created an actor. It builds each incarnation's instance."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from xrl.remote.client.future import Failure, Future, Raised
from xrl.remote.client.link import Link
from xrl.remote.client.ref import Request, pack
from xrl.remote.exceptions import ActorDiedError, ResourceError
from xrl.remote.system.memory import Bytes
from xrl.remote.wire import channel as kinds
from xrl.remote.wire.messages import ActorSpec, ActorView, Cause, Claim, Death, Phase, Vacate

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
        self._hand_over: Future[Any] | None = None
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
        elif future is self.created or isinstance(outcome, Raised):
            self._give_up_building(outcome)
        else:  # a restart was cut short; the master's news, or a new channel, gets another try
            outcome.read = True
            if self._recipe is not None and not self.finished:
                self._building = self._build(self._recipe)

    def _give_up_building(self, failure: Failure) -> None:
        self.failure = self.failure or failure
        self.finish(failure)
        self.end("could not be built", 0)

    def _on_open(self, channel: kinds.Channel) -> None:
        if self._recipe is not None:
            channel.send(kinds.OWNER)

    def _on_notice(self, kind: int, body: Bytes, buffers: Sequence[Bytes]) -> None:
        super()._on_notice(kind, body, buffers)
        if kind == kinds.STATE and self._recipe is not None and self._calls.channel is not None:
            self._recipe = body, buffers, self._recipe[2]  # the blobs end with the snapshot
            self._calls.channel.send(kinds.OWNER)

    def _on_restart(self, death: Death) -> None:
        self._stillbirths += self._building._outcome is None and death.cause is not Cause.MOVED
        super()._on_restart(death)
        self._hand_over = None
        if self.finished or self._recipe is None:
            return
        what = f"{self.label} on {death.host or 'its host'} {death.text}"
        if self._stillbirths >= _STILLBIRTHS:
            message = f"{what}, {_STILLBIRTHS} times in a row while starting. It is given up."
            self._give_up_building(Failure(ActorDiedError, f"{message}\n{death.output}".strip()))
            return
        self.client.notify(f"{what}. Starting incarnation {self.view.incarnation}.")
        if self._building._outcome is not None:
            self._building = self._build(self._recipe)

    def _move(self) -> None:
        """Its worker is leaving: collect the state, and then let the old incarnation go."""
        calls, vacate = self._calls, Vacate(self.id, self.view.incarnation)

        def let_go(future: Future[Any]) -> None:
            if isinstance(future._outcome, Failure) and not isinstance(future._outcome, Raised):
                future._outcome.read = True
            self.client.tell_master(vacate)

        if self._hand_over is not None:
            self._hand_over._listen(let_go)
        elif calls.channel is None or not self._building._number:
            self.client.tell_master(vacate)
        else:
            self._hand_over = Future(self, "checkpoint", None)
            self._hand_over._listen(let_go)
            calls.send(calls.channel, self._hand_over, kinds.HAND_OVER, pack("", (), {}, ()))

    def await_name(self) -> None:
        """Wait until the master has granted the name, or raise why it has not."""
        self.hub.wait(lambda: self.view.number or self.failure)
        if self.failure is not None and not self.view.host:
            raise self.failure.error()

    def update(self, view: ActorView) -> None:
        if view.phase is not Phase.WAITING or self.finished:
            while self._placement_timers:
                self._placement_timers.pop()()
            if view.phase is not Phase.DEAD:
                self.client.host_link(view.host)  # for the actor's output
        elif not self._placement_timers:
            self._placement_timers.append(self.hub.later(1, self._say_why_waiting))
            if (limit := self.client.ticket.placement_timeout) is not None:
                self._placement_timers.append(self.hub.later(limit, self._stop_waiting_for_a_slot))
        super().update(view)
        if view.moving and self.view is view:
            self._move()

    def _say_why_waiting(self) -> None:
        self.client.notify(
            f"{self.class_name} is waiting for {self.view.waits_for}. It starts when an actor "
            "ends, or when a worker joins (`xrl connect`)."
        )

    def _stop_waiting_for_a_slot(self) -> None:
        message = (
            f"{self.label} waited {self.client.ticket.placement_timeout:g} s for "
            f"{self.view.waits_for}. Close other actors, lower n_cpu, add a worker with "
            "`xrl connect`, or raise placement_timeout in xrl.connect."
        )
        self.finish(Failure(ResourceError, message))
        self.end("found no slot", 0)
