"""Holds Ctrl-C back while the main thread moves a message.

The thread that waits for a reply also reads it. A KeyboardInterrupt between reading a message
and filing it would lose the message, so those few microseconds run between `hold` and `release`.
Blocking waits are never covered.
"""

import _signal  # type: ignore[import-not-found]  # `signal` wraps it in enums, at 10 times the cost
import os
import threading
from _thread import get_ident
from typing import Any

_main = threading.main_thread().ident
_arrived: list[int] = []


def _note(number: int, frame: object) -> None:
    _arrived.append(number)


def hold() -> Any:
    """Start holding Ctrl-C back. Give the result to `release`."""
    if get_ident() != _main or _signal.getsignal(2) is None:
        return None
    return _signal.signal(2, _note)


def release(handler: Any) -> None:
    """Put the program's own handler back, and deliver a Ctrl-C that came meanwhile."""
    if handler is not None:
        _signal.signal(2, handler)
        if _arrived:
            _arrived.clear()
            _signal.raise_signal(2)


def disable() -> None:
    """For processes that have no terminal."""
    global _main
    _main = None


def _after_fork() -> None:
    global _main
    _main = get_ident()


os.register_at_fork(after_in_child=_after_fork)
