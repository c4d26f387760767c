"""The worker: does what the master says, and reports what becomes of its jobs."""

import os
import socket
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from time import monotonic
from typing import Any

import msgspec
import psutil
from msgspec.structs import replace

from xrl.remote import settings
from xrl.remote.master_connection import MasterConnection
from xrl.remote.protocol import file_messages, worker_messages
from xrl.remote.protocol import master_messages as m
from xrl.remote.system import gpus, processes, resources
from xrl.remote.transport import routes
from xrl.remote.transport.channel import Channel, ListenSettings
from xrl.remote.transport.event_loop import EventLoop
from xrl.remote.worker import host_address, kept_files, logs
from xrl.remote.worker.blob_copies import BlobCopies
from xrl.remote.worker.client_endpoint import ClientEndpoint, Reply
from xrl.remote.worker.config import WorkerConfig
from xrl.remote.worker.file_server import FileServer
from xrl.remote.worker.gpu_usage import GpuUsage
from xrl.remote.worker.inspector import Inspector
from xrl.remote.worker.job import Job
from xrl.remote.worker.kept_blobs import KeptBlobs
from xrl.remote.worker.spawner import Spawner

_CHECK_EVERY = 0.5
_CAP_LOGS_EVERY = 60.0
#: How long the report of a crash waits for the job's files to reach their place.
_KEEP_FILES_WAIT = 0.3


class Worker:
    """Owns this host's jobs, and the connection to the master.

    The daemon calls `reap`, `leave` and `close`. The rest runs on messages and timers.
    """

    def __init__(self, loop: EventLoop, config: WorkerConfig, spawner: Spawner) -> None:
        self._loop, self._config, self._spawner = loop, config, spawner
        self._id, self._hostname = config.launch_id or settings.new_id(), socket.gethostname()
        self._configured_ip = host_address.configured(config)
        self._inspector, self._files = Inspector(loop), FileServer(loop)
        # A private cluster's actors write in the client's own folder, so it needs no warning.
        warning = "" if config.session else kept_files.location_warning(config.folder, self._id)
        self._copies = BlobCopies(self._dial)
        self._kept = KeptBlobs(lambda: self._address, self._copies)
        self._endpoint = ClientEndpoint(
            self._answer, settings.printable(warning), self._kept, self._copies
        )
        self._past_calls = 0
        self._heartbeat, self._heartbeat_at = m.Heartbeat(0), monotonic()
        self._jobs: dict[str, Job] = {}
        # Repeated on each registration, in case the master missed them.
        self._ended: deque[m.JobDown] = deque(maxlen=1000)
        self._ended_runs: deque[tuple[m.EndedRun, float]] = deque(maxlen=m.MAX_ENDED_RUNS)
        self._logs = logs.root()
        self._oom_kills = resources.oom_kills()
        self._checks = 0
        self._logs_grew = self._leaving = False
        self._gpus = gpus.gpu_ids() if config.gpus is None else config.gpus
        self._gpu_usage = GpuUsage(self._gpus)
        self._info: m.WorkerInfo | None = None
        self._network: ListenSettings | None = None
        self._memory, self._master_seen = resources.Memory(), monotonic()
        self._master = MasterConnection(
            loop, config.master, config.token, self._id, self._register_worker, self._from_master
        )
        self._master.on_change = self._adopt_liveness
        self._master.await_welcome()
        loop.every(self._master.liveness / 10, self._send_heartbeat)
        loop.every(_CHECK_EVERY, self._check_jobs)
        loop.later(1, self._cap_logs)

    def _open(self) -> m.WorkerInfo:
        """Start listening. Only a route to the master shows which address is ours."""
        config = self._config
        own_end = resources.address_towards(self._master.ip)
        route_ip = "" if settings.is_loopback(own_end) else own_end
        address, advertised = config.advertise or own_end, config.advertise or route_ip
        if config.interface is not None:
            self._network = self._inspector.network = ListenSettings(
                config.interface, advertised, config.ports, config.token, self._master.liveness
            )
        path = os.path.join(config.folder, "worker")
        own, self._listener = routes.serve(
            self._loop, self._id, path, self._network, self._endpoint.accept
        )
        libraries = {} if config.session else settings.library_versions()
        self._address: m.WorkerAddress = m.WorkerAddress(self._id, self._hostname, own, libraries)
        return m.WorkerInfo(
            self._address,
            address,
            os.getpid(),
            settings.python_version(),
            (config.cpus or resources.cpu_count()) * m.UNIT,
            self._gpus,
            self._memory.total,
            elastic=bool(config.session) and not config.cpus,
            resources={name: round(n * m.UNIT) for name, n in config.resources.items()},
            route_ip=route_ip,
            memory_id=self._memory.id,
        )

    def _answer(self, question: worker_messages.WorkerMessage, reply: Reply) -> None:
        if isinstance(question, file_messages.Question):
            self._files.answer(question, reply)
        else:
            self._inspector.answer(question, reply)

    def _dial(self, other: m.WorkerAddress) -> Channel:
        return self._master.dial(other.id, other.routes, self._master.liveness)

    def _join_relay(self, request: m.Relay) -> None:
        """Connect a caller that waits at the master's port to our own port, or to a job's."""
        from xrl.remote.worker import relay_end  # only now: it loads asyncio

        own = {key: job.up.routes for key, job in self._jobs.items() if job.up}
        own[self._id] = self._info.host.routes if self._info else []
        if (found := own.get(request.name)) and self._network is not None:
            relay_end.connect(self._master.relay_address, request.ticket, found, self._network)

    def _adopt_liveness(self) -> None:
        """We began to listen before the master had said what the cluster's timeout is."""
        if self._network is not None:
            self._network.liveness = self._master.liveness

    def _register_worker(self) -> None:
        self._info = self._info or self._open()
        jobs = self._jobs.values()
        assigned, up = [job.assignment for job in jobs], [job.up for job in jobs if job.up]
        runs = [replace(run, seconds_ago=monotonic() - at) for run, at in self._ended_runs]
        down = [*self._ended]
        self._master.send(m.RegisterWorker(self._info, assigned, up, down, self._leaving, runs))
        self._send_heartbeat()

    def _send_heartbeat(self) -> None:
        now, beat = monotonic(), self._heartbeat
        samples = [job.usage.sample for job in self._jobs.values()]
        calls = self._past_calls + sum(sample.calls for sample in samples)
        beat.calls_per_s = (calls - beat.calls) / max(now - self._heartbeat_at, 0.1)
        beat.calls, beat.samples, self._heartbeat_at = calls, msgspec.msgpack.encode(samples), now
        with suppress(OSError):  # out of descriptors: a missed heartbeat would end every actor
            beat.used_memory, beat.cpu_percent = self._memory.used(), psutil.cpu_percent()
        beat.gpus = self._gpu_usage.samples()
        self._master.send(beat)
        if self._config.heartbeat_file:
            with suppress(OSError):  # the probe that reads it will tell
                Path(self._config.heartbeat_file).touch()

    def master_absence(self) -> float:
        """Seconds since the master was last seen connected. The daemon polls this."""
        if self._master.connected:
            self._master_seen = monotonic()
        return monotonic() - self._master_seen

    def _from_master(self, message: Any) -> None:
        if isinstance(message, m.StartJob):
            self._start(message.assignment, message.peer_ip)
        elif isinstance(message, m.StopJob):
            job = self._jobs.get(m.job_key(message.actor, message.incarnation))
            if job is not None:
                job.stop(message.grace)
        elif isinstance(message, m.Relay):
            self._join_relay(message)
        elif isinstance(message, m.PeerEnded):
            self._kept.on_client_ended(message.peer)
            self._copies.on_peer_ended(message.peer)
            for job in self._unbuilt_detached():
                if job.assignment.spec.owner == message.peer:
                    job.kill(m.Death("ended with the program that was creating it", m.Cause.ENDED))
            if message.peer in self._endpoint.absent():
                self._endpoint.drop(message.peer)

    def _start(self, assignment: m.Assignment, peer_ip: str) -> None:
        actor, incarnation = assignment.spec.id, assignment.incarnation
        if assignment.key in self._jobs:
            return  # the master repeats StartJob after a reconnection
        for down in self._ended:
            if down.actor == actor and down.incarnation == incarnation:
                self._master.send(down)
                return
        config = self._config
        log = logs.Log(logs.folder_for(self._logs, self._id, assignment.number, incarnation))
        setup = worker_messages.Setup(
            assignment,
            self._hostname,
            self._configured_ip or host_address.by_route(self._master.ip, peer_ip),
            os.path.join(config.folder, settings.new_id()),
            kept_files.job_folder(config.folder, log.folder),
            config.master,
            config.token,
            self._network,
        )
        job = Job(
            self._loop, setup, log, self._endpoint, self._spawner, self._master.send, self._finish
        )
        self._jobs[assignment.key] = job
        self._inspector.started(job)
        self._files.add(assignment, setup.folder)
        self._endpoint.count_folder(_told_of_files(job), 1)
        job.start()

    def reap(self) -> None:
        """A child has ended. Report it, and kill what it has orphaned."""
        ended = {}
        with suppress(ChildProcessError):
            while (child := os.waitpid(-1, os.WNOHANG))[0]:
                ended[child[0]] = child[1]
        if not ended:
            return
        # Listed first: a forked job's pid is reported before the job becomes our child.
        children = processes.children()
        for job in list(self._jobs.values()):
            job.learn_pid()
        living = {job.pid: job for job in self._jobs.values() if not job.gone}
        processes.kill_all(set(children) - living.keys() - self._spawner.pids())
        kills, self._oom_kills = self._oom_kills, resources.oom_kills()
        for pid, status in ended.items():
            self._spawner.reaped(pid)
            if pid in living:
                self._finish(living[pid], status, out_of_memory=self._oom_kills > kills)

    def _finish(self, job: Job, status: int = 0, out_of_memory: bool = False) -> None:
        assignment = job.assignment
        death = job.ended(status, out_of_memory)
        death.stopped_early = job.was_stopped and job.up is None
        down = m.JobDown(assignment.spec.id, assignment.incarnation, death)
        self._inspector.ended(job)

        def report() -> None:
            if self._jobs.get(assignment.key) is job:
                del self._jobs[assignment.key]
                self._logs_grew |= bool(job.log.written)
                self._past_calls += job.usage.sample.calls
                self._ended.append(down)
                if assignment.spec.command and death.was_built:
                    self._ended_runs.append((m.EndedRun(assignment, death), monotonic()))
                self._master.send(down)

        def keep_files() -> None:
            soon = self._loop.soon
            with self._files.setting_aside(assignment.key):
                copy = kept_files.set_aside(folder, lambda text: soon(lambda: job.notify(text)))
            soon(lambda: self._endpoint.count_folder(_told_of_files(job), -1))
            if copy is not None:
                copy()
            soon(report)

        folder = Path(job.setup.folder)
        if folder.exists():
            # Wait longer if it was asked to end, so that `xrl.close` returns with its files kept.
            limit = self._master.liveness / 2 if job.was_stopped else _KEEP_FILES_WAIT
            self._loop.later(limit, report)
            _in_thread(keep_files)
        else:
            self._files.remove(assignment.key)
            self._endpoint.count_folder(_told_of_files(job), -1)
            report()

    def _check_jobs(self) -> None:
        self._checks += 1
        limit = self._master.liveness / 2
        for index, job in enumerate(list(self._jobs.values())):
            job.enforce_deadline()
            if job.assignment.spec.max_memory or (index + self._checks) % 2:
                job.check(frozen_limit=limit)
        self._spawner.end_frozen(limit)
        if self._listener is not None:
            self._listener.prune()
        sessions = {job.assignment.spec.session for job in self._jobs.values()}
        self._spawner.keep_only(sessions | self._endpoint.sessions() | {self._config.session})
        self._end_ownerless()
        builders = {job.assignment.spec.owner for job in self._unbuilt_detached()}
        self._copies.check(patience=round(limit / _CHECK_EVERY) + 1)
        for peer in (
            self._kept.clients() | self._copies.peers() | builders | self._endpoint.absent()
        ):
            self._master.send(m.AskPeer(peer))

    def _unbuilt_detached(self) -> list[Job]:
        """The master cannot tell these from built ones, so it leaves them when their owner goes."""
        return [j for j in self._jobs.values() if j.assignment.spec.detached and j.needs_owner]

    def _end_ownerless(self) -> None:
        """While the master is away, nobody else would end the actors of a client that has gone."""
        for job in self._jobs.values():
            owner = job.assignment.spec.owner
            has_owner = self._endpoint.serves(owner) or self._endpoint.may_await_relay(owner)
            if self._master.connected or has_owner or not job.needs_owner:
                job.ownerless_since = None
            elif job.ownerless_since is None:
                job.ownerless_since = monotonic()
            elif monotonic() - job.ownerless_since > self._master.liveness / 5:
                job.kill(m.Death("ended because both its owner and the master were gone"))

    def _cap_logs(self) -> None:
        self._loop.later(_CAP_LOGS_EVERY, self._cap_logs)
        if self._logs_grew or any(job.log.written for job in self._jobs.values()):
            self._logs_grew = False
            _in_thread(lambda: logs.enforce_cap(self._logs))

    def leave(self) -> None:
        """Take no more actors, and give those here time to move or to end."""
        self._leaving = True
        self._master.send(m.Leaving())

        def is_done() -> bool:
            return not (self._jobs or self._endpoint.job_folders) or self._master.is_unreachable

        self._loop.wait(is_done, settings.LEAVING, True)

    def close(self, cause: str) -> None:
        self._master.send(m.Goodbye(cause))
        for job in self._jobs.values():
            job.kill()
        for job in self._jobs.values():
            if not job.gone:
                job.ended()
            self._logs_grew |= job.log.folder.exists()
        self._master.close()
        if self._logs_grew:
            logs.enforce_cap(self._logs)


def _told_of_files(job: Job) -> str:
    """The client that stays to hear where the job's files were kept. A detached job has none."""
    return "" if job.assignment.spec.detached else job.assignment.spec.owner


def _in_thread(work: Callable[[], object]) -> None:
    """Slow disk work must not delay a heartbeat. `reaper.clean_up` waits for it."""
    try:
        threading.Thread(target=work).start()
    except RuntimeError:  # out of threads
        work()
