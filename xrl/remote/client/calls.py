"""The calls that one process has open to one actor: sent in order, once each, and all settled."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from xrl.remote.client.future import Failure, Future
from xrl.remote.client.ref import Request
from xrl.remote.system import memory
from xrl.remote.system.memory import Descriptor
from xrl.remote.transport.channel import CALL_OVERHEAD, CANCEL, Channel

#: Bytes of unanswered calls that a job may be made to hold. Each reply gives its share back.
WINDOW = 128 << 20
#: A blob costs the job a descriptor rather than bytes.
_BLOB_COST = 2 << 20
#: Bytes of calls waiting in the caller at which it is warned, and how often they are counted.
_LONG_BACKLOG, _COUNT_EVERY = 256 << 20, 32 << 20


def window_for(max_memory: float | None) -> int:
    """Calls to an actor with a limit mostly wait in their callers. One is always let through."""
    return WINDOW if max_memory is None else int(min(max_memory * 2**20 / 64 + 1, WINDOW))


def _size(request: Request) -> int:
    return len(request[0]) + sum(map(len, request[1])) + CALL_OVERHEAD


class Calls:
    def __init__(self, are_on_host: Callable[[Sequence[Descriptor]], bool]) -> None:
        self.channel: Channel | None = None
        self.sent: dict[int, Future[Any]] = {}
        self.unsent: deque[tuple[Future[Any], int, Request]] = deque()
        self.in_flight = 0
        #: 0 holds every new call back, for the actor's next incarnation.
        self.window = WINDOW
        #: Numbers of the calls that the job has been asked to cancel, until it answers.
        self.cancelling: set[int] = set()
        self._last_number = self._uncounted = 0
        self._are_on_host = are_on_host

    def send(self, channel: Channel, future: Future[Any], kind: int, request: Request) -> None:
        body, buffers, blobs = request
        future._number = self._last_number = number = self._last_number + 1
        future._cost = cost = len(body) + CALL_OVERHEAD
        if buffers or blobs:
            future._cost = cost = cost + sum(map(len, buffers)) + len(blobs) * _BLOB_COST
        self.in_flight += cost
        self.sent[number] = future
        channel.send(kind, number, body, buffers, blobs)

    def long_backlog(self, request: Request) -> int:
        """Called before `add`. Now and then: the bytes of the unsent calls, if that is a lot."""
        self._uncounted += _size(request)
        if self._uncounted < _COUNT_EVERY:
            return 0
        backlog = sum(_size(unsent) for _, _, unsent in self.unsent)
        self._uncounted = 0
        return backlog if backlog >= _LONG_BACKLOG else 0

    def recount(self) -> None:
        """Have the next `long_backlog` count."""
        self._uncounted = _COUNT_EVERY

    def add(self, future: Future[Any], kind: int, request: Request) -> None:
        self.unsent.append((future, kind, request))
        self.flush()
        if self.unsent and request[1]:  # the caller's arrays may change before it is sent
            copies = [memory.private_copy(buffer) for buffer in request[1]]
            self.unsent[-1] = future, kind, (request[0], copies, request[2])

    def flush(self) -> None:
        while self.unsent and (channel := self.channel) and self.in_flight < self.window:
            blobs = self.unsent[0][2][2]
            if blobs and not channel.local and not self._are_on_host(blobs):
                return
            self.send(channel, *self.unsent.popleft())

    def withdraw(self, future: Future[Any]) -> bool:
        """True if the call had not left. If it had, ask the job."""
        for index, entry in enumerate(self.unsent):
            if entry[0] is future:
                del self.unsent[index]
                self.flush()
                return True
        if self.channel is not None and self.sent.get(future._number) is future:
            self.cancelling.add(future._number)
            self.channel.send(CANCEL, future._number)
        return False

    def running(self) -> str | None:
        return next((future._name for future in self.sent.values()), None)

    def hang_up(self) -> list[Future[Any]]:
        """Close the channel, and give up every open call that is not being held back."""
        if self.channel is not None:
            self.channel.close()
        futures = list(self.sent.values())
        while self.window and self.unsent:
            futures.append(self.unsent.popleft()[0])
        self.channel, self.in_flight = None, 0
        self.sent.clear()
        self.cancelling.clear()
        return futures


def fail(futures: list[Future[Any]], failure: Failure) -> None:
    for future in futures:
        future._settle(failure)
