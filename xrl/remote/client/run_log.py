"""What a process has reported of its runs, and sending that to the master once a second."""

import re
import sys
import threading
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from math import inf
from time import monotonic
from typing import TYPE_CHECKING

from xrl.remote.client.output import log
from xrl.remote.protocol import master_messages as m
from xrl.remote.protocol.master_messages import MAX_METRICS, MAX_NAME, MAX_RUNS, RunState
from xrl.remote.protocol.series import Series
from xrl.remote.settings import printable
from xrl.remote.system.interrupts import locked

if TYPE_CHECKING:
    from xrl.remote.master_connection import MasterConnection
    from xrl.remote.transport.event_loop import EventLoop

_SEND_EVERY = 1.0
#: A master that had no room for a run may have some later, and then needs all of it.
_SEND_WHOLE_EVERY = 60.0
#: The speed is taken over this many sends.
_SPEED_SENDS = 20
_IS_SCORE = re.compile("reward|return|score", re.IGNORECASE)

#: The run that `xrl.report` adds to, and that new actors belong to, if not the process's own.
active_run: "ContextVar[RunLog | None]" = ContextVar("active_run", default=None)


def _short(text: object, limit: int = m.MAX_TEXT) -> str:
    return printable(str(text)[:limit])


class RunLog:
    """Owns one run's description and thinned history. Any thread may call it."""

    def __init__(self, run_id: str, name: str = "", actor: str = "") -> None:
        self.id, self.state = run_id, RunState.RUNNING
        #: What sends it, once something does.
        self.sender: RunSender | None = None
        #: The share of its work that is done, if that is known; and its seconds in each phase.
        self.fraction: float | None = None
        self.phases: dict[str, float] = {}
        self._info = m.RunInfo(_short(name), actor=actor)
        self.lock = threading.RLock()  # a signal handler may report too
        self._series: dict[str, Series] = {}
        self._changed: set[str] = set()
        self._metric = self._note = ""
        self._began, self._whole_at = monotonic(), -inf
        self._step = self._seconds = 0.0
        self._sent_at: deque[tuple[float, float]] = deque(maxlen=_SPEED_SENDS)  # steps and seconds
        self._first: tuple[float, float] | None = None
        self._is_changed, self._has_warned = True, False

    @contextmanager
    def activated(self) -> Iterator[None]:
        token = active_run.set(self)
        try:
            yield
        finally:
            active_run.reset(token)

    @locked
    def describe(self, name: str, algorithm: str, env: str, settings: Mapping[str, object]) -> None:
        listed = [*settings.items()][: m.MAX_SETTINGS]
        texts = {_short(key): _short(value) for key, value in listed}
        self._info = m.RunInfo(_short(name), _short(algorithm), _short(env), settings=texts)
        self.mark_unsent()

    @locked
    def add(self, step: float, names: Iterable[str], values: Iterable[float]) -> None:
        self._step, self._is_changed = step, True
        self._seconds = seconds = monotonic() - self._began
        self._first = self._first or (step, seconds)
        for name, value in zip(names, values, strict=True):
            if series := self._series.get(name) or self._new_series(name):
                series.add(step, seconds, value)
                self._changed.add(name)

    def _new_series(self, name: str) -> Series | None:
        if len(self._series) >= MAX_METRICS or len(name) > MAX_NAME or name != printable(name):
            if not self._has_warned:
                self._has_warned = True
                log.warning(
                    "The dashboard leaves out the metric %.100r, and others like it. A run can "
                    "have %d, each with a name of up to %d characters of valid text.",
                    *(name, MAX_METRICS, MAX_NAME),
                )
            return None
        if not self._metric or (_IS_SCORE.search(name) and not _IS_SCORE.search(self._metric)):
            self._metric = name
        return self._series.setdefault(name, Series())

    @locked
    def set_state(self, state: RunState, note: str = "") -> None:
        self.state, self._note, self._is_changed = state, _short(note, m.MAX_NOTE), True

    def end(self, error: BaseException | None = None) -> None:
        """If it is running, it has finished, or with `error` it was stopped or has failed."""
        if self.state is not RunState.RUNNING:
            return
        if error is None:
            self.set_state(RunState.FINISHED)
        else:
            state = RunState.FAILED if isinstance(error, Exception) else RunState.STOPPED
            self.set_state(state, f"{type(error).__name__}: {error}".removesuffix(": "))

    def mark_unsent(self) -> None:
        self._whole_at, self._is_changed = -inf, True

    @locked
    def take_update(self, user: str, program: str) -> m.RunUpdate | None:
        if not self._is_changed:
            return None
        if whole := monotonic() - self._whole_at > _SEND_WHOLE_EVERY:
            self._whole_at, self._info.user, self._info.program = monotonic(), user, program
        names = [name for name in self._series if whole or name in self._changed]
        metrics = {name: self._series[name].take(whole) for name in names}
        self._changed, self._is_changed = set(), False
        progress = m.RunProgress(
            *(self.state, self._note, self._step, self._seconds, self._speed()),
            *(self.fraction, dict(self.phases), self._metric),
        )
        return m.RunUpdate(self.id, progress, metrics, self._info if whole else None)

    def _speed(self) -> float | None:
        """Steps a second: lately, or for a run that is over, since its first report."""
        if self._first is None:
            return None
        if not self._sent_at:
            self._sent_at.append(self._first)
        step, seconds = self._sent_at[0] if self.state is RunState.RUNNING else self._first
        self._sent_at.append((self._step, self._seconds))
        if self._step < step or self._seconds <= seconds:
            return None
        return (self._step - step) / (self._seconds - seconds)


class RunSender:
    """Owns a client's list of runs. Its event loop sends them, so a report never waits."""

    def __init__(
        self, loop: "EventLoop", master: "MasterConnection", user: str, program: str
    ) -> None:
        self._loop, self._master, self._holder = loop, master, (_short(user), _short(program))
        self._runs: dict[str, RunLog] = {}

    def add(self, run: RunLog) -> None:
        run.sender = self
        self._loop.soon(lambda: self._add(run))

    def _add(self, run: RunLog) -> None:
        if not self._runs:
            self._loop.every(_SEND_EVERY, self._send)
        run.mark_unsent()
        self._runs[run.id] = run
        if len(self._runs) > MAX_RUNS:
            ended = (each for each in self._runs.values() if each.state is not RunState.RUNNING)
            dropped = next(ended, None) or next(iter(self._runs.values()))
            self._runs.pop(dropped.id).sender = None  # its next report adds it again

    def _send(self) -> None:
        for run in list(self._runs.values()) if self._master.connected else ():
            if update := run.take_update(*self._holder):
                self._master.send(update)

    def on_new_connection(self) -> None:
        """The master may be a new one, or have missed the last updates."""
        for run in self._runs.values():
            run.mark_unsent()

    def close(self) -> None:
        """Under the loop's lock, when the process ends or disconnects."""
        self._loop.run_soon_actions()
        # Python sets this as it prints the exception that ends a script. A prompt has `ps1`.
        error = None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
        for run in self._runs.values():
            run.end(error)
        self._send()
