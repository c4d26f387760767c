"""The result of a call, now or later."""

import os
import pickle
import socket
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Generic, NoReturn, TypeVar

from xrl.remote.actor_host import undecodable
from xrl.remote.client import advice
from xrl.remote.client.options import check_timeout
from xrl.remote.client.output import log, run_logged
from xrl.remote.exceptions import CallCancelledError, FutureObjectEmpty
from xrl.remote.serialize import error_report
from xrl.remote.system.memory import Bytes

if TYPE_CHECKING:
    from xrl.remote.client.link import Link

T = TypeVar("T")


class Failure:
    """Why one or more calls failed. It is logged if it is dropped before anyone has read it."""

    progress: int | None = None

    def __init__(self, kind: type[Exception], message: str, expected: bool = False) -> None:
        self.kind, self.message, self.read = kind, message, expected
        self._pid = os.getpid()

    def error(self) -> BaseException:
        # A new one each time: a stored exception would keep its frames, and their handles, alive.
        self.read = True
        error = self.kind(self.message)
        if self.progress is not None:
            vars(error)["progress"] = self.progress
        return error

    def log_if_unread(self, getpid: Callable[[], int] = os.getpid) -> None:
        # Late in the interpreter's shutdown, this module's names are None.
        if not self.read and getpid() == self._pid and log is not None:
            self.read = True
            log.error("A call failed, and nobody read its result: %s", self.message)

    __del__ = log_if_unread


class RaisedInActor(Failure):
    """An exception from the actor's own code."""

    def __init__(self, body: Bytes, where: str) -> None:
        self._report, self._where = advice.complete(error_report.read(body)), where
        super().__init__(Exception, self._report.message(where))

    def error(self) -> BaseException:
        self.read = True
        return error_report.rebuild(self._report, self._where)


#: Still pickled, already read, or failed.
Outcome = tuple[Bytes, Sequence[Bytes]] | list[Any] | Failure


class Future(Generic[T]):
    """A call's result. It may be read any number of times, from any thread."""

    __slots__ = (
        "__weakref__",
        "_cost",
        "_keep",
        "_link",
        "_listeners",
        "_name",
        "_number",
        "_outcome",
    )

    def __init__(self, link: "Link", name: str, keep: object) -> None:
        self._link, self._name = link, name
        #: The handle and the `Ref`s, which must outlive the call.
        self._keep = keep
        self._outcome: Outcome | None = None
        self._listeners: list[Callable[[Future[T]], object]] | None = None
        self._number = self._cost = 0

    def _settle(self, outcome: Outcome) -> None:
        self._outcome, self._keep = outcome, None
        if self._listeners:
            listeners, self._listeners = self._listeners, None
            for listener in listeners:
                listener(self)

    def _listen(self, listener: "Callable[[Future[T]], object]") -> None:
        """Call `listener` once settled. Both happen under the loop's lock."""
        if self._outcome is not None:
            listener(self)
        elif self._listeners is None:
            self._listeners = [listener]
        else:
            self._listeners.append(listener)

    def _settled(self) -> bool:
        return self._outcome is not None

    def get(self, block: bool = True, timeout: float | None = None) -> T:
        """The result. Raises the call's error, or `FutureObjectEmpty` if it is not done in time."""
        if self._outcome is None:
            if timeout is not None:
                check_timeout(timeout)
            self._link.wait(self._settled, timeout if block else 0)
        outcome = self._outcome
        if type(outcome) is tuple:
            try:
                outcome = self._outcome = [pickle.loads(outcome[0], buffers=outcome[1])]
            except TimeoutError:  # a watchdog's signal handler raised it
                raise
            except Exception as error:
                is_missing = isinstance(error, ModuleNotFoundError)
                cure = " Install that here too, or return plain data." if is_missing else ""
                raise undecodable(error, "The caller", socket.gethostname(), cure) from error
        if type(outcome) is list:
            return outcome[0]  # type: ignore[no-any-return]
        if isinstance(outcome, Failure):
            raise outcome.error()
        waited = f" within {timeout:g} s" if block and timeout else " yet"
        raise FutureObjectEmpty(f"{self._describe()} has not finished{waited}. It goes on.")

    def _describe(self) -> str:
        return f"{self._name}() on {self._link.label}"

    def get_nowait(self) -> T:
        return self.get(block=False)

    def result(self, timeout: float | None = None) -> T:
        return self.get(timeout=timeout)

    def done(self) -> bool:
        return self._outcome is not None or self._link.wait(self._settled, 0)

    def empty(self) -> bool:
        return not self.done()

    def cancel(self) -> bool:
        """Withdraw the call if it has not started. True means that it never will."""
        if self._outcome is None:
            self._link.cancel(self)
        return isinstance(self._outcome, Failure) and self._outcome.kind is CallCancelledError

    def add_done_callback(self, callback: "Callable[[Future[T]], object]") -> None:
        """Call `callback(future)` when it is done: on a side thread, or here if it already is."""
        if not callable(callback):
            raise TypeError(f"add_done_callback needs a function, not {callback!r}.")
        if self._outcome is None:
            self._link.client.call_back(self, callback)
        else:
            run_logged(lambda: callback(self))

    def __await__(self) -> Generator[Any, None, T]:
        if self._outcome is None:
            import asyncio

            loop, done = asyncio.get_running_loop(), asyncio.Event()
            self._link.refuse_to_wait_for_self()

            def wake(_: object) -> None:
                with suppress(RuntimeError):  # the loop has closed
                    loop.call_soon_threadsafe(done.set)

            self._link.client.call_back(self, wake, at_once=True)
            yield from done.wait().__await__()
        return self.get()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Future cannot leave its process; send future.get() instead")

    def __repr__(self) -> str:
        failed = isinstance(self._outcome, Failure)
        state = "pending" if self._outcome is None else "failed" if failed else "done"
        return f"<Future of {self._describe()}, {state}>"
