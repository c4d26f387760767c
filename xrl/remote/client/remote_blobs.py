"""This process's hold on the value of a `Ref` that an actor on another host has returned."""

import weakref
from functools import partial
from typing import Protocol

from xrl.remote import job_context
from xrl.remote.client.worker_link import WorkerLink
from xrl.remote.master_connection import MasterConnection
from xrl.remote.protocol.master_messages import AskPeer, WorkerAddress
from xrl.remote.serialize.blobs import LostBlob, RemoteBlob
from xrl.remote.system.memory import Descriptor
from xrl.remote.transport.event_loop import EventLoop


class _Client(Protocol):
    loop: EventLoop
    master: MasterConnection

    def worker_link(self, worker: WorkerAddress | None) -> WorkerLink | None: ...


def remote_blob(client: _Client, worker: WorkerAddress, key: bytes) -> RemoteBlob:
    """`worker` keeps the value until what this returns is dropped."""

    def release() -> None:
        if link := client.worker_link(worker):
            link.release(key)

    blob = RemoteBlob(partial(_download, client, worker, key), (_fetch, (key, worker)))
    weakref.finalize(blob, client.loop.soon, release).atexit = False
    return blob


def _download(client: _Client, worker: WorkerAddress, key: bytes) -> Descriptor:
    loop = client.loop
    if not loop.closed:
        with loop.changing():
            link = client.worker_link(worker)
            outcome = link.download(key) if link else ["that worker cannot be reached"]
        # A frozen worker's channel does not break, so the master must say that it is lost.
        while not loop.wait(lambda: outcome, client.master.liveness / 5) and not loop.closed:
            with loop.changing():
                client.master.send(AskPeer(worker.id))
    if loop.closed:
        raise LostBlob.of(None, "the connection that received it is not open in this process")
    if isinstance(outcome[0], str):
        raise LostBlob.of(worker.name, outcome[0])
    if isinstance(outcome[0], OSError):
        raise outcome[0]
    return outcome[0]


def _fetch(key: bytes, worker: WorkerAddress) -> Descriptor:
    """In the job that was passed the `Ref`."""
    if job_context.job is None:
        raise LostBlob.of(None, "it belongs to a cluster, and this actor is inline")
    return job_context.job.fetch(key, worker)
