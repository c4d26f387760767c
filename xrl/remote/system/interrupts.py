"""Holds the program's signal handlers back while the main thread moves a message.

The thread that waits for a reply also reads it. An exception from a handler, such as Ctrl-C's,
between reading a message and filing it would lose the message, so those few microseconds run
between `hold` and `release`. Blocking waits are never covered.
"""

import _signal  # type: ignore[import-not-found]  # `signal` wraps it in enums, at 10 times the cost
import os
import sys
import threading
from _thread import get_ident
from typing import Any

#: Those whose handlers commonly raise. Each one more is a look-up on the path of every call.
_SIGNALS = [getattr(_signal, f"SIG{name}") for name in ("INT", "TERM", "HUP", "ALRM", "USR1")]
_main = threading.main_thread().ident
_holding = False
_arrived: list[tuple[Any, int]] = []
# The handlers as last seen, and for those in Python, their signals and stand-ins.
_known: tuple[list[Any], list[tuple[int, "_StandIn"]]] = [], []


class _StandIn:
    """Outside a hold it acts as the handler, so it does no harm if an exception leaves it there."""

    def __init__(self, handler: Any) -> None:
        self.handler: Any = handler.handler if type(handler) is _StandIn else handler

    def __call__(self, number: int, frame: object) -> None:
        if _holding:
            _arrived.append((self.handler, number))
        else:
            self.handler(number, frame)


def hold() -> Any:
    """Start holding signals back. Give the result to `release`."""
    global _holding, _known
    if _holding or get_ident() != _main:
        return None
    if (handlers := [*map(_signal.getsignal, _SIGNALS)]) != _known[0]:
        pairs = zip(_SIGNALS, handlers, strict=True)
        _known = handlers, [(number, _StandIn(each)) for number, each in pairs if callable(each)]
    held = _known[1]
    for number, stand_in in held:
        _signal.signal(number, stand_in)
    _holding = True
    return held


def release(held: Any) -> None:
    """Put the program's own handlers back, and run those whose signals came meanwhile."""
    global _holding
    if held is not None:
        _holding = False
        try:
            for number, stand_in in held:
                _signal.signal(number, stand_in.handler)
        finally:
            if _arrived:
                _deliver()


def _deliver() -> None:
    # Not by raising the signal again, which asyncio's wake-up descriptor would count twice.
    handler, number = _arrived.pop(0)
    try:
        handler(number, sys._getframe())
    finally:
        if _arrived:
            _deliver()


def disable() -> None:
    """For processes that have no terminal."""
    global _main
    _main = None


def _after_fork() -> None:
    global _main, _holding
    _main, _holding = get_ident(), False
    _arrived.clear()


os.register_at_fork(after_in_child=_after_fork)
