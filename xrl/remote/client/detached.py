"""The two links that own a detached actor in turn.

The program that creates it builds it, and then gives it up. If it may restart, a job of its own
takes it over: see job/cluster_owner.py.
"""

from typing import Any

from xrl.remote.client.failure import Failure
from xrl.remote.client.future import Future
from xrl.remote.client.link import ClientServices, Link
from xrl.remote.client.owner import OwnerLink
from xrl.remote.exceptions import ActorDiedError
from xrl.remote.protocol import master_messages as m
from xrl.remote.protocol.call_messages import Request
from xrl.remote.protocol.master_messages import Death


class DetachingLink(OwnerLink):
    """Owns a detached actor until it is built. From then on it acts as a borrower's `Link`."""

    def __init__(self, client: ClientServices, spec: m.ActorSpec, request: Request) -> None:
        super().__init__(client, spec, request)
        self._restart_request = None

    def _on_built(self, future: Future[Any]) -> None:
        super()._on_built(future)
        if future._failure is None:
            self.is_owner = False
            self.client.introduce()

    def update(self, view: m.ActorView) -> None:
        if self.is_owner and view.death and view.death.was_built and not self.created._done:
            self.calls.settle_lost_reply(self.created)  # as when a submitted command ends at once
        (OwnerLink if self.is_owner else Link).update(self, view)

    def _continue_move(self) -> None:
        (OwnerLink if self.is_owner else Link)._continue_move(self)

    def _on_unreachable(self, death: Death) -> None:
        Link._on_unreachable(self, death)

    def await_next_owner(self) -> None:
        """Return once a crash would be followed by a restart."""

        def has_owner() -> bool:
            return self.is_finished or self.view.owner not in ("", self.client.id)

        if self.spec.max_restarts and not self.loop.wait(
            has_owner, 3 * self.client.master.liveness
        ):
            self.warn(
                f"{self.label} cannot restart yet: the job that is to hold its checkpoints has not "
                "started. See `xrl status`."
            )


class AdoptedLink(OwnerLink):
    """Claims a detached actor that is running, as `view` shows it.

    `request` builds its next incarnation. If that has no body, a state must arrive first.
    """

    def __init__(
        self, client: ClientServices, spec: m.ActorSpec, request: Request, view: m.ActorView
    ) -> None:
        super().__init__(client, spec, request)
        self.view = view
        self.calls.unsent.clear()
        self.created._number = 1  # as if this link had sent the constructor's call
        self.calls.settle_lost_reply(self.created)

    def update(self, view: m.ActorView) -> None:
        if view.owner in ("", self.client.id) or view.phase is m.Phase.DEAD:
            super().update(view)
        else:
            self.is_owner = False
            self.finish(Death("has another owner", m.Cause.ENDED))
            self.on_update()

    def _needs_channel(self) -> bool:
        # Connecting takes the states away from the present owner, so the claim must be granted.
        return self.view.owner == self.client.id and super()._needs_channel()

    def _abort(self, failure: Failure, news: str | None = None) -> None:
        # The callers are in other programs, and hear only this text.
        super()._abort(failure, f"could not be restarted ({failure.message.splitlines()[0]})")

    def _on_restart(self, death: Death) -> None:
        if self._restart_request is not None and not self._restart_request.body:
            text = f"it {death.text} just after the job that held its checkpoint was lost"
            self._abort(Failure(ActorDiedError, text))
        super()._on_restart(death)
