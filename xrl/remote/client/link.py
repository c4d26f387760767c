"""Connects one process to one actor: follows the master's updates, and dials the actor's job."""

import enum
from collections.abc import Callable, Sequence
from functools import partial
from time import monotonic
from typing import Any, Protocol

from xrl.remote.client import ref
from xrl.remote.client.calls import WINDOW, Calls, window_for
from xrl.remote.client.failure import RESTARTING, Failure, RaisedInActor, explain_death
from xrl.remote.client.output import SerialExecutor
from xrl.remote.client.remote_blobs import remote_blob
from xrl.remote.client.worker_link import WorkerLink
from xrl.remote.exceptions import ClusterConnectionError
from xrl.remote.master_connection import MasterConnection
from xrl.remote.protocol import call_messages as kinds
from xrl.remote.protocol import master_messages as m
from xrl.remote.protocol.call_messages import Request
from xrl.remote.protocol.master_messages import ActorView, Cause, Death, Phase, WorkerAddress
from xrl.remote.serialize.blobs import Storage
from xrl.remote.session_info import SessionInfo
from xrl.remote.system import shortage
from xrl.remote.system.memory import Bytes, Descriptor
from xrl.remote.system.shortage import Shortage
from xrl.remote.transport.channel import Channel
from xrl.remote.transport.event_loop import EventLoop
from xrl.remote.transport.resumable import GivenUp

#: Seconds that a closed actor gets for its finalizers.
CLOSE_GRACE = 3.0


class LinkState(enum.Enum):
    DISCONNECTED = "has no channel, and dials once it has routes and a call to send"
    CONNECTED = "has a channel"
    AWAITING_CAUSE = "lost its channel, and gives the master a moment to say why"
    FINISHED = "will run no more calls"
    DEAD = "is finished, and the master has confirmed that the process is gone"


TRANSITIONS = {
    # A dial succeeds, or fails at once.
    LinkState.DISCONNECTED: {LinkState.CONNECTED, LinkState.AWAITING_CAUSE, LinkState.FINISHED},
    # The actor restarts or its last handle goes; or the channel breaks.
    LinkState.CONNECTED: {LinkState.DISCONNECTED, LinkState.AWAITING_CAUSE, LinkState.FINISHED},
    # The actor restarts, or the master stays silent and the open calls fail as unreachable.
    LinkState.AWAITING_CAUSE: {LinkState.DISCONNECTED, LinkState.FINISHED},
    LinkState.FINISHED: {LinkState.DEAD},
    LinkState.DEAD: set(),
}


class ClientServices(Protocol):
    """What a link needs of its `Client`."""

    id: str
    loop: EventLoop
    master: MasterConnection
    callbacks: SerialExecutor
    session_info: SessionInfo
    hosted_actor: str | None

    def dial(self, name: str, addresses: list[str]) -> Channel: ...
    def worker_link(self, worker: WorkerAddress | None) -> WorkerLink | None: ...
    def introduce(self) -> None: ...
    def warn(self, message: str) -> None: ...


class Link:
    """Owns the `LinkState` of one process's connection to one actor, and its `Calls`.

    The `Client` passes the master's messages to `update`, and handles end the actor through it.
    """

    #: Whether this process claims the actor, and so ends it on disconnecting.
    is_owner = False

    def __init__(
        self, client: ClientServices, actor: str, class_name: str, name: str | None
    ) -> None:
        self.client, self.loop, self.warn = client, client.loop, client.warn
        self.id, self.class_name, self.name = actor, class_name, name
        self.address = client.session_info.address
        self.state = LinkState.DISCONNECTED
        self.calls = Calls(self, client.loop, client.callbacks, actor == client.hosted_actor)
        #: The master's latest view of the actor, and the name of its host.
        self.view, self.host_name = ActorView(actor, 0, 0, 0, Phase.WAITING), ""
        #: Our request to end the actor, which a restarted master must hear again.
        self.ending: m.End | None = None
        self.shared, self.borrowers = name is not None, 0
        self.shadowed: set[str] = set()
        self.on_update: Callable[[], object] = lambda: None
        self._cancel_timer: Callable[[], object] = lambda: None
        #: The latest time to fail calls that were queued during a break, if the redial fails too.
        self._cause_deadline = 0.0
        self._is_paused = False

    @property
    def label(self) -> str:
        return m.label(self.class_name, self.name, self.view.number)

    @property
    def is_finished(self) -> bool:
        return self.state in (LinkState.FINISHED, LinkState.DEAD)

    def is_on(self, worker: WorkerAddress) -> bool:
        return self.view.host is not None and self.view.host.id == worker.id

    def _transition(self, state: LinkState) -> None:
        if state not in TRANSITIONS[self.state]:
            raise RuntimeError(f"a link cannot go from {self.state.name} to {state.name}")
        if self.state is LinkState.AWAITING_CAUSE:
            self._cancel_timer()
        self.state = state
        if self._is_paused:  # the channel has been closed
            self._set_window(is_paused=False)

    # The channel.

    def connect(self) -> None:
        view = self.view
        if self.state is not LinkState.DISCONNECTED or not view.routes or not self._needs_channel():
            return
        try:
            channel = self.client.dial(m.job_key(self.id, view.incarnation), view.routes)
        except OSError as error:
            lack = shortage.explain(error)
            self._on_break(
                Shortage(f"cannot be called, because this process {lack}") if lack else str(error)
            )
            return
        channel.on_message, channel.on_break = self.calls.on_message, self._on_break
        channel.on_pause, channel.on_open = self._on_pause, self._on_open
        self.calls.channel = channel
        self._transition(LinkState.CONNECTED)
        if not channel.local:
            channel.send_idempotent(kinds.CALLER, 0, self.client.id.encode())
        self._on_connected(channel)
        self.calls.flush()

    def _needs_channel(self) -> bool:
        return bool(self.calls.unsent) and not self.view.moving

    def _on_connected(self, channel: Channel) -> None:
        pass

    def _on_pause(self) -> None:
        """Hold new calls back. If the actor has died, they are for its next incarnation."""
        self.calls.before_pause = {call.future for call in self.calls.unsent if self.calls.window}
        self._set_window(is_paused=True)

    def _on_open(self) -> None:
        self.calls.before_pause.clear()
        self._set_window(is_paused=False)
        self.calls.flush()

    def _set_window(self, is_paused: bool) -> None:
        self._is_paused, view = is_paused, self.view
        self.calls.window = 0 if is_paused or view.moving else window_for(view.max_memory)

    def disconnect_if_unused(self) -> None:
        """Close the channel but keep the link, so that a later handle needs no master."""
        calls = self.calls
        if self.state is LinkState.CONNECTED and not (self.borrowers or calls.sent or calls.unsent):
            calls.close_channel()
            self._transition(LinkState.DISCONNECTED)

    def on_notice(self, kind: int, number: int, body: Bytes, buffers: Sequence[Bytes]) -> None:
        if kind == kinds.SHADOWED:
            self.shadowed.update(bytes(body).decode().split())

    def adopt(self, blobs: Sequence[Any]) -> list[Storage]:
        """The blobs of a result's `Ref`s. From another host, only their keys have arrived."""
        worker = self.view.host
        return [
            remote_blob(self.client, worker, blob)
            if worker and type(blob) is bytes
            else ref.adopt(blob)
            for blob in blobs
        ]

    def worker_has(self, blobs: Sequence[Descriptor]) -> bool:
        """Whether the actor's worker has `blobs`. If not, upload them and then flush the calls."""
        worker = self.client.worker_link(self.view.host)
        if worker is None:
            self._on_break("its worker cannot be reached")
        return worker is not None and worker.has(blobs, self._on_upload)

    def _on_upload(self, worker: WorkerAddress, reason: str) -> None:
        # The actor may have restarted elsewhere since the upload began.
        if reason and self.state is LinkState.CONNECTED and self.is_on(worker):
            self._on_break(reason)
        self.calls.flush()

    def _on_break(self, reason: str) -> None:
        """Wait briefly for the master to name a cause. Without one, calls fail with `reason`."""
        self.calls.close_channel()
        self._transition(LinkState.AWAITING_CAUSE)
        delay = self.client.master.liveness * 0.4
        is_cause_known = isinstance(reason, Shortage) and self.calls.awaiting_cause
        if is_cause_known or isinstance(reason, GivenUp):
            delay = 0
        elif (left := self._cause_deadline - monotonic()) > 0:
            delay = min(delay, left)
        self._cancel_timer = self.loop.later(delay, lambda: self._on_cause_timeout(reason))

    def _on_cause_timeout(self, reason: str) -> None:
        self._transition(LinkState.DISCONNECTED)
        death = Death(f"cannot be reached ({reason})", Cause.UNREACHABLE, self.host_name)
        if isinstance(reason, Shortage):
            death = Death(reason, Cause.SHORTAGE, self.host_name)
        self._on_unreachable(death)
        if self.calls.unsent:  # a dial takes up to half the liveness timeout to fail
            self._cause_deadline = monotonic() + self.client.master.liveness * 0.55
        self.connect()

    def _on_unreachable(self, death: Death) -> None:
        self.calls.fail_awaiting(partial(explain_death, self.label, death))

    # Updates from the master.

    def update(self, view: ActorView) -> None:
        calls, known = self.calls, self.view
        restarted = view.incarnation > known.incarnation
        if calls.channel is not None and (restarted or view.phase is Phase.DEAD):
            calls.channel.drain()  # take in the replies that were sent before the death
        if view.phase is Phase.DEAD and view.death is not None:
            known.number = view.number or known.number
            self.finish(view.death)
            self._transition(LinkState.DEAD)
        # A restarted master may know less than a working channel does, for a moment.
        elif restarted or (
            view.incarnation == known.incarnation and (view.routes or not calls.channel)
        ):
            self.view, self.host_name = view, view.host.name if view.host else ""
            if restarted:
                self._on_restart(view.death or m.LOST_UNSEEN)
            self._set_window(self._is_paused)
            self.connect()
            self._continue_move()
        self.on_update()

    def _continue_move(self) -> None:
        """If its worker is leaving, tell the master once it has answered all our calls."""
        if not self.view.moving:
            return
        if last := next(reversed(self.calls.sent.values()), None):
            last._listen(lambda _: self.loop.soon(self._continue_move))
        else:
            self.client.master.send(m.Drained(self.id, self.view.incarnation))

    def _on_restart(self, death: Death) -> None:
        """Calls that the old incarnation may have seen fail. Later ones wait for the new one."""
        self._cause_deadline = 0.0
        if self.state is LinkState.CONNECTED:
            self.calls.close_channel()
        if self.state in (LinkState.CONNECTED, LinkState.AWAITING_CAUSE):
            self._transition(LinkState.DISCONNECTED)
        self.calls.fail_awaiting(partial(explain_death, self.label, death, cure=RESTARTING))

    def finish(self, why: Death | Failure) -> None:
        """No call will ever run again."""
        calls = self.calls
        if not self.is_finished:
            self._transition(LinkState.FINISHED)
        if calls.refusal is None:
            calls.refusal = explain_death(self.label, why) if isinstance(why, Death) else why
            if isinstance(why, Death) and (calls.awaiting_cause or calls.sent):
                calls.refusal.read = True  # those calls fail with the same cause
        refusal, calls.window = calls.refusal, WINDOW

        def explain(during: str | None) -> Failure:
            if during is None:
                return refusal
            return explain_death(self.label, why, during) if isinstance(why, Death) else why

        calls.close_channel()
        calls.fail_awaiting(explain)

    def on_master_lost(self, reason: str) -> None:
        """Fail the calls that wait for routes, which only the master can give."""
        if (unsent := self.calls.unsent) and (self.view.moving or not self.view.routes):
            failure = Failure(ClusterConnectionError, f"{self.label} cannot start. {reason}")
            for call in [unsent.popleft() for _ in range(len(unsent))]:
                call.future._fail(failure)

    # Ending.

    def end(self, text: str, grace: float) -> None:
        """Have the actor ended. With a grace period, the call that it is in may still answer."""
        with self.loop.changing():
            if not self._request_end(m.End(self.id, text, grace)):
                return
            death = Death(text, Cause.ENDED, self.host_name)
            self.calls.refusal = self.calls.refusal or explain_death(self.label, death)
            if not grace or not self.calls.sent:
                self.finish(death)

    def _request_end(self, request: m.End) -> bool:
        if self.state is LinkState.DEAD or (self.ending and self.ending.grace <= request.grace):
            return False
        self.ending = request
        self.client.master.send(request)
        return True

    def dropped(self) -> None:
        """The owner's handle is gone. This runs in a finalizer, so it takes no lock."""
        if not self.shared:
            self.loop.soon(lambda: self.end("was dropped by its owner", CLOSE_GRACE))

    def kill(self) -> None:
        self.end("was killed by xrl.kill", 0)
        self._await_death()

    def close(self) -> None:
        calls = self.calls
        if not (self.is_owner or calls.is_self):
            # The barrier also waits for others' calls, and a new borrower has no routes for it yet.
            self._await_master(lambda: self.view.number or self.is_finished)
        is_busy = calls.channel or any(call.kind != kinds.CREATE for call in calls.unsent)
        # An actor's link to itself may not have its routes yet, and it must not await its own end.
        if calls.refusal is None and (is_busy or self.view.routes or calls.is_self):
            barrier = calls.submit(kinds.BARRIER, "close", Request(), None)
            with self.loop.changing():
                closed = explain_death(self.label, Death("was closed", Cause.ENDED))
                calls.refusal = calls.refusal or closed
                barrier._listen(lambda _: self.end("was closed", CLOSE_GRACE))
            if calls.is_self:
                return
            self.loop.wait(barrier._is_done)
            if barrier._failure and not isinstance(barrier._failure, RaisedInActor):
                barrier._failure.read = True
        self.end("was closed", CLOSE_GRACE)
        self._await_death()

    def _await_death(self) -> None:
        self._await_master(lambda: self.state is LinkState.DEAD)

    def _await_master(self, has_answered: Callable[[], object]) -> None:
        master = self.client.master
        self.loop.wait(lambda: has_answered() or master.is_unreachable, master.liveness)
