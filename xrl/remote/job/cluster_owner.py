"""The owner that a restartable detached actor has on the cluster.

Only an owner holds an actor's checkpoints and builds its next incarnation. So such an actor starts
an `Owner`, on another host if there is one, and starts a new one whenever the master says that it
has none. Either of the two can then be lost, but not both at once.
"""

import os
import pickle
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from xrl.remote import job_context, settings
from xrl.remote.client import session
from xrl.remote.client.client import Client
from xrl.remote.client.detached import AdoptedLink
from xrl.remote.client.link import Link, LinkState
from xrl.remote.job_context import JobInfo
from xrl.remote.program.state import ProgramState
from xrl.remote.protocol import master_messages as m
from xrl.remote.protocol.call_messages import Request
from xrl.remote.protocol.worker_messages import Quitting
from xrl.remote.serialize.blobs import Attachments
from xrl.remote.system import blob_memory, memory
from xrl.remote.system.memory import Descriptor
from xrl.remote.transport.unix_channel import MAX_BLOBS


def _client() -> Client:
    client: Any = session.current()
    return client  # type: ignore[no-any-return]


def _link_to_self(client: Client, job: JobInfo) -> Link:
    return client.borrow(job.spec.id, job.spec.class_name, job.spec.name)


def _worker_of(view: m.ActorView) -> str:
    return view.host.id if view.host else ""


def _with_keys(blobs: Sequence[Descriptor]) -> Sequence[Descriptor]:
    """A blob arrives in a job without its key, and needs one to leave the host."""
    for blob in blobs:
        blob.key = blob.key or os.urandom(memory.KEY_SIZE)
    return blobs


class Owner:
    """The class of the actor that owns a detached one. It ends when that one has no use for it.

    `creation` is the call that built the detached actor, unless a checkpoint has replaced it.
    """

    def __init__(
        self,
        spec: m.ActorSpec,
        view: m.ActorView,
        blobs: list[Descriptor],
        creation: Descriptor | None,
    ) -> None:
        assert job_context.job is not None
        client, job = _client(), job_context.job
        body, *buffers = blob_memory.parts_of(creation) if creation else [b""]
        itself, self._job = _link_to_self(client, job), job
        client.loop.wait(lambda: itself.view.host or itself.is_finished)
        demand = replace(spec.demand, apart_from=_worker_of(itself.view))
        spec = replace(spec, owner=client.id, demand=demand)
        # Giving up on a slot would throw the checkpoint away, with nobody there to be told.
        client.session_info = client.session_info._replace(placement_timeout=None)
        with client.loop.changing():
            self._owned = AdoptedLink(client, spec, Request(body, buffers, _with_keys(blobs)), view)
            self._owned.on_update = self._end_if_unneeded
            client.adopt(self._owned)

    def _end_if_unneeded(self) -> None:
        if self._owned.state is LinkState.DEAD or not self._owned.is_owner:
            death = m.Death(f"is no longer needed by {self._owned.label}", m.Cause.ENDED)
            self._job.tell_worker(Quitting(death))
            os._exit(0)


class OwnerStarter:
    """In a detached actor's job: starts an `Owner` whenever the actor has none."""

    def __init__(self, job: JobInfo) -> None:
        self._job, self._client = job, _client()
        self._owner: Link | None = None
        with job.loop.changing():
            self._itself = self._watch_self()
            # An owner that fails to start changes nothing in this actor's own view.
            job.loop.every(self._client.master.liveness / 5, self._on_timer)

    def _watch_self(self) -> Link:
        link = _link_to_self(self._client, self._job)
        link.on_update = lambda: self._job.loop.soon(self._check)
        return link

    def _on_timer(self) -> None:
        if self._itself.is_finished:  # a new master had not heard from our worker yet
            self._itself = self._watch_self()
        self._check()

    def _check(self) -> None:
        view, owner = self._itself.view, self._owner
        is_starting = owner is not None and not owner.is_finished
        is_running = view.phase is m.Phase.RUNNING and not self._itself.is_finished
        if view.owner or is_starting or not is_running:
            return
        if view.incarnation == self._job.context.incarnation:  # else this job is about to be ended
            (self._owner,) = self._client.create_all([self._spec(view)], self._request(view))

    def _spec(self, view: m.ActorView) -> m.ActorSpec:
        own = self._job.spec
        return m.ActorSpec(
            id=settings.new_id(),
            session=own.session,
            owner=self._client.id,
            class_name=Owner.__name__,
            demand=m.Demand(0, 0, None, own.demand.python, apart_from=_worker_of(view)),
            program_env_vars=own.program_env_vars,  # so that the two share a fork server
            detached=True,
            user=own.user,
            program=own.program,
        )

    def _request(self, view: m.ActorView) -> Request:
        """An `Owner` runs none of the user's code, so it gets none of the program's state."""
        job, attachments = self._job, Attachments(MAX_BLOBS)
        assert job.program is not None
        state = ProgramState(False, "/", [], {}, [""], None, job.program.log_levels, [], {}, b"")
        blobs = [*map(attachments.add, _with_keys(job.creation_blobs))]
        arguments = job.spec, view, blobs, job.creation and attachments.add(job.creation)
        call = pickle.dumps(((Owner, []), arguments, {}), 5)
        return Request(pickle.dumps((pickle.dumps(state), call)), (), attachments.blobs)
