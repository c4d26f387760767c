"""One job, as its worker sees it: a process, a control channel, output, and a cause of death."""

import itertools
import os
import signal
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any

from xrl.remote.protocol import job_stats, worker_messages
from xrl.remote.protocol.job_stats import DEADLINE, TIMEOUT
from xrl.remote.protocol.master_messages import Cause, Death, JobUp, label
from xrl.remote.protocol.profile_messages import Samples
from xrl.remote.settings import format_size, printable
from xrl.remote.system import processes, shortage
from xrl.remote.system.memory import Bytes, Descriptor
from xrl.remote.transport.event_loop import EventLoop
from xrl.remote.transport.unix_channel import UnixChannel, socket_pair
from xrl.remote.worker.blob_copies import SPARE_DESCRIPTORS
from xrl.remote.worker.client_endpoint import ClientEndpoint, Reply
from xrl.remote.worker.job_usage import JobUsage, memory_over
from xrl.remote.worker.logs import Log
from xrl.remote.worker.output import STDERR, STDOUT, Capture
from xrl.remote.worker.spawner import Spawner, can_fork

#: Both ends of a socket and of two pipes, and the page of statistics.
_DESCRIPTORS_TO_START = 7
_NOT_RUNNING = worker_messages.QueryFailed("It is not running.")


class Job:
    """Owns one job's process, control channel and output. `Worker` starts, checks and reaps it."""

    def __init__(
        self,
        loop: EventLoop,
        setup: worker_messages.Setup,
        log: Log,
        endpoint: ClientEndpoint,
        spawner: Spawner,
        on_up: Callable[[JobUp], None],
        on_failed_start: "Callable[[Job], None]",
    ) -> None:
        self.setup, self.assignment, self.log = setup, setup.assignment, log
        self.pid: int | None = None
        self.up: JobUp | None = None
        self.ownerless_since: float | None = None
        self.gone = self.was_stopped = False
        log.on_shortage = self.notify
        self._loop, self._endpoint, self._spawner = loop, endpoint, spawner
        self._on_up, self._on_failed_start = on_up, on_failed_start
        self._capture = Capture(loop, log, self._forward)
        self._channel: UnixChannel | None = None
        self._death: Death | None = None
        self._must_die = False
        self._command_status: int | None = None
        spec = self.assignment.spec
        self._label = spec.name or label(spec.class_name, None, self.assignment.number)
        self.usage = JobUsage(spec.id)
        #: By number, who waits for the answer to each question that we passed on to the job.
        self._askers: dict[int, Reply] = {}
        self._numbers = itertools.count(1)
        self._freeze = processes.FreezeTimer()

    @property
    def needs_owner(self) -> bool:
        return not (self.assignment.spec.detached and self.usage.page[job_stats.BUILT])

    def start(self, may_fork: bool = True) -> None:
        job = self.assignment
        try:
            shortage.require(SPARE_DESCRIPTORS + _DESCRIPTORS_TO_START)
            ours, theirs = socket_pair()
            self._channel = channel = UnixChannel(self._loop, ours)
            channel.on_message, channel.on_break = self._on_message, self._on_break
            page = job_stats.create()
            self.usage.page = job_stats.open_page(page)
            worker_messages.send(channel, self.setup, blobs=[page])
            files = [self._capture.pipe(STDOUT), self._capture.pipe(STDERR), theirs]
            if may_fork and can_fork(job):
                spec = job.spec
                self._spawner.fork(spec.session, spec.preload, files, spec.program_env_vars)
            else:
                self.pid = self._spawner.spawn(job, files)
        except (OSError, ValueError, MemoryError) as error:
            self._death = Death(f"could not be started ({error})")
            if lack := shortage.explain(error):
                text = f"could not be started, because its worker {lack}"
                self._death = Death(text, Cause.SHORTAGE)
            self._on_failed_start(self)

    def learn_pid(self) -> None:
        """Read the `Forked` message that gives a forked job's pid, if it has arrived."""
        if self.pid is None and self._channel is not None:
            self._channel.drain()

    def _on_break(self, reason: str) -> None:
        if self.pid is None:  # its fork server died first, perhaps in an import
            self._capture.finish()
            self._loop.soon(lambda: self.start(may_fork=False))

    def _on_message(self, kind: int, number: int, body: Bytes, _: Any, blobs: Any) -> None:
        message, job = worker_messages.read(body), self.assignment
        if isinstance(message, worker_messages.Forked):
            self.pid = message.pid
        elif isinstance(message, worker_messages.Listening) and self.pid is not None:
            self.up = JobUp(job.spec.id, job.incarnation, self.pid, message.routes)
            self._on_up(self.up)
        elif isinstance(message, worker_messages.Quitting):
            self._death = self._death or message.death
        elif isinstance(message, worker_messages.CommandEnded):
            self._command_status = message.status
        elif isinstance(message, worker_messages.Fetch) and message.source:
            self._endpoint.kept.fetch(message.key, message.source, partial(self._answer, number))
        elif isinstance(message, worker_messages.Fetch):
            blob = self._endpoint.blob(message.key)
            self._answer(number, blob or "its owner has left this host")
        elif isinstance(message, worker_messages.Keep):
            answer = partial(self._answer, number)
            self._endpoint.kept.keep(message.key, message.client, blobs[0], answer)
        elif isinstance(message, (Samples, worker_messages.QueryFailed)) and number in self._askers:
            self._askers.pop(number)(message)
        if self._must_die:
            self.kill()

    def _answer(self, number: int, outcome: Descriptor | str) -> None:
        trouble, blobs = (outcome, []) if isinstance(outcome, str) else ("", [outcome])
        if self._channel is not None and not self._channel.closed:
            worker_messages.send(self._channel, worker_messages.Fetched(trouble), (), blobs, number)

    def ask(self, question: worker_messages.WorkerMessage, reply: Reply) -> None:
        """Pass on a question that only the job itself can answer."""
        if self.up is None or self._channel is None or self._channel.closed:
            reply(_NOT_RUNNING)
        else:
            self._askers[number := next(self._numbers)] = reply
            worker_messages.send(self._channel, question, number=number)

    def _forward(self, stream: int, data: bytes) -> None:
        spec = self.assignment.spec
        # `xrl submit --follow` reads the log.
        if not spec.command and (self.needs_owner or self._endpoint.serves(spec.owner)):
            self._endpoint.forward(spec.owner, worker_messages.Output(self._label, stream, data))

    def notify(self, notice: str) -> None:
        """Tell the owner, or if that was an actor and has gone, the user's own program."""
        spec, endpoint = self.assignment.spec, self._endpoint
        orphaned = not endpoint.serves(spec.owner) and endpoint.serves(spec.session)
        output = worker_messages.Output(self._label, STDERR, os.fsencode(notice))
        endpoint.forward(spec.session if orphaned else spec.owner, output, always=True)

    def stop(self, grace: float) -> None:
        self.was_stopped = True
        if grace and self.up and self._channel is not None:
            worker_messages.send(self._channel, worker_messages.Quit())
            self._loop.later(grace, self.kill)
        else:
            self.kill()

    def kill(self, death: Death | None = None) -> None:
        self._death, self._must_die = self._death or death, True
        if self.pid is not None and not self.gone:
            processes.kill_all([self.pid])

    def enforce_deadline(self) -> None:
        page = self.usage.page
        if self.pid and not (self._death or self.gone) and 0 < page[DEADLINE] < monotonic():
            text = f"made no progress for {page[TIMEOUT]:g} s, and was killed"
            self._death = Death(text, Cause.NO_PROGRESS, progress=job_stats.progress_on(page))
            os.kill(self.pid, processes.STUCK_SIGNAL)
            self._loop.later(0.1, self.kill)

    def check(self, frozen_limit: float) -> None:
        """Measure the job, and end it if it is over its memory or frozen."""
        if self.pid is None or self.gone:
            return
        command = processes.descendants(self.pid) if self.assignment.spec.command else ()
        self.usage.measure([self.pid, *command])
        limit = self.assignment.spec.max_memory
        queued = job_stats.queue_peak(self.usage.page)
        if limit is not None and (used := memory_over(self.pid, limit * 2**20 + queued)):
            text = f"was killed for using {format_size(used)}, over its max_memory of {limit:g} MB"
            self.kill(Death(text, Cause.OVER_MAX_MEMORY))
        if self._freeze.lasted(self.pid, frozen_limit):
            self.kill(Death(f"was frozen by SIGSTOP for {frozen_limit:.0f} s, and was killed"))

    def ended(self, status: int = 0, out_of_memory: bool = False) -> Death:
        """The process has been reaped, or never ran. Release what it held, and say how it died."""
        self.gone = True
        if self._channel is not None:
            self._channel.on_break = lambda reason: None
            self._channel.drain()
            self._channel.close()
        while self._askers:
            self._askers.popitem()[1](_NOT_RUNNING)
        self._capture.finish()
        for path in (self.setup.socket, job_stats.stack_file(self.setup.socket)):
            with suppress(FileNotFoundError):
                os.unlink(path)
        if self._command_status is not None:
            self._death = _describe_command(self._command_status, out_of_memory)
        elif self.was_stopped and self.assignment.spec.command:
            self._death = Death("was ended", Cause.ENDED)
        death = self._death or _describe(status, out_of_memory)
        # No actor's code has run yet, so the output is Python's or ZeroMQ's.
        if self.up is None and (lack := shortage.explain_output(self._capture.tail())):
            death = Death(f"could not be started, because it {lack}", Cause.SHORTAGE)
        death.host, death.memory = self.setup.hostname, self.usage.sample.memory
        death.output, death.running = self._capture.tail(), job_stats.active(self.usage.page)
        death.printed = self._capture.printed()
        death.was_built = bool(self.usage.page[job_stats.BUILT])
        death.log = printable(str(self.log.path)) if self.log.written else ""
        if death.progress is None:
            death.progress = job_stats.progress_on(self.usage.page)
        return death


def _describe_command(status: int, out_of_memory: bool) -> Death:
    death = _describe(status, out_of_memory) if status else Death("finished", Cause.ENDED)
    code = os.waitstatus_to_exitcode(status)
    death.exit_code = code if code >= 0 else 128 - code
    return death


def _describe(status: int, out_of_memory: bool) -> Death:
    if not os.WIFSIGNALED(status):
        return Death(f"exited with code {os.WEXITSTATUS(status)}")
    number = os.WTERMSIG(status)
    name = next((known.name for known in signal.Signals if known == number), f"signal {number}")
    if number == signal.SIGKILL and out_of_memory:
        text = "was killed by SIGKILL, when the kernel ran out of memory"
        return Death(text, Cause.HOST_OUT_OF_MEMORY)
    return Death(f"was killed by {name}")
