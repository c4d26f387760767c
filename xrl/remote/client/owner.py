"""The link of the process that created an actor. It builds the instance, and answers for it."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from xrl.remote.client.future import Failure, Future
from xrl.remote.client.link import Link
from xrl.remote.client.ref import Request
from xrl.remote.exceptions import ResourceError
from xrl.remote.wire.channel import CREATE
from xrl.remote.wire.messages import ActorSpec, ActorView, Claim, Phase

if TYPE_CHECKING:
    from xrl.remote.client.client import Client


class OwnerLink(Link):
    def __init__(self, client: "Client", spec: ActorSpec, request: Request) -> None:
        super().__init__(client, spec.id, spec.class_name, spec.name)
        self.spec = spec
        self._placement_timers: list[Callable[[], object]] = []
        self.created: Future[Any] = Future(self, "__init__", request[2])
        self.created._listen(self._on_created)
        self._calls.unsent.append((self.created, CREATE, request))

    def claim(self) -> Claim:
        view = self.view
        placed = view.phase is not Phase.WAITING
        return Claim(self.spec, view.number, placed, view.incarnation, view.restarts)

    def _on_created(self, future: Future[Any]) -> None:
        if isinstance(future._outcome, Failure):
            self.failure = future._outcome
            self.finish(self.failure)
            self.end("failed in __init__", 0)

    def await_name(self) -> None:
        """Wait until the master has granted the name, or raise why it has not."""
        self.hub.wait(lambda: self.view.number or self.failure)
        if self.failure is not None and not self.view.host:
            raise self.failure.error()

    def update(self, view: ActorView) -> None:
        if view.phase is not Phase.WAITING:
            while self._placement_timers:
                self._placement_timers.pop()()
            self.client.host_link(view.host)  # for the actor's output
        elif not self._placement_timers:
            self._placement_timers.append(self.hub.later(1, self._say_why_waiting))
            if (limit := self.client.ticket.placement_timeout) is not None:
                self._placement_timers.append(self.hub.later(limit, self._stop_waiting_for_a_slot))
        super().update(view)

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
