"""A client's channel to one worker: blobs are offered on it, and output and blobs come down."""

import weakref
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from xrl.remote.client.output import SerialExecutor, log, show_output
from xrl.remote.protocol import worker_messages
from xrl.remote.protocol.blob_transfer import Download, IncomingBlob, Sender, send_pieces
from xrl.remote.protocol.master_messages import WorkerAddress
from xrl.remote.system.memory import Bytes, Descriptor
from xrl.remote.system.shortage import Shortage
from xrl.remote.transport.channel import Channel, Refusal
from xrl.remote.transport.event_loop import EventLoop

#: Empty until it holds a blob, or why there is none.
Outcome = list[Descriptor | str | OSError]
_UploadCallback = Callable[[WorkerAddress, str], None]
#: Seconds to wait for the answer to a `Flush`. Less than `Client.close` waits for it.
_FLUSH_TIMEOUT = 0.15


class WorkerLink:
    """Owns a `Client`'s channel to one worker. Links ask it which blobs that worker holds."""

    def __init__(
        self,
        loop: EventLoop,
        channel: Channel,
        worker: WorkerAddress,
        printing: SerialExecutor,
        sender: Sender,
        on_break: Callable[[], object],
    ) -> None:
        self._loop, self.channel, self._worker = loop, channel, worker
        self._printing, self._report_break = printing, on_break
        self.channel.on_message, self.channel.on_break = self._on_message, self._on_break
        self._sender = sender
        self.flushing = False
        self._disconnect_warning = ""
        self._stored: set[bytes] = set()
        self._may_be_dropped = False
        self._uploads: dict[bytes, tuple[Descriptor, list[_UploadCallback]]] = {}
        self._outcomes: dict[bytes, Outcome] = {}
        self._downloads: dict[bytes, Download] = {}

    def has(self, blobs: Sequence[Descriptor], callback: _UploadCallback) -> bool:
        """Whether the worker has all `blobs`. If not, `callback` is called after each upload."""
        missing = [blob for blob in blobs if blob.key not in self._stored]
        for blob in missing:
            if blob.key not in self._uploads:
                self._uploads[blob.key] = blob, []
                self._sender.offer(self.channel, self._worker, blob.key, blob)
            if callback not in self._uploads[blob.key][1]:
                self._uploads[blob.key][1].append(callback)
        return not missing

    def forget_stored(self) -> None:
        """The cluster may have given this client up, and we may not have seen the channel end.

        So each blob is offered again, which costs one round trip if the worker still has it.
        """
        self._stored.clear()
        self._may_be_dropped = True

    def download(self, key: bytes) -> Outcome:
        if key not in self._outcomes:
            worker_messages.send(self.channel, worker_messages.AskForBlob(key))
        return self._outcomes.setdefault(key, [])

    def release(self, key: bytes) -> None:
        worker_messages.send(self.channel, worker_messages.Release(key))

    def _on_message(
        self, kind: int, number: int, body: Bytes, buffers: Sequence[Bytes], _: Any
    ) -> None:
        message = worker_messages.read(body)
        if isinstance(message, worker_messages.Want):
            if upload := self._uploads.get(message.key):
                send_pieces(self.channel, message.key, upload[0], message.start, message.end)
        elif isinstance(message, worker_messages.SourceLost):
            self._sender.on_answer(self.channel, message)
        elif isinstance(message, worker_messages.Stored):
            self._on_stored(message)
        elif isinstance(message, worker_messages.Offer | worker_messages.Piece):
            self._continue_download(message, buffers)
        elif isinstance(message, worker_messages.Drop):
            self._end_download(message.key, worker_messages.BLOB_GONE)
        elif isinstance(message, worker_messages.Output):
            self._printing.post(partial(self._show, message))
        elif isinstance(message, worker_messages.DisconnectWarning):
            self._disconnect_warning = message.text
        elif isinstance(message, worker_messages.Flush):
            self.flushing = False
            self._show_disconnect_warning()

    def _continue_download(
        self, message: worker_messages.Offer | worker_messages.Piece, buffers: Sequence[Bytes]
    ) -> None:
        try:
            if isinstance(message, worker_messages.Offer):
                self._downloads[message.key] = Download(self.channel, IncomingBlob(message))
            elif download := self._downloads.get(message.key):
                download.incoming.add(message.start, buffers[0])
                download.ask()
                if download.incoming.is_whole:
                    self._end_download(message.key, download.incoming.blob)
        except OSError as error:
            self._end_download(message.key, error)

    def _end_download(self, key: bytes, outcome: Descriptor | str | OSError) -> None:
        self._downloads.pop(key, None)
        self._outcomes.pop(key, []).append(outcome)

    def _on_stored(self, reply: worker_messages.Stored) -> None:
        if reply.key not in self._uploads:
            return  # it was offered from a second source just as the first had delivered
        self._sender.on_answer(self.channel, reply)
        blob, callbacks = self._uploads.pop(reply.key)
        if not reply.trouble:
            self._stored.add(reply.key)
            weakref.finalize(blob, self._loop.soon, partial(self._drop, reply.key)).atexit = False
        error = reply.trouble and f"its worker could not store a value: {reply.trouble}"
        if reply.is_shortage:
            error = Shortage(f"could not be sent a value, because its worker {reply.trouble}")
        for callback in callbacks:
            callback(self._worker, error)

    def _show_disconnect_warning(self) -> None:
        text, self._disconnect_warning = self._disconnect_warning, ""
        if text:
            self._printing.post(partial(log.warning, "%s", text))

    def _show(self, output: worker_messages.Output) -> None:
        show_output(output.label, output.stream, output.data)
        with self._loop.lock:
            worker_messages.send(self.channel, worker_messages.Shown(len(output.data)))

    def _drop(self, key: bytes) -> None:
        self._stored.discard(key)
        self._sender.drop(key, self.channel)

    def flush(self) -> None:
        self.flushing = not self.channel.closed
        worker_messages.send(self.channel, worker_messages.Flush())
        self._loop.later(_FLUSH_TIMEOUT, self._show_disconnect_warning)

    def _on_break(self, reason: str) -> None:
        self.flushing = False
        self._show_disconnect_warning()
        self._sender.on_break(self.channel)
        for key in list(self._outcomes):
            self._end_download(key, reason)
        uploads, self._uploads = self._uploads, {}
        # With no error, they upload again on a new link.
        error = "" if self._may_be_dropped and isinstance(reason, Refusal) else reason
        for _, waiting in uploads.values():
            for callback in waiting:
                callback(self._worker, error)
        self._report_break()
