"""Queues the calls that reach a job, and runs them one at a time in the main thread."""

from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from xrl.remote import actor_host, settings
from xrl.remote.actor_host import ActorHost, JobInfo, failed, session_info_of
from xrl.remote.exceptions import ResourceError
from xrl.remote.job.checkpointer import NO_ARGUMENTS, Checkpointer
from xrl.remote.job.lanes import Lanes
from xrl.remote.program.adopt import adopt
from xrl.remote.program.state import ProgramState
from xrl.remote.protocol import snapshot
from xrl.remote.protocol.job_stats import QUEUE_PEAK
from xrl.remote.serialize import codec
from xrl.remote.session_info import publish
from xrl.remote.settings import LIVENESS
from xrl.remote.system import gpus, memory, shortage
from xrl.remote.system.memory import Bytes, Descriptor
from xrl.remote.transport import channel as kinds
from xrl.remote.transport.channel import (
    CALL_OVERHEAD,
    CANCEL,
    CREATE,
    OPEN_LANE,
    SMALL_MESSAGE,
    Channel,
)
from xrl.remote.transport.event_loop import EventLoop
from xrl.remote.worker.reaper import MARK

Call = tuple[Channel, int, int, Bytes, Sequence[Bytes], Sequence[Any]]
_SAVES = frozenset({kinds.SAVE, kinds.HAND_OVER})
_QUEUED = frozenset({kinds.CALL, kinds.GET, kinds.BARRIER, *_SAVES, OPEN_LANE, kinds.LANE_RESULT})


class Server:
    def __init__(self, loop: EventLoop, job: JobInfo, fetch: Callable[[bytes], Descriptor]) -> None:
        self._loop, self._job, self._fetch = loop, job, fetch
        self._host = ActorHost(job.context.host, self._announce_shadows)
        self._queue: deque[Call] = deque()
        self._creation: Call | None = None
        self._channels: set[Channel] = set()
        self._claimed = False
        spec, network = job.setup.assignment.spec, job.setup.network
        self._has_max_memory = spec.max_memory is not None
        self._checkpointer = Checkpointer(
            loop, spec, network.liveness if network else LIVENESS, self._queue
        )
        self._host.on_save = self._checkpointer.send_state

    def accept(self, channel: Channel) -> None:
        self._channels.add(channel)
        channel.on_message = partial(self._on_message, channel)
        channel.on_break = lambda reason: self._channels.discard(channel)
        if self._host.shadowed:
            self._announce_shadows()

    def _announce_shadows(self) -> None:
        with self._loop.lock:
            for channel in self._channels:
                channel.send(kinds.SHADOWED, 0, " ".join(self._host.shadowed).encode())

    def _on_message(self, *call: Any) -> None:
        kind = call[1]
        if kind in _QUEUED:
            self._queue.append(call)
            if self._has_max_memory and len(self._queue) > 1:
                self._count_queue(call)
        elif kind == CANCEL:
            self._cancel(call[0], call[2])
        elif kind == kinds.OWNER:
            self._checkpointer.on_receipt(call[0], call[2])
        elif not self._claimed:
            self._creation, self._claimed = call, True
        else:  # the owner's channel broke, and it cannot know that the first CREATE arrived
            self._queue.appendleft((call[0], kinds.BARRIER, call[2], NO_ARGUMENTS, (), ()))

    def _count_queue(self, newest: Call) -> None:
        """Waiting calls are not the actor's memory, and freeing them may not shrink the process."""
        if newest[4] or len(newest[3]) > SMALL_MESSAGE or not len(self._queue) % 64:
            size = sum(len(part) for call in self._queue for part in (call[3], *call[4]))
            size += len(self._queue) * CALL_OVERHEAD
            actor_host.page[QUEUE_PEAK] = max(actor_host.page[QUEUE_PEAK], size)

    def _cancel(self, channel: Channel, number: int) -> None:
        for index, call in enumerate(self._queue):
            if call[2] == number and call[0] is channel:
                del self._queue[index]
                channel.send(kinds.CANCELLED, number)
                return
        channel.send(kinds.STARTED, number)

    def run(self, must_quit: Callable[[], bool]) -> None:
        loop, queue, lock, host = self._loop, self._queue, self._loop.lock, self._host
        checkpointer, lanes = self._checkpointer, Lanes(loop, host, queue, must_quit)
        try:
            loop.wait(lambda: self._creation or must_quit())
            if not self._create():
                loop.wait(must_quit)  # its owner ends it, so that it is not restarted

            def has_work() -> object:
                return queue or must_quit()

            while not must_quit():
                if not queue:
                    loop.wait(has_work)
                with lock:
                    if not queue:
                        continue
                    channel, kind, number, body, buffers, blobs = queue.popleft()
                if kind in _SAVES:
                    self._save(channel, number)
                    if kind == kinds.HAND_OVER:
                        self._only_save(must_quit)
                    continue
                if kind >= OPEN_LANE:
                    answer, body, buffers = lanes.handle(channel, kind, body, blobs)
                elif blobs:
                    answer, body, buffers = host.handle(kind, body, buffers, self._opener(blobs))
                else:
                    answer, body, buffers = host.handle(kind, body, buffers)
                checkpointer.stale = True
                with lock:
                    channel.send(answer, number, body, buffers)
                body = buffers = blobs = ()  # an idle actor keeps no large value alive
        finally:
            host.instance = None

    def _save(self, channel: Channel | None, number: int) -> None:
        reply = self._host.handle(kinds.SAVE, NO_ARGUMENTS, ())
        with self._loop.lock:
            self._checkpointer.stale = False
            self._checkpointer.on_saved(channel, number, reply)

    def _only_save(self, must_quit: Callable[[], bool]) -> None:
        """After a hand-over, a call that ran would be missing from the state."""
        while self._loop.wait(lambda: self._queue or must_quit()) and not must_quit():
            with self._loop.lock:
                saves = [call for call in self._queue if call[1] in _SAVES]
                self._queue.clear()
            for call in saves:
                self._save(call[0], call[2])

    def _blob(self, blob: Descriptor | bytes) -> Descriptor:
        return self._fetch(blob) if isinstance(blob, bytes) else blob

    def _opener(self, blobs: Sequence[Any]) -> Callable[[int], Descriptor]:
        return lambda index: self._blob(blobs[index])

    def _create(self) -> bool:
        if self._creation is None:
            return False
        (channel, _, number, body, buffers, blobs), self._creation = self._creation, None
        try:
            self._checkpointer.program, body = codec.loads(body)
            self._adopt(codec.loads(self._checkpointer.program), blobs)
        except Exception as error:
            reply = failed(error)
        else:
            reply = self._host.handle(CREATE, body, buffers, self._opener(blobs))
        if reply[0] == kinds.RESULT and self._checkpointer.interval:
            # Saved at once, so that a state which cannot be pickled fails the constructor.
            reply = self._host.handle(kinds.SAVE, NO_ARGUMENTS, ())
        with self._loop.lock:
            self._checkpointer.start()
            channel.send(reply[0], number, *reply[1:])
        return reply[0] == kinds.RESULT

    def _adopt(self, program: ProgramState, blobs: Sequence[Any]) -> None:
        """Take on the creator's state. A snapshot, if there is one, is the last blob."""
        job, spec = self._job, self._job.setup.assignment.spec
        if program.shipped:
            job.snapshot = blob = self._blob(blobs[-1])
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
        publish(session_info_of(job))
        ours = (
            *settings.thread_variables(1),
            *gpus.VARIABLES,
            settings.PARENT_VARIABLE,
            MARK,
        )
        adopt(program, job.root, {*ours, *spec.program_env_vars, *spec.env_vars})
