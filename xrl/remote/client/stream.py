"""The items of an actor's generator method, as they arrive."""

from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Generic, NoReturn, Protocol, TypeVar

from xrl.remote.client.future import Future, FutureSource
from xrl.remote.protocol.call_messages import PICKLED_NONE, RESULT, size
from xrl.remote.serialize.blobs import Storage
from xrl.remote.system.interrupts import call_locked
from xrl.remote.system.memory import Bytes

T = TypeVar("T")


class StreamSource(FutureSource, Protocol):
    def request_items(self, call: "StreamCall") -> None:
        """The reader wants the next item."""

    def drop_stream(self, call: "StreamCall") -> None:
        """Close the generator. A finalizer calls this, so it must not wait for a lock."""


class StreamCall(Future[None]):
    """The future of a generator's end, with the items that arrived before that."""

    __slots__ = ("_arrival", "items", "read")

    def __init__(self, source: StreamSource, name: str, keep: object) -> None:
        super().__init__(source, name, keep)
        self.items: deque[Future[Any]] = deque()
        #: The sizes of the items that have been read since the job was last told.
        self.read: list[int] = []
        self._arrival: Future[None] | None = None
        self._listen(StreamCall._announce)  # type: ignore[arg-type]

    def add(self, body: Bytes, buffers: Sequence[Bytes], stored: Sequence[Storage]) -> None:
        item: Future[Any] = Future(self._source, self._name, None)
        item._settle(RESULT, body, buffers, "", stored)
        item._cost = size(body, buffers)
        self.items.append(item)
        self._announce()

    def next_arrival(self) -> Future[None]:
        """What `async for` awaits. It is done as soon as there is news."""
        arrival = self._arrival = self._arrival or Future(self._source, self._name, None)
        arrival._after = self._after
        if self.has_news():
            self._announce()
        return arrival

    def _announce(self) -> None:
        if (arrival := self._arrival) is not None:
            self._arrival = None
            arrival._settle(RESULT, PICKLED_NONE)

    def has_news(self) -> bool:
        return self._done or bool(self.items)


class Stream(Generic[T]):
    """What a call of a generator method gives. Read it with `for` or `async for`.

    The generator is closed by `close()`, at the end of a `with` block, or when this is dropped.
    """

    def __init__(self, source: StreamSource, call: StreamCall) -> None:
        self._source, self._call = source, call
        self._is_closed = False

    def __iter__(self) -> "Stream[T]":
        return self

    def __next__(self) -> T:
        call = self._call
        while not self._is_closed:
            self._source.request_items(call)
            if not call.has_news():
                call._source_to_wait_on().wait(call.has_news, None)
            if item := self._take():
                return item.get()
        raise StopIteration

    def __aiter__(self) -> "Stream[T]":
        return self

    async def __anext__(self) -> T:
        call = self._call
        while not self._is_closed:
            self._source.request_items(call)
            if not call.has_news():
                await call_locked(self._source.lock, call.next_arrival)
            if item := self._take():
                return item.get()
        raise StopAsyncIteration

    def _take(self) -> Future[T] | None:
        """The next item, if another reader has not taken it. After the last, the stream ends."""
        call = self._call
        has_ended = call._done  # first, since items can arrive until then
        with suppress(IndexError):
            item = call.items.popleft()
            call.read.append(item._cost)
            return item
        if has_ended and not self._is_closed:
            self._is_closed = True
            if call._failure is not None:
                raise call._failure.error()
        return None

    def close(self) -> None:
        """Drop the unread items, and close the generator before this process's later calls."""
        if not self._is_closed:
            self._is_closed = True
            self._call.items.clear()
            if not self._call._done:
                self._source.drop_stream(self._call)

    __del__ = close

    def __enter__(self) -> "Stream[T]":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a stream cannot leave its process; pass the actor, and call it there")

    def __repr__(self) -> str:
        return f"<Stream of {self._call._describe()}>"
