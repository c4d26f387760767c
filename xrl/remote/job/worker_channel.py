"""A job's channel to its worker."""

import itertools
import os
import signal
import socket
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

from xrl.remote import actor_host
from xrl.remote.protocol import job_stats
from xrl.remote.protocol import worker_messages as m
from xrl.remote.protocol.master_messages import WorkerAddress
from xrl.remote.protocol.profile_messages import AskSamples
from xrl.remote.serialize.blobs import Attachments, LostBlob, RemoteBlob, Storage
from xrl.remote.system.memory import KEY_SIZE, Bytes, Descriptor
from xrl.remote.transport.event_loop import EventLoop
from xrl.remote.transport.unix_channel import MAX_BLOBS, UnixChannel

CONTROL = 3


class WorkerChannel:
    """Owns the channel. The job kills its process group if that breaks."""

    def __init__(self, loop: EventLoop) -> None:
        os.set_inheritable(CONTROL, False)
        self.setup: m.Setup | None = None
        self.quit = False
        self._loop, self._numbers = loop, itertools.count(1)
        self._answers: dict[int, Descriptor | str] = {}
        self._channel = UnixChannel(loop, socket.socket(fileno=CONTROL))
        self._channel.on_message = self._on_message
        self._channel.on_break = lambda reason: os.killpg(0, signal.SIGKILL)

    def _on_message(
        self, kind: int, number: int, body: Bytes, _: Any, blobs: Sequence[Any]
    ) -> None:
        message = m.read(body)
        if isinstance(message, m.Setup):
            self.setup, actor_host.page = message, job_stats.open_page(blobs[0])
        elif isinstance(message, m.Quit):
            self.quit = True
        elif isinstance(message, m.Fetched):
            self._answers[number] = blobs[0] if blobs else message.trouble
        elif isinstance(message, AskSamples):
            args = number, message.seconds
            try:
                threading.Thread(None, self._profile, "xrl-profiler", args, daemon=True).start()
            except RuntimeError:
                self.send(m.QueryFailed("It cannot start a thread. Raise `ulimit -u`."), number)

    def _profile(self, number: int, seconds: float) -> None:
        from xrl.remote.job import profiler

        self.send(profiler.sample(seconds), number)

    def send(self, message: m.WorkerMessage, number: int = 0) -> None:
        with self._loop.lock:
            m.send(self._channel, message, number=number)

    def _ask(self, question: m.WorkerMessage, *blobs: Descriptor) -> Descriptor | str:
        with self._loop.lock:
            m.send(self._channel, question, (), blobs, number := next(self._numbers))
        self._loop.wait(lambda: number in self._answers)
        return self._answers.pop(number)

    def fetch(self, key: bytes, source: WorkerAddress | None = None) -> Descriptor:
        """A blob that a caller has left with our worker, or that the worker `source` keeps."""
        blob = self._ask(m.Fetch(key, source))
        if isinstance(blob, str):
            raise LostBlob.of(source.name if source else None, blob)
        return blob

    def keep(self, blob: Descriptor, client: str) -> bytes | None:
        """Have our worker keep `blob` for `client`. Gives its key, or None if there is no room."""
        key = os.urandom(KEY_SIZE)
        return None if isinstance(self._ask(m.Keep(key, client), blob), str) else key


class _Key(NamedTuple):
    """All of a blob that a channel between hosts sends."""

    key: bytes


class ReturnedRefs(Attachments):
    """The `Ref`s in one result. For a caller on another host, their values stay on this one."""

    def __init__(self, worker: WorkerChannel, remote_client: str | None) -> None:
        super().__init__(MAX_BLOBS)
        self._worker, self._client = worker, remote_client

    def add(self, storage: Storage) -> object:
        # The caller is to own the value, and a remote blob ends when this process drops it.
        return super().add(storage.download() if isinstance(storage, RemoteBlob) else storage)

    def _attach(self, blob: Descriptor) -> object:
        if self._client is None:
            return blob
        key = self._worker.keep(blob, self._client)
        return key and _Key(key)
