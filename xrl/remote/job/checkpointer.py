"""Sends an actor's state to its owner, on request and on a timer.

States are numbered, and the owner answers each with the number that it now holds. A request to
save is answered only then. A state that was lost with a connection is taken again, afresh, when
the owner comes back, so no copy is kept here.
"""

import pickle
import sys
from collections import deque
from time import monotonic
from typing import NamedTuple

from xrl.remote.actor_host import Call
from xrl.remote.exceptions import ClusterConnectionError
from xrl.remote.job_context import JobInfo
from xrl.remote.protocol import call_messages as kinds
from xrl.remote.protocol.call_messages import Reply
from xrl.remote.serialize import codec, error_report
from xrl.remote.settings import LIVENESS
from xrl.remote.transport.channel import Channel

_NOT_STORED = (
    "The checkpoint was not stored, because the actor's owner cannot reach it. The earlier "
    "checkpoint stays. Check the network between their hosts, and call xrl.checkpoint again."
)


class _PendingSave(NamedTuple):
    """A caller's request to save, until the owner holds the state with this number."""

    call: Call
    reply: Reply
    state: int
    made_at: float


class Checkpointer:
    """Owns a job's side of checkpoints. `Server` tells it of saves and of the owner's acks."""

    def __init__(self, job: JobInfo, queue: deque[Call]) -> None:
        #: Whether a call has run since the last save.
        self.stale = False
        #: The pickled `ProgramState` of the first CREATE request, which every later one repeats.
        self.program = b""
        self._job, self._loop, self._spec, self._queue = job, job.loop, job.spec, queue
        self._liveness = job.setup.network.liveness if job.setup.network else LIVENESS
        self._owner: Channel | None = None
        self._taken = self._stored = 0
        self._pending: list[_PendingSave] = []
        self._is_queued = self._is_watching = self._has_warned = False

    def start(self) -> None:
        if self._spec.checkpoint_every:
            self._loop.every(self._spec.checkpoint_every, self._on_timer)

    def send_state(self, state: codec.Pickled) -> None:
        with self._loop.lock:
            self._taken += 1
            if self._owner is not None:
                body = pickle.dumps((self.program, state[0]))
                self._owner.send(kinds.STATE, self._taken, body, state[1])

    def on_ack(self, channel: Channel, stored: int) -> None:
        has_reconnected = channel is not self._owner
        if has_reconnected and self._owner is not None:
            # A late ack on the old channel would otherwise make that the owner's again.
            self._owner.fail("the owner has opened another channel")
        self._owner, self._stored = channel, stored
        if stored:
            self._job.creation = None
        while self._pending and self._pending[0].state <= stored:
            self._answer(request := self._pending.pop(0), request.reply)
        if has_reconnected and stored < self._taken:
            self._queue_save()

    def on_saved(self, call: Call, reply: Reply) -> None:
        """A save has run: for a caller or, if `call` has none, for the timer or a new channel."""
        self.stale, request = False, _PendingSave(call, reply, self._taken, monotonic())
        if call.caller is None:
            self._is_queued = False
            if reply.kind == kinds.ERROR:
                self._fail_pending(reply, made_before=monotonic())
                self._warn_once(f"checkpoint_every: {error_report.read(reply.body).summary}")
            else:
                self._has_warned = False
        elif reply.kind == kinds.ERROR or self._stored >= self._taken:
            self._answer(request, reply)
        elif not self._spec.max_restarts:
            self._warn_once("xrl.checkpoint has no effect on an actor without max_restarts.")
            self._answer(request, reply)
        else:
            self._pending.append(request)
            if not self._is_watching:
                self._watch_owner()

    def _answer(self, request: _PendingSave, reply: Reply) -> None:
        request.call.caller.send(reply.kind, request.call.number, reply.body, reply.buffers)

    def _warn_once(self, text: str) -> None:
        if not self._has_warned:
            print(text, file=sys.stderr)
        self._has_warned = True

    def _watch_owner(self) -> None:
        """Fail the pending saves if the owner is unreachable, but not if it is busy or paused."""
        if self._owner is not None and self._is_watching:
            self._owner.probe()
        if self._owner is None or self._owner.closed or not self._owner.opened:
            error = Reply(kinds.ERROR, error_report.pack(ClusterConnectionError(_NOT_STORED)))
            self._fail_pending(error, made_before=monotonic() - 0.85 * self._liveness)
        self._is_watching = bool(self._pending)
        if self._is_watching:
            self._loop.later(self._liveness / 20, self._watch_owner)

    def _fail_pending(self, error: Reply, made_before: float) -> None:
        while self._pending and self._pending[0].made_at <= made_before:
            self._answer(self._pending.pop(0), error)

    def _on_timer(self) -> None:
        # States would pile up for a paused owner, so each waits for the ack of the last.
        if self.stale and self._stored >= self._taken:
            self._queue_save()

    def _queue_save(self) -> None:
        if not self._is_queued:
            self._is_queued = True
            self._queue.appendleft(Call(None, kinds.SAVE))
