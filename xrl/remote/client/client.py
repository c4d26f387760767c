"""A process's connection to a cluster."""

import os
import pickle
import socket
import sys
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from xrl.remote import auth, job_context, settings
from xrl.remote.client import descriptors, holder
from xrl.remote.client.detached import DetachingLink
from xrl.remote.client.exit_watch import ExitWatch
from xrl.remote.client.future import Future
from xrl.remote.client.grace import Grace
from xrl.remote.client.link import Link, LinkState
from xrl.remote.client.output import SerialExecutor, log
from xrl.remote.client.owner import OwnerLink
from xrl.remote.client.project import Project, find_declared, find_package
from xrl.remote.client.run_log import RunSender
from xrl.remote.client.worker_link import WorkerLink
from xrl.remote.exceptions import ClusterConnectionError
from xrl.remote.master_connection import MasterConnection
from xrl.remote.program.state import capture, script_source, with_original_paths
from xrl.remote.protocol import master_messages as m
from xrl.remote.protocol import status_rows, worker_messages
from xrl.remote.protocol.blob_transfer import Sender
from xrl.remote.protocol.call_messages import Request
from xrl.remote.protocol.master_messages import Cause
from xrl.remote.session_info import SessionInfo
from xrl.remote.settings import is_private
from xrl.remote.system import processes, shortage
from xrl.remote.transport import zmq_socket
from xrl.remote.transport.channel import Channel
from xrl.remote.transport.event_loop import EventLoop
from xrl.remote.transport.spin_policy import CALLER_POLLS

if TYPE_CHECKING:
    from xrl.remote.client.local_cluster import LocalCluster
    from xrl.remote.client.output_dir import OutputDir

#: Seconds that each owned actor gets to end, on `disconnect`.
_EXIT_GRACE = 0.5
_CLOSE_UNUSED_EVERY = 2.0
#: Seconds for which a warning is not repeated.
_WARN_EVERY = 60.0
_DISCONNECTED = "ended with its owner, which disconnected"


def _excuse_disconnect(future: Future[Any]) -> None:
    """A call that fails because another of our actors has ended first is not worth logging."""
    if future._failure and _DISCONNECTED in future._failure.message:
        future._failure.read = True


class Client:
    """Owns a process's connection to the master, and its links to actors and workers.

    `session` makes one for each process. `creation` asks it for actors, and `handle` for links.
    """

    def __init__(
        self, info: SessionInfo, cluster: "LocalCluster | None", project: Project | None
    ) -> None:
        self.id = settings.new_id()
        self.address, self.session = info.address, info.session or self.id
        self._job, self.cluster = job_context.job, cluster
        self.hosted_actor = self._job.spec.id if self._job else None
        shares_folder = is_private(self.address) and not info.output_dir
        self.project = None if self._job or shares_folder else project or Project()
        self._output_dir: OutputDir | None = None
        self._script = script_source()
        self.holder = holder.current()
        self.reconfigure(info.files, info.modules)
        settings.forced_transport()  # a wrong value is an error now, not at the first call
        self.session_info = info._replace(
            token=info.token or auth.read_token(), session=self.session
        )
        self.printing = SerialExecutor("xrl-output")
        self.callbacks = SerialExecutor("xrl-callbacks")
        self._links: dict[str, Link] = {}
        self._workers: dict[str, WorkerLink] = {}
        self._sender = Sender()
        self._warned: set[str] = set()
        self._has_borrowed = self._has_told_of_outage = False
        self._outage_checks: int | None = None
        self._library_versions = cache(settings.library_versions)
        if cluster is not None:
            cluster.await_ready()
        with shortage.explained("This process cannot connect, because it"):
            shortage.require(descriptors=12, threads=3)  # without them, ZeroMQ would abort it
        self.loop = self._job.loop if self._job else EventLoop(CALLER_POLLS)
        self._exit_watch: ExitWatch | None = None
        master, token = None, self.session_info.token
        try:
            with self.loop.changing():
                self.master = master = MasterConnection(
                    self.loop, self.address, token, self.id, self.introduce, self._from_master
                )
                master.on_change = self._on_master_change
                self.runs = RunSender(self.loop, master, self.holder.user, self.holder.program)
                self.grace = Grace(self.loop, master)
            if self._job is None:  # a job carries on without a master, like any connected client
                master.await_welcome()
                self._apply_grace()
                self.loop.start_background()
            else:
                self._on_master_change()
        except BaseException:
            if master is not None:
                master.close()
            if self._job is None:
                self.loop.close()
                zmq_socket.flush_context()
            raise

    def reconfigure(self, files: Sequence[str], packages: Sequence[str]) -> None:
        """Add the files and packages of a `connect`. If nothing is shipped, only check them."""
        if self.project is not None:
            self.project.declare(files)
            self.project.add_packages(packages)
        else:
            find_declared(files)
            for name in packages:
                find_package(name)

    def copy_outputs(self) -> None:
        """Start on `output_dir`. It needs a folder for each actor, on a private cluster too."""
        from xrl.remote.client.output_dir import OutputDir

        if self.project is None:
            self.project = Project()
            self.reconfigure(self.session_info.files, self.session_info.modules)
        self._output_dir = OutputDir(self.session_info)

    def renew_grace(self) -> None:
        """A later `connect` has changed it."""
        with self.loop.changing():
            self._apply_grace()
            self.introduce()

    def _wanted_grace(self) -> float:
        # What runs under a worker is part of the cluster, and shares that worker's fate.
        is_inside = self.holder.job is not None or settings.WORKER_VARIABLE in os.environ
        return 0.0 if is_inside or is_private(self.address) else self.session_info.reconnect_grace

    def _apply_grace(self) -> None:
        self.grace.seconds = 0.0 if self.master.is_local else self._wanted_grace()
        if self.grace.seconds and self._exit_watch is None:
            with shortage.explained("This process cannot connect, because it"):
                self._exit_watch = ExitWatch(self.address, self.session_info.token, self.id)

    # The master.

    def introduce(self) -> None:
        """Tell the master all that we know: on connecting, and when what we own has changed."""
        self.runs.on_new_connection()
        for worker in self._workers.values():
            worker.forget_stored()
        info = m.ClientInfo(
            socket.gethostname(),
            holder.script(),
            processes.host_id(),
            os.getpid(),
            processes.started_at(os.getpid()) or 0,
            self.holder.job,
            self.holder.user,
            is_submitted=self.holder.job is not None and self._job is None,
            reconnect_grace=self._wanted_grace(),
        )
        alive = [link for link in self._links.values() if link.ending is None]
        claims = [link.claim() for link in alive if isinstance(link, OwnerLink) and link.is_owner]
        borrowed = [link for link in alive if not link.is_owner]
        watched = [link.id for link in borrowed]
        ending = [link.ending for link in self._links.values() if link.ending]
        seen = {link.id: link.view.incarnation for link in borrowed if link.view.incarnation}
        self.master.send(m.Join(info, claims, watched, ending, seen))

    def _from_master(self, message: Any) -> None:
        if isinstance(message, m.ActorView) and message.actor in self._links:
            (link := self._links[message.actor]).update(message)
            if link.state is LinkState.DEAD:
                del self._links[link.id]
        elif isinstance(message, m.PeerEnded) and message.peer in self._workers:
            self._workers[message.peer].channel.fail(worker_messages.WORKER_GONE)

    def _on_master_change(self) -> None:
        if not self.master.connected and self._outage_checks is None:
            self._outage_checks = 0
            self._check_outage()

    def _check_outage(self) -> None:
        # Counted in checks, not seconds, so that a pause of this process is no outage.
        if self.master.connected or self._outage_checks is None:
            self._outage_checks, self.grace.outage = None, 0.0
            if self._has_told_of_outage:
                self._has_told_of_outage = False
                self.printing.post(partial(log.warning, "The cluster can be reached again."))
            return
        interval = self.master.liveness / 20
        self.loop.later(interval, self._check_outage)
        self.grace.outage += interval
        if not self.grace.may_wait():
            self._outage_checks += 1
        elif self.grace.outage > 4 * interval and not self._has_told_of_outage:
            self._has_told_of_outage = True
            text = "The cluster at %s cannot be reached. Calls wait up to %g s (reconnect_grace)."
            self.printing.post(partial(log.warning, text, self.address, self.grace.seconds))
        if self._outage_checks > 6:
            lost = m.Death("was lost with its worker, which died or froze", Cause.WORKER_LOST)
            for link in list(self._links.values()):
                if is_private(self.address):
                    link.finish(lost)
                link.on_master_lost(self._describe_outage())

    def _describe_outage(self) -> str:
        if is_private(self.address):
            return "The private cluster has died or frozen. xrl.disconnect() lets a new one start."
        return self.master.trouble()

    def _await_answer(self, answered: Callable[[], object]) -> None:
        # At least one more check, so that a loop of retries does not spin.
        checks = max(self._outage_checks or 0, 6)
        self.loop.wait(lambda: answered() or (self._outage_checks or 0) > checks)
        if not answered():
            raise ClusterConnectionError(self._describe_outage())

    def status(self) -> dict[str, Any]:
        with self.loop.changing():
            self.loop.run_soon_actions()  # so that dropped actors are not listed as running
        return status_rows.expand(self.address, self.master.ask(m.Status, self._await_answer))

    def look_up(self, name: str, detached: bool) -> tuple[str, bytes] | None:
        session = "" if detached else self.session
        found = self.master.ask(lambda n: m.Lookup(n, session, name), self._await_answer)
        return (found[0], found[1]) if found else None

    # Actors.

    def add_program(self, request: Request) -> Request:
        """Extend a constructor's request with the state of this program, and its files."""
        blobs, job = request.blobs, self._job
        state = capture(self._script, self.session_info.setup, is_private(self.address))
        if self.project is not None:
            state, files = self.project.ship(state)
            blobs = [*blobs, files]
        elif job and job.program and job.snapshot:
            state, blobs = with_original_paths(state, job.program, job.root), [*blobs, job.snapshot]
        if job and job.program and job.program.environ and state.environ:
            for name in job.spec.env_vars:  # these are for this actor alone
                state.environ.pop(name, None)
                if name in job.program.environ:
                    state.environ[name] = job.program.environ[name]
        body = pickle.dumps((pickle.dumps(state), request.body))
        return Request(body, request.buffers, blobs, request.held)

    def create_all(self, specs: list[m.ActorSpec], request: Request) -> list[OwnerLink]:
        """Ask for one actor, or for a whole group, whose specs differ only in `id` and `index`."""
        with self.loop.changing():
            self.loop.run_soon_actions()  # a handle that was just dropped frees its slot first
            if self.master.closed:
                raise ClusterConnectionError("xrl.disconnect() was called meanwhile.")
            for spec in specs:
                spec.owner_grace = 0.0 if spec.detached else self.grace.seconds
            kind = DetachingLink if specs[0].detached else OwnerLink
            links = [kind(self, spec, request) for spec in specs]
            self._links.update((link.id, link) for link in links)
            self.master.send(m.Create(specs[0], [spec.id for spec in specs[1:]]))
        return links

    def adopt(self, link: OwnerLink) -> None:
        """Claim a detached actor."""
        self._links[link.id] = link
        self.introduce()

    def abort(self, actors: list[str]) -> None:
        """End those of `actors` that the master has been asked to create."""
        with self.loop.changing():
            for link in [*filter(None, map(self._links.get, actors))]:
                link.end("was given up before it had started", 0)

    def borrow(self, actor: str, class_name: str, name: str | None) -> Link:
        with self.loop.changing():
            if actor not in self._links:
                self._links[actor] = Link(self, actor, class_name, name)
                self.master.send(m.Watch(actor))
            if not self._has_borrowed:
                self._has_borrowed = True
                self.loop.every(_CLOSE_UNUSED_EVERY, self._disconnect_unused)
            self._links[actor].borrowers += 1
            return self._links[actor]

    def _disconnect_unused(self) -> None:
        """On a timer, or an actor that is passed a handle with every call would dial each time."""
        for link in list(self._links.values()):
            link.disconnect_if_unused()

    def dial(self, name: str, addresses: list[str]) -> Channel:
        descriptors.make_room()
        # TCP's timers fire late by a fixed time, which a short liveness timeout cannot absorb.
        liveness = max(self.master.liveness - 1, 2)
        return self.grace.dial(partial(self.master.dial, name, addresses, liveness))

    def worker_link(self, worker: m.WorkerAddress | None) -> WorkerLink | None:
        if worker is None:
            return None
        if worker.id not in self._workers or self._workers[worker.id].channel.closed:
            self._compare_libraries(worker)
            try:
                channel = self.dial(worker.id, worker.routes)
            except OSError:
                return None
            introduction = worker_messages.encode(worker_messages.Introduce(self.id, self.session))
            channel.send_idempotent(worker_messages.KIND, 0, introduction)
            delay = self.master.liveness / 10
            redial = partial(self.loop.later, delay, partial(self._redial, worker))
            self._workers[worker.id] = WorkerLink(
                self.loop, channel, worker, self.printing, self._sender, redial
            )
        return self._workers[worker.id]

    def _redial(self, worker: m.WorkerAddress) -> None:
        """Reconnect, or the worker would hold our actors' output back and assume we had left."""
        owned = (link for link in self._links.values() if isinstance(link, OwnerLink))
        if any(not link.is_finished and link.is_on(worker) for link in owned):
            self.worker_link(worker)

    def _compare_libraries(self, worker: m.WorkerAddress) -> None:
        if not worker.libraries or self._job is not None:
            return
        ours = self._library_versions().items()
        in_use = {name: version for name, version in ours if name in sys.modules}
        if differences := settings.library_differences(in_use, worker.libraries):
            self.warn(f"Libraries differ on {worker.name}: {differences}.")

    def warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            self.loop.later(_WARN_EVERY, partial(self._warned.discard, message))
            self.printing.post(partial(log.warning, "%s", message))

    # Ending.

    def close(self) -> None:
        try:
            with self.loop.changing():
                self.runs.close()
            try:
                self._end_owned_actors()
            finally:
                if self._output_dir is not None:
                    self._output_dir.finish()
        finally:
            with self.loop.changing():
                for link in list(self._links.values()):
                    link.finish(m.Death("is out of reach after xrl.disconnect()", Cause.ENDED))
                for worker in self._workers.values():
                    worker.channel.close()
                self.master.send(m.Goodbye("disconnected"))
                self.master.close()
            self.loop.close()
            zmq_socket.flush_context()
            if self.cluster is not None:
                self.cluster.stop()
            if self._exit_watch is not None:
                self._exit_watch.stop()
            self.printing.finish(0.5)
            self.callbacks.finish(0.5)

    def _end_owned_actors(self) -> None:
        """End them, and wait briefly for their last output."""
        with self.loop.changing():
            owned = [link for link in self._links.values() if link.is_owner]
            for link in owned:
                link.end(_DISCONNECTED, _EXIT_GRACE)
                for future in link.calls.sent.values():
                    future._listen(_excuse_disconnect)

        def all_ended() -> bool:
            while owned and owned[-1].id not in self._links:
                owned.pop()
            return not owned or self.master.is_unreachable

        self.loop.wait(all_ended, _EXIT_GRACE + 0.4)
        with self.loop.changing():
            workers = list(self._workers.values())
            for worker in workers:
                worker.flush()
        self.loop.wait(lambda: not any(worker.flushing for worker in workers), 0.2)

    def abandon(self) -> None:
        """We are the child of a fork. The sockets and the actors stay the parent's."""
        for link in self._links.values():
            link.calls.is_inherited = True
        self.loop.abandon()
        if self._output_dir is not None:
            self._output_dir.abandon()
        if self._exit_watch is not None:
            self._exit_watch.abandon()
