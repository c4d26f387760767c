"""Shared memory that carries one packet of a local channel or a lane, with no system call.

Both ends count their messages, whichever way those travel. While the receiver is awake, it may
*open* the mailbox: it asks for the next message by its count. The sender then *posts* that message,
which is to write it here and not to the socket. So the mailbox is used only when the socket holds
no earlier message, and the receiver keeps the order by looking here before it handles one of those.

Before it sleeps, the receiver *closes* the mailbox and then looks in it once more. The sender
posts, and then looks once more whether it is open. At least one of them sees what the other wrote,
so a message is either found or followed by a wake-up.
"""

import threading
from collections.abc import Callable

from xrl._forks import AtFork
from xrl.remote.system import memory
from xrl.remote.system.memory import Descriptor

# The 64-bit words that come before the packet. Each end writes to a cache line of its own.
_WANTED = 0  # the count of the message that the receiver asks for, or 0
_POSTED, _LENGTH = 8, 9
_HEAD = 80


def create(capacity: int) -> Descriptor:
    return memory.create("xrl-mailbox", _HEAD + capacity)


class _End:
    def __init__(self, file: Descriptor) -> None:
        view = memory.map_file(file.fd)
        self._words, self._packet = view[:_HEAD].cast("Q"), view[_HEAD:]
        _at_fork.add(self)

    def detach(self) -> None:
        self._words = memoryview(bytearray(_HEAD)).cast("Q")


# Or a forked child could post in its parent's name, and take its parent's messages.
_at_fork = AtFork(in_child=_End.detach)


def _barrier() -> None:
    """Keep later reads from passing earlier writes, by the atomic instruction that takes a lock."""
    threading.Lock().acquire()


class Sender(_End):
    """The end that posts. A message that `post` declines must go by the socket."""

    def __init__(self, file: Descriptor, wake_receiver: Callable[[], object]) -> None:
        super().__init__(file)
        self._wake_receiver = wake_receiver
        #: A message is counted before it leaves. If Ctrl-C then stops it, the count stays too high
        #: and the mailbox goes unused. A count that was too low could lose a message.
        self.sent = 0

    def post(self, packet: bytes) -> bool:
        """Count a message, and leave it here if the receiver asks for it."""
        words = self._words
        self.sent = count = self.sent + 1
        if words[_WANTED] != count:
            return False
        self._packet[: len(packet)] = packet
        words[_LENGTH] = len(packet)
        words[_POSTED] = count
        _barrier()
        if not words[_WANTED]:
            self._wake_receiver()
        return True


class Receiver(_End):
    """The other end, which a `Poller` can watch."""

    def __init__(self, file: Descriptor, socket_fd: int) -> None:
        super().__init__(file)
        self.socket_fd = socket_fd
        #: The count of the next message. Its holder adds 1 for each, also for those by socket.
        self.next = 1
        #: The count that was last asked for. Checking it first spares a look at a cold page.
        self._asked = 0

    def open(self) -> None:
        if memory.HAS_ORDERED_WRITES:
            self._words[_WANTED] = self._asked = self.next

    def close(self) -> bool:
        """False if a message has come, which must be read before this process sleeps."""
        self._words[_WANTED] = 0
        _barrier()
        return not self.has_message()

    def has_message(self) -> bool:
        return self._asked == self.next and self._words[_POSTED] == self.next

    def read(self) -> bytes:
        return self._packet[: self._words[_LENGTH]].tobytes()

    def discard(self) -> None:
        """Never have a message again."""
        self.next = -1
