"""Holds the program's signal handlers back while the main thread moves a message.

The thread that waits for a reply also reads it. An exception from a handler, such as Ctrl-C's,
between reading a message and handling it would lose the message, so those few microseconds run
between `hold` and `release`. A hold may span a brief poll, but never a blocking wait.
"""

import _signal  # type: ignore[import-not-found]  # `signal` wraps it in enums, at 10 times the cost
import ctypes
import functools
import os
import sys
import threading
from _thread import get_ident
from collections.abc import Callable
from typing import Any, TypeVar, cast

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])
#: Those whose handlers commonly raise. Each one more is a look-up on the path of every call.
_SIGNALS = [getattr(_signal, f"SIG{name}") for name in ("INT", "TERM", "HUP", "ALRM", "USR1")]
_main = threading.main_thread().ident
_holding = False
_arrived: list[tuple[Any, int]] = []
#: The handlers as last seen. `_held` has a wrapper for each of those that are in Python.
_known: list[Any] = []
#: The same, if none of them is the program's own.
_known_defaults: list[Any] = []
#: The C library's `struct sigaction`, as 64-bit words with room to spare, and its flags' place.
_Disposition, _HANDLER, _FLAGS = ctypes.c_uint64 * 32, 0, 17
_sigaction = ctypes.PyDLL(None).sigaction  # too brief to give up the GIL for
#: The C handler and the flags that `signal.signal` installs, once it has been seen to.
_python_handler = _python_flags = -1
_held: list["_DeferringHandler"] = []


class _DeferringHandler:
    """Defers a signal during a hold. Left installed by an exception, it calls the handler."""

    def __init__(self, number: int, handler: Any) -> None:
        self.number = number
        self.handler: Any = handler.handler if type(handler) is _DeferringHandler else handler
        self.disposition = _Disposition()
        self.words = memoryview(self.disposition).cast("B").cast("Q")
        self.is_custom = False

    def __call__(self, number: int, frame: object) -> None:
        if _holding:
            _arrived.append((self.handler, number))
        else:
            self.handler(number, frame)


def has_handlers() -> bool:
    """Whether a signal may do more in this thread than raise `KeyboardInterrupt`."""
    return get_ident() == _main and [*map(_signal.getsignal, _SIGNALS)] != _known_defaults


def hold() -> bool:
    """Start holding signals back. Give the result to `release`.

    Only the Python handlers change. `signal.signal` also overwrites a handler that C code put over
    one, such as faulthandler's, and clears SA_RESTART, so those are put back at once.
    """
    global _holding, _known, _known_defaults, _held
    if _holding or get_ident() != _main:
        return False
    if (handlers := [*map(_signal.getsignal, _SIGNALS)]) != _known:
        pairs = zip(_SIGNALS, handlers, strict=True)
        _known, _held = handlers, [_DeferringHandler(*pair) for pair in pairs if callable(pair[1])]
        if all(each.handler is _signal.default_int_handler for each in _held):
            _known_defaults = handlers
    _holding = True  # first, so that no exception comes between a swap and its repair
    try:
        _swap_handlers()  # a function, since Python 3.14 leaves that loop's end outside a `try`
    except BaseException:  # from a handler that had not been swapped yet
        _holding = False
        raise
    return True


def _swap_handlers() -> None:
    for each in _held:
        _sigaction(each.number, None, each.disposition)
        words = each.words
        each.is_custom = words[_HANDLER] != _python_handler or words[_FLAGS] != _python_flags
        _signal.signal(each.number, each)
        if each.is_custom:
            _restore_disposition(each)


def _restore_disposition(each: _DeferringHandler) -> None:
    global _python_handler, _python_flags
    replaced = _Disposition()
    _sigaction(each.number, each.disposition, replaced)
    _python_handler, _python_flags = replaced[_HANDLER], replaced[_FLAGS]


def release(held: bool) -> None:
    """Put the program's own handlers back, and run those whose signals came meanwhile."""
    global _holding
    if held and _holding:
        try:
            for each in _held:
                try:
                    _signal.signal(each.number, each.handler)
                finally:
                    if each.is_custom:
                        _sigaction(each.number, each.disposition, None)
        finally:
            _holding = False
            if _arrived:
                _deliver()


def release_early() -> None:
    """End this thread's hold early, because it is about to block."""
    if _holding and get_ident() == _main:
        release(True)


def call_locked(lock: Any, function: Callable[..., T], *args: Any) -> T:
    """`with lock: return function(*args)` for an RLock, where no hold keeps Ctrl-C away.

    Python 3.14 runs signal handlers between a `with` and its body, and the lock then stays taken.
    """
    try:
        lock.acquire()
        return function(*args)
    finally:
        try:  # noqa: SIM105  # Ctrl-C could land in `suppress`, before the release
            lock.release()
        except RuntimeError:  # Ctrl-C ended the wait for it
            pass


def locked(method: F) -> F:
    """Has a method run by `call_locked`, with its object's `lock`."""

    @functools.wraps(method)
    def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
        function = functools.partial(method, **kwargs) if kwargs else method
        return call_locked(self.lock, function, self, *args)

    return cast(F, wrapper)


def _deliver() -> None:
    # Not by raising the signal again, which asyncio's wake-up descriptor would count twice.
    handler, number = _arrived.pop(0)
    try:
        handler(number, sys._getframe())
    finally:
        if _arrived:
            _deliver()


def disable() -> None:
    """Make `hold` do nothing, in a process that has no terminal."""
    global _main
    _main = None


def _after_fork() -> None:
    global _main, _holding
    _main, _holding = get_ident(), False
    _arrived.clear()


os.register_at_fork(after_in_child=_after_fork)
