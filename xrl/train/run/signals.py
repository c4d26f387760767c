"""Holds a signal back until training is between two rounds, where its state is whole."""

import os
import signal
import threading
import time
from types import FrameType
from typing import Any

_STOPPING = (signal.SIGINT, signal.SIGTERM)
_REPEAT_WINDOW = 1.0  # seconds in which a second signal is the first again, passed on by a parent


class Stopped(BaseException):
    """It unwinds as far as the `Signals` block, and there becomes what the signal meant."""


class Signals:
    """A round that takes longer than `timeout`, or a second signal, is not waited for."""

    def __init__(self, timeout: float = 5.0) -> None:
        self.stop: int | None = None
        self.saves_asked = 0
        self._timeout, self._since, self._pid = timeout, 0.0, os.getpid()
        self._before: dict[int, Any] = {}
        self._timer: threading.Timer | None = None

    def __enter__(self) -> "Signals":
        if threading.current_thread() is threading.main_thread():
            for number in (*_STOPPING, signal.SIGUSR1):
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    self._before[number] = signal.signal(number, self._on_signal)
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self.cancel_timeout()
        for number, handler in self._before.items():
            signal.signal(number, handler)
        if self.stop and isinstance(error, Stopped | None):
            try:
                self.pass_on(self.stop)
            except BaseException as meant:
                raise meant from None
            raise SystemExit(128 + self.stop) from None

    def check(self) -> None:
        if self.stop:
            raise Stopped(signal.Signals(self.stop).name)

    def pass_on(self, number: int) -> None:
        """Call the program's own handler, if it has one."""
        if callable(handler := self._before.get(number)):
            handler(number, None)

    def cancel_timeout(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        if os.getpid() != self._pid:  # an env has forked, and the signal is for its child
            signal.signal(number, self._before[number])
            signal.raise_signal(number)
        elif number not in _STOPPING:
            self.saves_asked += 1
        elif not self.stop:
            self.stop, self._since = number, time.monotonic()
            again = threading.get_ident(), number
            self._timer = threading.Timer(self._timeout, signal.pthread_kill, again)
            self._timer.start()
        elif time.monotonic() - self._since > _REPEAT_WINDOW:
            self.check()
