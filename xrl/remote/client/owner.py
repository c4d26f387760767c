"""The link of the process that created an actor. It builds each incarnation's instance."""

from collections.abc import Callable, Sequence
from functools import partial
from time import monotonic
from typing import Any

from xrl.remote.client.calls import Unsent
from xrl.remote.client.failure import Failure, RaisedInActor, explain_death
from xrl.remote.client.future import Future
from xrl.remote.client.link import ClientServices, Link
from xrl.remote.exceptions import ActorDiedError, ResourceError
from xrl.remote.protocol import call_messages as kinds
from xrl.remote.protocol import master_messages as m
from xrl.remote.protocol.call_messages import Request
from xrl.remote.protocol.master_messages import Cause, Death, Phase
from xrl.remote.settings import LEAVING, printable
from xrl.remote.system.memory import Bytes
from xrl.remote.transport.channel import Channel

#: An actor that dies this often in a row, without ever being built, is given up.
_MAX_FAILED_STARTS = 5
_LONGEST_REPORT = 2000
_NOT_RESTARTED = "An actor whose first __init__ is cut short is not restarted. Create it again."


class OwnerLink(Link):
    """A `Link` that also owns the constructor's call and the checkpoints. `Client` makes it."""

    is_owner = True

    def __init__(self, client: ClientServices, spec: m.ActorSpec, request: Request) -> None:
        super().__init__(client, spec.id, spec.class_name, spec.name)
        self.spec, self.borrowers = spec, 1  # so that its channel is never closed as unused
        self._placement_timers: list[Callable[[], object]] = []
        #: What builds the next incarnation: the constructor's call, or the latest state.
        self._restart_request = request if spec.max_restarts else None
        self._failed_starts = 0
        #: The number of the latest state that this incarnation has sent.
        self._checkpoint_number = 0
        # While it moves: the request for its last state, and how long other callers may delay it.
        self._hand_over: Future[Any] | None = None
        self._drain_until: float | None = None
        self.created = self._construction = self._build(request)

    def claim(self) -> m.Claim:
        view = self.view
        placed = bool(view.routes)  # without routes it was never built, and can be placed again
        return m.Claim(self.spec, view.number, placed, view.incarnation, view.restarts)

    # Building.

    def _build(self, request: Request) -> Future[Any]:
        future: Future[Any] = Future(self.calls, "__init__", (request.blobs, request.held))
        future._listen(self._on_built)
        self.calls.unsent.appendleft(Unsent(future, kinds.CREATE, request))
        return future

    def _on_built(self, future: Future[Any]) -> None:
        failure = future._failure
        if failure is None:
            self._failed_starts = 0
        elif future is self.created or isinstance(failure, RaisedInActor):
            self._abort(failure, f"could not be built ({failure.summary:.200})")
        else:  # a restart was cut short; try again on the next channel
            failure.read = True
            if self._restart_request is not None and not self.is_finished:
                self._construction = self._build(self._restart_request)

    def _abort(self, failure: Failure, news: str | None = None) -> None:
        """End an actor that did not start. `news` is a cause that the master does not know."""
        report = printable(failure.message[-_LONGEST_REPORT:]) if news else None
        # First, since `finish` fails the constructor's call, which leads here again.
        self._request_end(m.End(self.id, printable(news or "could not be built"), 0, report))
        self.finish(failure)

    def _on_restart(self, death: Death) -> None:
        construction = self._construction
        if construction._number and not construction._done:  # it was sent, and not answered
            if death.was_built:
                self.calls.settle_lost_reply(construction)
            elif construction is self.created:
                self._abort(explain_death(self.label, death, "__init__", cure=_NOT_RESTARTED))
        was_built = construction._done
        self._failed_starts += not was_built and death.cause not in (Cause.MOVED, Cause.WORKER_LOST)
        has_state = self._hand_over and self._hand_over._done and not self._hand_over._failure
        super()._on_restart(death)
        self._checkpoint_number, self._hand_over, self._drain_until = 0, None, None
        if self.is_finished or self._restart_request is None:
            return
        what, _, remedy = death.text.partition(". ")  # a shortage comes with its remedy
        what = f"{self.label} on {death.host or 'its host'} {what}"
        if self._failed_starts >= _MAX_FAILED_STARTS:
            text = f"{what}, {_MAX_FAILED_STARTS} times in a row while starting. It is given up."
            self._abort(Failure(ActorDiedError, f"{text} {remedy}\n{death.output}".strip()))
            return
        if death.cause is Cause.MOVED and was_built and not has_state:
            what += ", before its state could be collected. It goes back to its last checkpoint"
        what += f". {remedy}" if remedy else ""
        self.warn(f"{what}. Starting incarnation {self.view.incarnation}.")
        if self._construction._done:
            self._construction = self._build(self._restart_request)

    # Checkpoints and moves.

    def _needs_channel(self) -> bool:
        # States come down this channel, so it must be open even while we make no calls.
        return super()._needs_channel() or bool(self._restart_request and not self.calls.refusal)

    def _on_connected(self, channel: Channel) -> None:
        if self._restart_request is not None:
            channel.send_idempotent(kinds.OWNER, self._checkpoint_number)
            if self.view.moving:
                self.loop.soon(self._continue_move)

    def on_notice(self, kind: int, number: int, body: Bytes, buffers: Sequence[Bytes]) -> None:
        super().on_notice(kind, number, body, buffers)
        if kind == kinds.STATE and self._restart_request and self.calls.channel:
            # The blobs are kept, because they end with the project's snapshot.
            self._restart_request = Request(body, buffers, self._restart_request.blobs)
            self._checkpoint_number = number
            self.calls.channel.send(kinds.OWNER, number)

    def _on_unreachable(self, death: Death) -> None:
        if self.spec.checkpoint_every and self.calls.refusal is None:
            self.warn(f"{self.label} {death.text}. Its checkpoints wait until that is mended.")
        super()._on_unreachable(death)

    def _continue_move(self) -> None:
        """If its worker is leaving: collect the state, and then let the old incarnation go."""
        calls, view, hand_over = self.calls, self.view, self._hand_over
        if not view.moving or (hand_over is not None and not hand_over._done):
            return
        if self._drain_until is None:  # a caller that is paused would never report `Drained`
            self._drain_until = monotonic() + LEAVING / 2
            self.loop.later(LEAVING / 2, self._continue_move)
        if hand_over is not None or not self._construction._number or self.is_finished:
            self.client.master.send(m.Vacate(self.id, view.incarnation))
        elif calls.channel is not None and (view.drained or monotonic() >= self._drain_until):
            self._hand_over = Future(calls, "checkpoint", None)
            self._hand_over._listen(self._on_handed_over)
            calls.send(calls.channel, self._hand_over, kinds.HAND_OVER, Request())

    def _on_handed_over(self, future: Future[Any]) -> None:
        if future._failure and not isinstance(future._failure, RaisedInActor):
            future._failure.read = True
            self._hand_over = None  # the channel broke, so the next one asks again
        else:
            self._continue_move()

    # Waiting for a slot.

    def await_name(self) -> None:
        """Wait until the master has granted the name, or raise why it has not."""
        self.loop.wait(lambda: self.view.number or self.calls.refusal)
        if self.calls.refusal is not None and not self.view.host:
            raise self.calls.refusal.error()

    def update(self, view: m.ActorView) -> None:
        if view.phase is not Phase.WAITING or self.is_finished:
            while self._placement_timers:
                self._placement_timers.pop()()
            if view.phase is not Phase.DEAD:
                self.client.worker_link(view.host)  # for the actor's output
        elif not self._placement_timers:
            self._explain_wait(1, self._warn_unplaced)
            if (limit := self.client.session_info.placement_timeout) is not None:
                self._explain_wait(limit, self._on_placement_timeout)
        super().update(view)
        if view.shortfall and not self.is_finished:
            self.warn(f"{self.class_name} is waiting. It {view.shortfall}")

    def _explain_wait(self, delay: float, explain: Callable[[], None]) -> None:
        """Call `explain` after `delay`. Shortly before, ask the master who has the slots."""

        def explain_unless_ended() -> None:  # the master's word of its end may come later
            if not self.is_finished:
                explain()

        ask = partial(self.client.master.send, m.Watch(self.id))
        self._placement_timers.append(self.loop.later(max(delay / 2, delay - 1), ask))
        self._placement_timers.append(self.loop.later(delay, explain_unless_ended))

    @property
    def _waits_for(self) -> str:
        held_by = self.view.held_by
        return self.view.waits_for + (held_by and f". The slots are held by {held_by}")

    def _warn_unplaced(self) -> None:
        if not self.view.shortfall:
            less = "--n-cpu" if self.spec.command else "n_cpu: for make_vec, in actor_options"
            self.warn(
                f"{self.class_name} is waiting for {self._waits_for}. It starts when a worker "
                f"joins (`xrl connect`) or has room. Or lower {less}."
            )

    def _on_placement_timeout(self) -> None:
        waited = f"{self.label} waited {self.client.session_info.placement_timeout:g} s"
        message = (
            f"{waited} for {self._waits_for}. Close other actors, lower n_cpu, add a worker "
            "with `xrl connect`, or raise placement_timeout in xrl.connect."
        )
        if self.view.shortfall:  # closing other actors would not help
            message = f"{waited}, its placement_timeout. It {self.view.shortfall}"
        self._abort(Failure(ResourceError, message), "found no slot within its placement_timeout")
