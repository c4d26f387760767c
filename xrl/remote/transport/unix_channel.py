"""Channels on one host: a Unix packet socket, with shared memory for whatever is large."""

import errno
import os
import socket
import struct
from array import array
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from xrl._forks import AtFork
from xrl.remote.system import memory, shortage
from xrl.remote.system.memory import Bytes, Descriptor, private_copy
from xrl.remote.transport import mailbox, segments
from xrl.remote.transport.channel import BYE, MAILBOX, WAKE, Channel
from xrl.remote.transport.event_loop import EventLoop
from xrl.remote.transport.framing import SMALL_MESSAGE

#: The most descriptors that one message may carry, besides its segment.
MAX_BLOBS = 64

# kind, flags, segment slot, number
_HEADER = struct.Struct("<BBBQ")
_IN_SEGMENT, _NEW_SEGMENT, _WANTS_WAKE = 1, 2, 4
_BODY = slice(_HEADER.size, None)
_PACKET = _HEADER.size + SMALL_MESSAGE
_ANCILLARY = socket.CMSG_SPACE(4 * (MAX_BLOBS + 1))
_CLOEXEC, NO_SIGPIPE = int(socket.MSG_CMSG_CLOEXEC), int(socket.MSG_NOSIGNAL)
_TRUNCATED = int(socket.MSG_TRUNC | socket.MSG_CTRUNC)
_TRIM_EVERY = 2.0
#: A channel that is read this many times in a row, with no sleep, offers its peer a mailbox.
_MAILBOX_AFTER = 32
# The numbers of a MAILBOX message. The first has the descriptor. Counting begins after the second.
_OFFER, _ACCEPT = 0, 1

#: A forked child that kept a socket open would hide our death from our peers.
close_on_fork = AtFork[socket.socket](in_child=socket.socket.close).add


def _packet_socket() -> socket.socket:
    return socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK)


def socket_pair() -> tuple[socket.socket, Descriptor]:
    """Our end of a new connection, and the end to give to a child."""
    ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    return ours, Descriptor(theirs.detach())


def packet(kind: int, body: bytes) -> bytes:
    """One small message as it travels, for a process that has no event loop."""
    return _HEADER.pack(kind, 0, 0, 0) + body


def receive_blocking(sock: socket.socket) -> tuple[bytes, list[int]] | None:
    """The body and descriptors of one small message, or None at the end. Needs no event loop."""
    data, fds, _, _ = socket.recv_fds(sock, _PACKET, MAX_BLOBS)
    return (data[_BODY], fds) if data else None


class UnixChannel(Channel):
    """Owns a socket, its shared segments and its outbox. `connect` and `listen` make it."""

    local = True

    def __init__(self, loop: EventLoop, sock: socket.socket) -> None:
        super().__init__()
        sock.setblocking(False)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 20)
        close_on_fork(sock)
        self._loop, self._sock, self._fd = loop, sock, sock.fileno()
        self._outgoing, self._incoming = segments.Outgoing(), segments.Incoming()
        self._outbox: deque[tuple[Any, ...]] = deque()
        self._awaits_room = self._trimming = False
        self._single_reads = 0
        self._mail_out: mailbox.Sender | None = None
        self._mail_in: mailbox.Receiver | None = None
        self._offered: mailbox.Receiver | None = None
        self._may_offer = loop.polls and memory.HAS_ORDERED_WRITES
        loop.watch(self._fd, self._on_ready)

    def send(
        self,
        kind: int,
        number: int = 0,
        body: Bytes = b"",
        buffers: Sequence[Bytes] = (),
        blobs: Sequence[Any] = (),
    ) -> None:
        if not (buffers or blobs) and self.send_atomically(kind, number, body):
            return
        if self._mail_out is not None:
            self._mail_out.sent += 1
        if self._outbox or not self._try_send(kind, number, body, buffers, blobs):
            try:
                self._outbox.append((kind, number, body, [*map(private_copy, buffers)], blobs))
            except (OSError, MemoryError) as error:
                self._stop_sending(error)

    def send_atomically(self, kind: int, number: int, body: Bytes) -> bool:
        if self._outbox or len(body) > SMALL_MESSAGE:
            return False
        packet, mail = _HEADER.pack(kind, 0, 0, number) + body, self._mail_out
        if mail is not None and mail.post(packet):
            return True
        try:
            self._sock.send(packet, NO_SIGPIPE)
        except OSError as error:  # `_try_send` meets it again, and deals with it
            if error.errno is None:  # a signal handler's TimeoutError
                raise
            if mail is not None:
                mail.sent -= 1
            return False
        return True

    def _try_send(self, kind: int, number: int, body: Bytes, buffers: Any, blobs: Any) -> bool:
        """False if the message cannot leave yet. It then waits in the outbox for `_flush`."""
        try:
            if buffers or len(body) > SMALL_MESSAGE:
                return self._send_large(kind, number, [body, *buffers], blobs)
            self._send_with(_HEADER.pack(kind, 0, 0, number) + body, blobs)
        except BlockingIOError:
            self._await_room(True)
            return False
        except ConnectionError:
            pass  # reading finds the end, after the peer's last messages
        except OSError as error:
            if error.errno == errno.ETOOMANYREFS:  # too many descriptors are in transit
                self._loop.later(0.01, self._flush)
                return False
            self._stop_sending(error)
        return True

    def _stop_sending(self, error: BaseException) -> None:
        """A message is lost, so none may follow. Break soon, since `send` runs no callbacks."""
        reason = self._reason("sending failed", error)
        _send_bye(self._sock, self._bye_reason)
        with suppress(OSError):
            self._sock.shutdown(socket.SHUT_WR)
        self._loop.soon(lambda: self.fail(reason))

    def _send_with(self, packet: bytes, files: Sequence[Descriptor]) -> None:
        rights = (socket.SOL_SOCKET, socket.SCM_RIGHTS, array("i", [file.fd for file in files]))
        self._sock.sendmsg([packet], [rights] if files else [], NO_SIGPIPE)

    def _send_large(self, kind: int, number: int, parts: list[Bytes], blobs: Sequence[Any]) -> bool:
        if self.closed:
            return True
        if self._outgoing.full():
            self._await_room(False)
            return False  # the message that took the last segment asked for a WAKE
        slot, new = self._outgoing.write(parts, self._wake_peer)
        flags = _IN_SEGMENT | _NEW_SEGMENT * bool(new) | _WANTS_WAKE * self._outgoing.full()
        header = _HEADER.pack(kind, flags, slot, number)
        try:
            self._send_with(header, [*blobs, new] if new else blobs)
        except OSError:
            self._outgoing.not_sent(slot)
            raise
        self._outgoing.sent(slot)
        if not self._trimming:
            self._trim()
        return True

    def _wake_peer(self, progress: bytes = b"") -> None:
        with suppress(OSError):  # if the socket is full, its contents wake the peer
            self._sock.send(packet(WAKE, progress), NO_SIGPIPE)

    def _trim(self) -> None:
        self._trimming = self._outgoing.trim()
        if self._trimming:
            self._loop.later(_TRIM_EVERY, self._trim)

    def _await_room(self, wanted: bool) -> None:
        if wanted != self._awaits_room:
            self._awaits_room = wanted
            self._loop.watch_writable(self._fd, wanted)

    def _flush(self) -> None:
        while self._outbox and self._try_send(*self._outbox[0]):
            self._outbox.popleft()
        if not self._outbox and not self.closed:
            self._await_room(False)

    def _on_ready(self) -> None:
        if self._mail_in is not None and self._mail_in.has_message():
            self._receive_posted(self._mail_in)
        elif self._single_reads:
            self._single_reads -= 1
            self._receive()
        elif self._receive() and not self._receive_many(256):
            # Learning that the socket is empty costs as much as a message. So after a fruitless
            # try, the next few events read one message each.
            self._single_reads = 15
        if repeats := self._loop.count_repeats(self._fd):
            if self._mail_in is not None:
                self._loop.open_mailbox(self._mail_in)
            elif repeats >= _MAILBOX_AFTER and self._may_offer and not self.closed:
                self._offer_mailbox()
        if self._outbox:
            self._flush()

    def _offer_mailbox(self) -> None:
        self._may_offer = False
        with suppress(OSError):  # out of descriptors or memory, so the socket carries everything
            file = mailbox.create(_PACKET)
            self._offered = mailbox.Receiver(file, self._fd)
            self._send_uncounted(_OFFER, [file])

    def _on_mailbox(self, number: int, files: Sequence[Descriptor]) -> None:
        if number == _ACCEPT:
            self._mail_in = self._offered
        elif files and self._mail_out is None:
            with suppress(OSError):  # the offer is then never accepted
                sender = mailbox.Sender(files[0], self._wake_peer)
                self._send_uncounted(_ACCEPT, [])
                self._mail_out = sender

    def _send_uncounted(self, number: int, files: Sequence[Descriptor]) -> None:
        if self._outbox or not self._try_send(MAILBOX, number, b"", (), files):
            self._outbox.append((MAILBOX, number, b"", (), files))

    def _receive_posted(self, mail: mailbox.Receiver) -> None:
        try:
            data = mail.read()
            mail.next += 1
            kind, _, _, number = _HEADER.unpack_from(data)
            self.on_message(kind, number, data[_BODY], (), ())
        except BaseException as error:
            self.reject(error)

    def drain(self) -> None:
        self._receive_many(1 << 20)
        if self._mail_in is not None and self._mail_in.has_message():
            self._receive_posted(self._mail_in)

    def _receive_many(self, limit: int) -> int:
        count = 0
        while count < limit and self._receive():
            count += 1
        return count

    def _receive(self) -> bool:
        try:
            data, ancillary, received_flags, _ = self._sock.recvmsg(_PACKET, _ANCILLARY, _CLOEXEC)
        except BlockingIOError:
            return False
        except ConnectionResetError:
            return True  # reported once, ahead of the messages that are still queued
        except OSError as error:
            self.fail(self._reason("receiving failed", error))
            return False
        try:
            files: Sequence[Descriptor] = ()
            if ancillary:
                files = [Descriptor.adopt(fd) for fd in array("i", ancillary[0][2])]
            if (mail := self._mail_in) is not None and mail.has_message():  # it was sent first
                self._receive_posted(mail)
                if self.closed:
                    return False
            if not data or data[0] == BYE:
                self.on_bye(data[_BODY])
                return False
            if data[0] == MAILBOX:  # also if there was no room for its descriptor
                self._on_mailbox(_HEADER.unpack_from(data)[3], files)
                return True
            if received_flags & _TRUNCATED:
                if received_flags & socket.MSG_CTRUNC and len(files) <= MAX_BLOBS:
                    raise OSError(errno.EMFILE, "a descriptor could not be received")
                raise ValueError("a message was too long")
            kind, flags, slot, number = _HEADER.unpack_from(data)
            if mail is not None and kind != WAKE:
                mail.next += 1
            if flags:
                new = files[-1] if flags & _NEW_SEGMENT else None
                body, *buffers = self._incoming.read(slot, new)
                if flags & _WANTS_WAKE:
                    self._wake_peer()
                self.on_message(kind, number, body, buffers, files[:-1] if new else files)
            elif kind != WAKE:
                self.on_message(kind, number, data[_BODY], (), files)
            elif len(data) > _HEADER.size:
                self._incoming.on_progress(data[_BODY])
        except BaseException as error:
            self.reject(error)
        return not self.closed

    def _release(self) -> None:
        self._outbox.clear()
        if self._mail_in is not None:
            self._mail_in.discard()
        self._mail_in = self._mail_out = self._offered = None
        self._loop.unwatch(self._fd)
        if self._bye_reason:
            _send_bye(self._sock, self._bye_reason)
        self._sock.close()
        self._outgoing, self._incoming = segments.Outgoing(), segments.Incoming()


def _send_bye(sock: socket.socket, reason: bytes) -> None:
    with suppress(OSError):
        sock.send(packet(BYE, reason), NO_SIGPIPE)


def connect(loop: EventLoop, path: str) -> UnixChannel | None:
    """A channel to `path`, or None if nothing on this host listens there for us."""
    sock = _packet_socket()
    if sock.connect_ex(path):
        sock.close()
        return None
    return UnixChannel(loop, sock)


def listen(loop: EventLoop, path: str, accept: Callable[[Channel], None]) -> None:
    """Accept channels at `path` for the rest of this process's life."""
    sock = close_on_fork(_packet_socket())
    sock.bind(path)
    sock.listen(socket.SOMAXCONN)

    # Without a descriptor to accept it with, a caller could not be told, and would wait for ever.
    spare = [os.open(os.devnull, os.O_RDONLY)]

    def refuse(error: OSError) -> None:
        with suppress(OSError, IndexError):
            os.close(spare.pop())
            with sock.accept()[0] as caller:
                _send_bye(caller, (shortage.explain(error) or "").encode())
        with suppress(OSError):
            spare.append(os.open(os.devnull, os.O_RDONLY))

    def on_ready() -> None:
        try:
            accept(UnixChannel(loop, sock.accept()[0]))
        except BlockingIOError:
            pass
        except OSError as error:  # then pause, or a waiting caller could keep us spinning
            refuse(error)
            loop.unwatch(sock.fileno())
            loop.later(0.1, lambda: loop.watch(sock.fileno(), on_ready))

    loop.watch(sock.fileno(), on_ready)
