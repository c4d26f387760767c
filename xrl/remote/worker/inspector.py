"""Answers the questions of the dashboard and the commands: logs, method times, stacks, ports."""

import os
from collections import OrderedDict
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from xrl.remote.protocol import job_stats
from xrl.remote.protocol import worker_messages as m
from xrl.remote.protocol.master_messages import MAX_INCARNATIONS
from xrl.remote.protocol.profile_messages import AskSamples
from xrl.remote.system import processes
from xrl.remote.transport.channel import ListenSettings
from xrl.remote.transport.event_loop import EventLoop
from xrl.remote.worker.client_endpoint import Reply
from xrl.remote.worker.job import Job
from xrl.remote.worker.logs import Log
from xrl.remote.worker.output import OUR_FRAME

#: How many ended actors are remembered: this many that failed, and as many that did not.
_MAX_ENDED = 2000
_CHUNK = 1 << 20


class _JobRecord(NamedTuple):
    log: Log
    incarnation: int
    profile: m.Profile


class Inspector:
    """Owns a record of each actor's jobs here. `ClientEndpoint` passes it the questions.

    A question names an actor and never a file, so only logs can be read this way.
    """

    def __init__(self, loop: EventLoop) -> None:
        self.network: ListenSettings | None = None
        self._loop = loop
        self._living: dict[str, Job] = {}
        # By actor. Apart, so that a night of short jobs cannot push out a crash or a submitted run.
        self._ended: OrderedDict[str, list[_JobRecord]] = OrderedDict()
        self._failed: OrderedDict[str, list[_JobRecord]] = OrderedDict()
        self._ended_runs: OrderedDict[str, list[_JobRecord]] = OrderedDict()

    def started(self, job: Job) -> None:
        self._living[job.assignment.spec.id] = job

    def ended(self, job: Job) -> None:
        actor = job.assignment.spec.id
        if self._living.get(actor) is job:
            del self._living[actor]
        is_orderly = job.was_stopped and job.usage.page[job_stats.BUILT]
        kept = self._ended if is_orderly and actor not in self._failed else self._failed
        kept = self._ended_runs if job.assignment.spec.command else kept
        records = self._failed.pop(actor, None) or self._ended.pop(actor, [])
        kept[actor] = sorted([*records, _describe(job)], key=lambda record: record.incarnation)
        del kept[actor][1:-MAX_INCARNATIONS]  # one more than the master lists: an orderly end
        if len(kept) > _MAX_ENDED:
            kept.popitem(last=False)

    def _find(self, actor: str, incarnation: int | None) -> _JobRecord | None:
        stores = self._ended, self._failed, self._ended_runs
        records = [record for store in stores for record in store.get(actor, ())]
        if job := self._living.get(actor):
            records.append(_describe(job))
        return next((r for r in reversed(records) if incarnation in (None, r.incarnation)), None)

    def answer(self, question: m.WorkerMessage, reply: Reply) -> None:
        if isinstance(question, m.OpenPort):
            reply(self._open_port())
        elif isinstance(question, AskSamples) and question.actor in self._living:
            self._living[question.actor].ask(question, reply)
        elif isinstance(question, AskSamples):
            reply(m.QueryFailed("It is not running."))
        elif isinstance(question, m.AskStack):
            self._dump_stack(self._living.get(question.actor), reply)
        elif isinstance(question, (m.AskLog, m.AskProfile)):
            known = self._find(question.actor, getattr(question, "incarnation", None))
            if known is None:
                reply(m.QueryFailed("Its worker has no record of it."))
            elif isinstance(question, m.AskProfile):
                reply(known.profile)
            else:
                log = known.log
                start, data = log.read(question.offset, _CHUNK)
                lost = log.read(0, 0)[0], log.unwritten
                reply(m.LogChunk(known.incarnation, start, data, log.written, *lost))

    def _dump_stack(self, job: Job | None, reply: Reply) -> None:
        if job is None or job.up is None or job.gone:
            reply(m.QueryFailed("It is not running."))
            return
        path = Path(job_stats.stack_file(job.setup.socket))

        def collect(tries: int, before: bytes) -> None:
            text = b""
            with suppress(OSError):
                text = path.read_bytes()[:_CHUNK]
            if text and text == before:  # it has stopped writing
                reply(m.Stack(_users_frames(text.decode(errors="replace"))))
            elif tries:
                self._loop.later(0.05, lambda: collect(tries - 1, text))
            else:
                reason = "It did not answer: it is stopped, or stuck inside the kernel."
                reply(m.QueryFailed(reason))

        with suppress(OSError):
            os.truncate(path, 0)
            os.kill(job.up.pid, processes.STACK_SIGNAL)
        collect(40, b"")

    def _open_port(self) -> m.WorkerMessage:
        """Listen for a while as a new job would, so that `xrl doctor` can try the port."""
        from xrl.remote.transport.zmq_channel import Listener

        if self.network is None:
            return m.QueryFailed("It opens no network port.")
        try:
            listener = Listener(self._loop, self.network, lambda channel: channel.close())
        except OSError as error:
            return m.QueryFailed(str(error))
        self._loop.later(self.network.liveness, listener.close)
        return m.PortOpen(f"tcp:{self.network.advertise}:{listener.port}")


def _describe(job: Job) -> _JobRecord:
    job.usage.read_page()
    page = job.usage.page
    profile = m.Profile(job.usage.sample, job_stats.methods(page), job_stats.active(page))
    return _JobRecord(job.log, job.assignment.incarnation, profile)


def _users_frames(dump: str) -> str:
    """Each thread's calls down to where xrl made them. xrl's own threads are left out."""
    threads: list[str] = []
    for title, *frames in (part.splitlines() for part in dump.split("\n\n") if part.strip()):
        ours = [index for index, frame in enumerate(frames) if frame.startswith(OUR_FRAME)]
        # An actor that waits for another one has xrl's frames on top of its own, too.
        hosted = [index for index in ours if f"{os.sep}actor_host.py" in frames[index]]
        if not hosted:  # a coroutine, whose frames lie right on top of xrl's
            hosted = [index for index in ours if frames[index].endswith(" _run_async")]
        if hosted or not any(
            frames[index].endswith((" _run_in_background", " _run")) for index in ours
        ):
            invoked = [index for index in hosted if frames[index].endswith(" invoke")]
            kept = frames[: (invoked or hosted)[-1]] if hosted else frames
            threads.insert(0 if hosted else len(threads), "\n".join([title, *kept]))
    return "\n\n".join(threads)
