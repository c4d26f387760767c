"""Queues the calls that reach a job, and runs them one at a time in the main thread."""

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

from xrl.remote import actor_host, session_info, settings
from xrl.remote.actor_host import ActorHost, Call, error_reply
from xrl.remote.exceptions import ResourceError
from xrl.remote.job.checkpointer import Checkpointer
from xrl.remote.job.lanes import Lanes
from xrl.remote.job_context import JobInfo
from xrl.remote.program.state import ProgramState, apply
from xrl.remote.protocol import call_messages as kinds
from xrl.remote.protocol import snapshot
from xrl.remote.protocol.job_stats import QUEUE_PEAK
from xrl.remote.serialize import codec
from xrl.remote.system import gpus, memory, shortage
from xrl.remote.system.memory import Descriptor
from xrl.remote.transport.channel import SMALL_MESSAGE, Channel

_SAVES = frozenset({kinds.SAVE, kinds.HAND_OVER})
_FOR_LANES = frozenset({kinds.OPEN_LANE, kinds.LANE_RESULT})
_QUEUED = frozenset({kinds.CALL, kinds.GET, kinds.BARRIER, *_SAVES, *_FOR_LANES})


class Server:
    """Owns a job's queue of calls, and its callers' channels.

    The event loop adds calls through `_on_message`, in whichever thread is polling. `job.main`
    calls `run` in the main thread, which passes each to the `ActorHost` and sends the reply.
    """

    def __init__(self, job: JobInfo, fetch: Callable[[bytes], Descriptor]) -> None:
        self._loop, self._job, self._fetch = job.loop, job, fetch
        self._host = ActorHost(job.context.host, self._announce_shadows, self._blob)
        self._queue: deque[Call] = deque()
        self._channels: set[Channel] = set()
        self._creation: Call | None = None
        self._has_had_creation = False
        self._checkpointer = Checkpointer(job, self._queue)
        self._host.on_save = self._checkpointer.send_state

    def accept(self, channel: Channel) -> None:
        self._channels.add(channel)
        channel.on_message = partial(self._on_message, channel)
        channel.on_break = lambda reason: self._channels.discard(channel)
        if self._host.shadowed:
            self._announce_shadows(self._host.shadowed)

    def _announce_shadows(self, names: set[str]) -> None:
        with self._loop.lock:
            for channel in self._channels:
                channel.send(kinds.SHADOWED, 0, " ".join(names).encode())

    def _on_message(self, *fields: Any) -> None:
        call = Call(*fields)
        if call.kind in _QUEUED:
            self._queue.append(call)
            if self._job.spec.max_memory and len(self._queue) > 1:
                self._count_queue(call)
        elif call.kind == kinds.CANCEL:
            self._cancel(call.caller, call.number)
        elif call.kind == kinds.OWNER:  # the owner says which saved state it holds
            self._checkpointer.on_ack(call.caller, call.number)
        elif not self._has_had_creation:  # CREATE is the only kind left
            self._creation, self._has_had_creation = call, True
        else:  # CREATE again, after the owner's channel broke. A BARRIER replies and runs nothing.
            self._queue.appendleft(Call(call.caller, kinds.BARRIER, call.number))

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
                channel.send(kinds.CANCELLED, number)
                return
        channel.send(kinds.STARTED, number)

    def run(self, must_quit: Callable[[], bool]) -> None:
        loop, queue, lock, host = self._loop, self._queue, self._loop.lock, self._host
        lanes = Lanes(loop, host, queue, must_quit)

        def has_work() -> object:
            return queue or must_quit()

        try:
            loop.wait(lambda: self._creation or must_quit())
            if not self._create():
                loop.wait(must_quit)  # its owner ends it, so that it is not restarted
            while not must_quit():
                if not queue:
                    loop.wait(has_work)
                with lock:
                    if not queue:
                        continue
                    call = queue.popleft()
                if call.kind in _SAVES:
                    self._save(call)
                    if call.kind == kinds.HAND_OVER:
                        self._only_save(must_quit)
                    continue
                # The kinds for lanes have the highest numbers, from OPEN_LANE on.
                reply = lanes.handle(call) if call.kind >= kinds.OPEN_LANE else host.handle(call)
                self._checkpointer.stale = True
                with lock:
                    call.caller.send(reply.kind, call.number, reply.body, reply.buffers)
                del call, reply  # an idle actor keeps no large value alive
        finally:
            host.instance = None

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
        return self._fetch(blob) if isinstance(blob, bytes) else blob

    def _create(self) -> bool:
        call, self._creation = self._creation, None
        if call is None:
            return False
        call.kind = kinds.CREATE
        try:
            self._checkpointer.program, call.body = codec.loads(call.body)
            self._apply_program(codec.loads(self._checkpointer.program), call)
        except Exception as error:
            reply = error_reply(error)
        else:
            reply = self._host.handle(call)
        if reply.kind == kinds.RESULT and self._job.spec.checkpoint_every:
            # Saved at once, so that a state which cannot be pickled fails the constructor.
            reply = self._host.handle(Call(None, kinds.SAVE))
        with self._loop.lock:
            self._checkpointer.start()
            call.caller.send(reply.kind, call.number, reply.body, reply.buffers)
        return reply.kind == kinds.RESULT

    def _apply_program(self, program: ProgramState, call: Call) -> None:
        """Apply the creator's state. A snapshot, if there is one, is the last blob."""
        job = self._job
        if program.shipped:
            job.snapshot = blob = self._blob(call.blobs[-1])
            blob.key = snapshot.key_of(parts := memory.open_blob(blob))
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
