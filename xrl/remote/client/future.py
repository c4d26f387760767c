"""The result of a call, now or later."""

import pickle
import socket
from collections.abc import Callable, Generator, Sequence
from contextlib import AbstractContextManager, suppress
from typing import Any, Generic, NoReturn, Protocol, TypeVar

from xrl.remote.client.failure import Failure, RaisedInActor
from xrl.remote.client.options import check_timeout
from xrl.remote.client.output import run_logged
from xrl.remote.exceptions import CallCancelledError, FutureObjectEmpty
from xrl.remote.protocol.call_messages import CANCELLED, ERROR, METHOD, RESULT
from xrl.remote.serialize import blobs
from xrl.remote.serialize.blobs import Storage
from xrl.remote.serialize.pickle_diagnosis import undecodable
from xrl.remote.system.interrupts import call_locked
from xrl.remote.system.memory import Bytes

T = TypeVar("T")
#: What reading an attribute gives if it turns out to be a method.
IS_METHOD = object()


class FutureSource(Protocol):
    """What a future needs from whatever will settle it: `Calls`, or an inline actor."""

    @property
    def label(self) -> str: ...
    @property
    def lock(self) -> AbstractContextManager[Any]: ...
    @property
    def is_self(self) -> bool: ...
    def wait(self, ready: Callable[[], object], timeout: float | None) -> bool: ...
    def awaiting(self, ready: Callable[[], object]) -> AbstractContextManager[None]: ...
    def cancel(self, future: "Future[Any]") -> None: ...
    def call_back(
        self, future: "Future[Any]", callback: Callable[[Any], object], at_once: bool = False
    ) -> None: ...


class Future(Generic[T]):
    """A call's result. It may be read any number of times, from any thread."""

    __slots__ = (
        "__weakref__", "_after", "_copy", "_cost", "_done", "_failure", "_keep", "_listeners",
        "_name", "_number", "_pickled", "_source", "_value",
    )  # fmt: skip

    def __init__(self, source: FutureSource, name: str, keep: object) -> None:
        self._source, self._name = source, name
        #: The handle and the `Ref`s, which must outlive the call.
        self._keep = keep
        self._done = False
        self._failure: Failure | None = None
        #: The result's pickle, buffers and blobs, until `get` turns them into `_value`.
        self._pickled: tuple[Bytes, Sequence[Bytes], Sequence[Storage]] | None = None
        self._listeners: list[Callable[[Future[T]], object]] | None = None
        self._number = self._cost = 0
        self._copy: Future[T] | None = None
        #: In an actor: a call to that actor itself, which must finish before this one can.
        self._after: Future[Any] | None = None

    def _settle(
        self,
        kind: int,
        body: Bytes = b"",
        buffers: Sequence[Bytes] = (),
        host: str = "",
        stored: Sequence[Storage] = (),
    ) -> None:
        """Take the actor's reply. `host` is for the message of an error."""
        if kind == RESULT:
            self._pickled = body, buffers, stored
        elif kind == METHOD:
            self._value: Any = IS_METHOD
        elif kind == CANCELLED:
            message = f"{self._describe()} was cancelled."
            self._failure = Failure(CallCancelledError, message, quiet=True)
        elif self._failure is None:
            where = f"{self._name} of {self._source.label}{host and f' on {host}'}"
            self._failure = RaisedInActor(body, where)
        if (copy := self._copy) is not None:
            self._copy, copy._failure = None, self._failure
            copy._settle(ERROR if self._failure else RESULT, body, buffers, host, stored)
        self._done, self._keep = True, None
        if self._listeners:
            listeners, self._listeners = self._listeners, None
            for listener in listeners:
                listener(self)

    def _fail(self, failure: Failure) -> None:
        self._failure = failure
        self._settle(ERROR)

    def _listen(self, listener: "Callable[[Future[T]], object]") -> None:
        """Call `listener` once settled. Both happen under the source's lock."""
        if self._done:
            listener(self)
        elif self._listeners is None:
            self._listeners = [listener]
        else:
            self._listeners.append(listener)

    def _is_done(self) -> bool:
        return self._done

    def _unread_copy(self) -> "Future[T] | None":
        """A future whose result stays pickled, to be passed on. None if `get` has unpickled it."""
        self.done()  # which takes in a reply that has arrived
        return call_locked(self._source.lock, self._copy_unread)

    def _copy_unread(self) -> "Future[T] | None":
        copy: Future[T] = Future(self._source, self._name, None)
        if not self._done:
            copy._after = self._own_call()
            self._copy = self._copy or copy
            return self._copy
        copy._done, copy._failure, copy._pickled = True, self._failure, self._pickled
        return copy if copy._failure or copy._pickled else None

    def _own_call(self) -> "Future[Any] | None":
        """The unfinished call of this actor to itself that this future is, or must wait for."""
        return next(
            (f for f in (self._after, self) if f and not f._done and f._source.is_self), None
        )

    def _source_to_wait_on(self) -> FutureSource:
        """An actor's link to itself knows whether a wait could ever end."""
        own = self._after and self._own_call()
        return own._source if own and not own.done() else self._source

    def _wait(self, timeout: float | None) -> None:
        if timeout is not None:
            check_timeout(timeout)
        if not self._source_to_wait_on().wait(self._is_done, timeout):
            waited = f" within {timeout:g} s" if timeout else " yet"
            raise FutureObjectEmpty(f"{self._describe()} has not finished{waited}. It goes on.")

    def get(self, block: bool = True, timeout: float | None = None) -> T:
        """The result, or raise the call's error.

        Raises `FutureObjectEmpty` after `timeout` seconds, or at once if `block` is False.
        """
        if not self._done:
            self._wait(timeout if block else 0)
        if self._failure is not None:
            raise self._failure.error()
        if (pickled := self._pickled) is not None:
            try:
                body, buffers, stored = pickled
                self._value = (
                    blobs.loads(*pickled) if stored else pickle.loads(body, buffers=buffers)
                )
            except TimeoutError:  # from the program's own signal handler, not from pickle
                raise
            except Exception as error:
                is_missing = isinstance(error, ModuleNotFoundError)
                remedy = " Install that here too, or return plain data." if is_missing else ""
                raise undecodable(error, f"The caller on {socket.gethostname()}", remedy) from error
            self._pickled = None
        return self._value  # type: ignore[no-any-return]

    def _describe(self) -> str:
        return f"{self._name}() on {self._source.label}"

    def get_nowait(self) -> T:
        """`get(block=False)`."""
        return self.get(block=False)

    def result(self, timeout: float | None = None) -> T:
        """`get`, under the name that `concurrent.futures` uses."""
        return self.get(timeout=timeout)

    def exception(self, timeout: float | None = None) -> BaseException | None:
        """Wait as `get` does. Gives the error that it would raise, or None."""
        if not self._done:
            self._wait(timeout)
        try:
            self.get()
        except Exception as error:
            return error.with_traceback(None)
        return None

    def done(self) -> bool:
        """Whether the call has finished, failed or been cancelled."""
        return self._done or self._source.wait(self._is_done, 0)

    def empty(self) -> bool:
        """`not done()`, under PARL's name."""
        return not self.done()

    def cancel(self) -> bool:
        """Withdraw the call if it has not started. True means that it never will."""
        if not self._done:
            self._source.cancel(self)
        return self._failure is not None and self._failure.kind is CallCancelledError

    def add_done_callback(self, callback: "Callable[[Future[T]], object]") -> None:
        """Call `callback(future)` when it is done: on a side thread, or here if it already is."""
        if not callable(callback):
            raise TypeError(f"add_done_callback needs a function, not {callback!r}.")
        if not self._done:
            self._source.call_back(self, callback)
        else:
            run_logged(lambda: callback(self))

    def __await__(self) -> Generator[Any, None, T]:
        if not self._done:
            import asyncio

            loop, done = asyncio.get_running_loop(), asyncio.Event()

            def wake(_: object) -> None:
                with suppress(RuntimeError):  # the loop has closed
                    loop.call_soon_threadsafe(done.set)

            with self._source_to_wait_on().awaiting(self._is_done):
                self._source.call_back(self, wake, at_once=True)
                yield from done.wait().__await__()
        return self.get()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Future can only be a top-level argument; elsewhere, send future.get()")

    def __repr__(self) -> str:
        state = "failed" if self._failure else "done" if self._done else "pending"
        return f"<Future of {self._describe()}, {state}>"
