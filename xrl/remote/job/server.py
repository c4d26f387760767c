"""Queues the calls that reach a job. A plain actor's run one at a time in the main thread."""

import os
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from xrl.remote import actor_host, session_info, settings
from xrl.remote.actor_host import ActorHost, Call, error_reply
from xrl.remote.exceptions import ResourceError
from xrl.remote.job.checkpointer import Checkpointer
from xrl.remote.job.lanes import Lanes
from xrl.remote.job.worker_channel import ReturnedRefs, WorkerChannel
from xrl.remote.job_context import JobInfo
from xrl.remote.program.state import ProgramState, apply
from xrl.remote.protocol import call_messages as kinds
from xrl.remote.protocol import snapshot
from xrl.remote.protocol.job_stats import BUILT, QUEUE_PEAK, QUEUED
from xrl.remote.protocol.master_messages import Scheduling
from xrl.remote.serialize import codec
from xrl.remote.system import blob_memory, gpus, memory, shortage
from xrl.remote.system.memory import Bytes, Descriptor
from xrl.remote.transport.channel import Channel
from xrl.remote.transport.framing import SMALL_MESSAGE

if TYPE_CHECKING:
    from xrl.remote.job.scheduler import Scheduler

_SAVES = frozenset({kinds.SAVE, kinds.HAND_OVER})
_FOR_LANES = frozenset({kinds.OPEN_LANE, kinds.LANE_RESULT})
_QUEUED = frozenset(
    {kinds.CALL, kinds.GET, kinds.APPLY, kinds.STREAM, kinds.BARRIER, *_SAVES, *_FOR_LANES}
)


class Server:
    """Owns a job's queue of calls, and its callers' channels.

    The event loop adds calls through `_on_message`, in whichever thread is polling. `job.main`
    calls `run` in the main thread, which passes each to the `ActorHost` and sends the reply. If the
    actor's calls overlap, stream or run in batches, a `Scheduler` does that instead.
    """

    def __init__(self, job: JobInfo, worker: WorkerChannel) -> None:
        self._loop, self._job, self._worker = job.loop, job, worker
        self._host = ActorHost(job.context.host, self._announce_shadows, self._blob, self._refs)
        self._queue: deque[Call] = deque()
        #: Each channel, and if it comes from another host, the id of its caller's client.
        self._channels: dict[Channel, str | None] = {}
        self._creation: Call | None = None
        self._has_had_creation = self._has_handed_over = False
        self._checkpointer = Checkpointer(job, self._queue)
        self._host.on_save = self._checkpointer.send_state
        how = job.spec.scheduling
        has_tasks = bool(how and how.max_concurrency and how.has_async_methods)
        self._lanes = Lanes(job.loop, self._host, self._queue, lambda: worker.quit, has_tasks)
        self._scheduler = self._new_scheduler(how) if how else None

    def _new_scheduler(self, how: Scheduling) -> "Scheduler":
        from xrl.remote.job.scheduler import Scheduler

        return Scheduler(self._job, how, self._host, self._queue, self._run_alone, self._mark_stale)

    def accept(self, channel: Channel) -> None:
        self._channels[channel] = None
        channel.on_message = partial(self._on_message, channel)
        channel.on_break = lambda reason: self._on_break(channel)
        if self._host.shadowed:
            self._announce_shadows(self._host.shadowed)

    def _on_break(self, channel: Channel) -> None:
        self._channels.pop(channel, None)
        if self._scheduler:
            self._scheduler.close_streams(channel)

    def _announce_shadows(self, names: set[str]) -> None:
        with self._loop.lock:
            for channel in self._channels:
                channel.send(kinds.SHADOWED, 0, " ".join(names).encode())

    def _on_message(
        self, caller: Channel, kind: int, number: int, body: Bytes, buffers: Any, blobs: Any
    ) -> None:
        call = Call(caller, kind, number, body, buffers, blobs)
        if kind in _QUEUED:
            if self._lanes.idle:
                self._lanes.queue_ready()
            self._queue.append(call)
            scheduler, length = self._scheduler, len(self._queue)
            actor_host.page[QUEUED] = length + scheduler.unstarted if scheduler else length
            if length > 1 and self._job.spec.max_memory:
                self._count_queue(call)
        elif kind == kinds.CANCEL:
            self._cancel(caller, number)
        elif kind == kinds.CONSUMED:
            if self._scheduler:
                self._scheduler.on_consumed(caller, number, int(bytes(body)))
        elif kind == kinds.CALLER:
            self._channels[caller] = bytes(body).decode()
        elif kind == kinds.OWNER:  # the owner says which saved state it holds
            self._checkpointer.on_ack(caller, number)
        elif not self._has_had_creation:  # CREATE is the only kind left
            self._creation, self._has_had_creation = call, True
        else:  # CREATE again, after the owner's channel broke. A BARRIER replies and runs nothing.
            self._queue.appendleft(Call(caller, kinds.BARRIER, number))

    def _count_queue(self, newest: Call) -> None:
        """Record the queue's peak size, which the worker leaves out of `max_memory`."""
        if newest.buffers or len(newest.body) > SMALL_MESSAGE or not len(self._queue) % 64:
            # The peak, because freeing the calls may not shrink the process.
            size = sum(len(part) for call in self._queue for part in (call.body, *call.buffers))
            size += len(self._queue) * kinds.CALL_OVERHEAD
            actor_host.page[QUEUE_PEAK] = max(actor_host.page[QUEUE_PEAK], size)

    def _cancel(self, channel: Channel, number: int) -> None:
        for index, call in enumerate(self._queue):
            if call.number == number and call.caller is channel:
                del self._queue[index]
                actor_host.page[QUEUED] -= 1
                channel.send(kinds.CANCELLED, number)
                return
        if self._scheduler:
            self._scheduler.close_streams(channel, number)
        channel.send(kinds.STARTED, number)

    def run(self, must_quit: Callable[[], bool]) -> None:
        try:
            self._loop.wait(lambda: self._creation or must_quit())
            if not (self._scheduler.construct(self._create) if self._scheduler else self._create()):
                self._loop.wait(must_quit)  # its owner ends it, so that it is not restarted
            elif self._scheduler or self._run_in_turn(must_quit):
                self._scheduler = self._scheduler or self._new_scheduler(Scheduling(None, False))
                self._scheduler.run(must_quit)
            if self._has_handed_over:
                self._only_save(must_quit)
        finally:
            self._host.drop_instance()

    def _run_in_turn(self, must_quit: Callable[[], bool]) -> bool:
        """Returns True at the first stream, since only a `Scheduler` can serve that."""
        loop, queue, lock, host = self._loop, self._queue, self._loop.lock, self._host

        def has_work() -> object:
            return queue or must_quit()

        page = actor_host.page
        while not must_quit():
            if not queue:
                loop.wait(has_work)
            with lock:
                if not queue:
                    continue
                if (kind := queue[0].kind) == kinds.STREAM:
                    return True
                call = queue.popleft()
                page[QUEUED] = len(queue)
            # The kinds for lanes have the highest numbers, from OPEN_LANE on.
            if kind in _SAVES or kind >= kinds.OPEN_LANE:
                if not self._run_alone(call):
                    break
                continue
            reply = host.handle(call)
            with lock:
                call.caller.send(reply.kind, call.number, reply.body, reply.buffers, reply.blobs)
                self._checkpointer.stale = True
            del call, reply  # an idle actor keeps no large value alive
        return False

    def _run_alone(self, call: Call) -> bool:
        """Save the state, or serve a lane. False once no other call may run."""
        if call.kind in _SAVES:
            self._save(call)
            self._has_handed_over |= call.kind == kinds.HAND_OVER
        else:
            reply = self._lanes.handle(call)
            self._mark_stale()
            with self._loop.lock:
                call.caller.send(reply.kind, call.number, reply.body, reply.buffers, reply.blobs)
        return not self._has_handed_over

    def _mark_stale(self) -> None:
        self._checkpointer.stale = True

    def _save(self, call: Call) -> None:
        reply = self._host.handle(Call(None, kinds.SAVE))
        with self._loop.lock:
            self._checkpointer.on_saved(call, reply)

    def _only_save(self, must_quit: Callable[[], bool]) -> None:
        """After a hand-over, drop all but saves: other calls would be missing from the state."""
        while self._loop.wait(lambda: self._queue or must_quit()) and not must_quit():
            with self._loop.lock:
                saves = [call for call in self._queue if call.kind in _SAVES]
                self._queue.clear()
            for call in saves:
                self._save(call)

    def _blob(self, blob: Descriptor | bytes) -> Descriptor:
        """From another host only a blob's key arrives, and our worker has the blob."""
        return self._worker.fetch(blob) if isinstance(blob, bytes) else blob

    def _refs(self, call: Call) -> ReturnedRefs:
        is_remote = call.caller is not None and not call.caller.local
        # Nobody reads the reply to a channel that has broken, and no client has an empty id.
        return ReturnedRefs(
            self._worker, self._channels.get(call.caller) or "" if is_remote else None
        )

    def _create(self) -> bool:
        call, self._creation = self._creation, None
        if call is None:
            return False
        call.kind, job = kinds.CREATE, self._job
        needs_owner = job.spec.detached and job.spec.max_restarts
        try:
            if needs_owner:  # copied now, because the instance may change the arrays that it gets
                job.creation = blob_memory.seal(
                    [call.body, *call.buffers], os.urandom(memory.KEY_SIZE)
                )
                job.creation_blobs = [*map(self._blob, call.blobs)]
            self._checkpointer.program, call.body = codec.loads(call.body)
            self._apply_program(codec.loads(self._checkpointer.program), call)
        except Exception as error:
            reply = error_reply(error)
        else:
            reply = self._host.handle(call)
        if reply.kind == kinds.RESULT and self._job.spec.checkpoint_every:
            # Saved at once, so that a state which cannot be pickled fails the constructor.
            reply = self._host.handle(Call(None, kinds.SAVE))
        if reply.kind == kinds.RESULT and needs_owner:
            from xrl.remote.job.cluster_owner import OwnerStarter

            OwnerStarter(job)
        actor_host.page[BUILT] = reply.kind == kinds.RESULT
        with self._loop.lock:
            self._checkpointer.start()
            call.caller.send(reply.kind, call.number, reply.body, reply.buffers)
        return reply.kind == kinds.RESULT

    def _apply_program(self, program: ProgramState, call: Call) -> None:
        """Apply the creator's state. A snapshot, if there is one, is the last blob."""
        job = self._job
        if program.shipped:
            job.snapshot = blob = self._blob(call.blobs[-1])
            blob.key = snapshot.key_of(parts := blob_memory.parts_of(blob))
            try:
                job.root = snapshot.unpack(parts, job.setup.folder, program.cwd)
            except OSError as error:
                if lack := shortage.explain(error, job.setup.temporary_folder):
                    raise ResourceError(
                        f"The project's files do not fit on {job.context.host}, which {lack}."
                    ) from None
                raise
        job.program = program
        session_info.publish(job.session_info())
        kept = {settings.PARENT_VARIABLE, settings.WORKER_VARIABLE, *gpus.VARIABLES}
        kept.update(settings.thread_variables(1), job.spec.program_env_vars, job.spec.env_vars)
        apply(program, job.root, kept)
