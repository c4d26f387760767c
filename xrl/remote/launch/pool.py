"""Keeps the wanted number of workers. It is given the time, and does no I/O of its own."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from xrl.remote import settings
from xrl.remote.launch.backend import Backend, LaunchError, Stage, State

#: Seconds from a worker's start to its joining. A cold network file system can need minutes.
JOIN_LIMIT = 300.0
#: Seconds between asking the master for its workers. One that is missing twice is given up.
ROLL_CALL = 60.0
#: Seconds for which a scheduler may fail to list our workers. A busy one does so now and then.
SILENCE_LIMIT = 120.0
_LONGEST_PAUSE = 30.0
_SHORTEST_INTERVAL = 0.2


class Report(msgspec.Struct):
    #: The number of the last request that has been taken up.
    request: int = 0
    joined: list[str] = []
    #: Whether the wanted workers have joined, and the others have gone.
    settled: bool = False
    progress: str = ""
    #: Since the last report: the workers that were lost, and those that never came.
    losses: list[str] = []
    failures: list[str] = []


@dataclass
class _Member:
    state: State
    joined: bool = False
    #: We have stopped it, or have already told of its loss.
    written_off: bool = False
    running_since: float | None = None
    was_missing: bool = False


class Pool:
    def __init__(self, backend: Backend, enlisted: Callable[[], set[str]]) -> None:
        """`enlisted` gives the ids of the master's workers."""
        self._backend, self._enlisted = backend, enlisted
        self._members: dict[str, _Member] = {}
        self._wanted = self._request = 0
        self._changed_at = self._look_at = self._start_at = self._pause = self._call_at = 0.0
        self._silent_since: float | None = None
        self._losses: list[str] = []
        self._failures: list[str] = []

    def scale(self, request: int, wanted: int, now: float) -> None:
        self._request, self._wanted = request, wanted
        self._changed_at = self._look_at = self._start_at = now
        self._pause = 0.0
        self._failures.clear()

    def step(self, now: float) -> float:
        """Do what is due, starting one worker at most. Returns when to call again."""
        try:
            if now >= self._look_at:
                # Often after a change, and seldom during a long wait or a long run.
                interval = max((now - self._changed_at) / 5, _SHORTEST_INTERVAL)
                self._look_at = now + min(interval, self._backend.interval)
                self._look(now)
            if self._is_short() and now >= self._start_at:
                self._start(now)
        except (LaunchError, OSError) as error:
            self._fail(str(error), now)
            self._look_at = max(self._look_at, now + min(self._pause, self._backend.interval))
        return min(self._look_at, self._start_at) if self._is_short() else self._look_at

    def _staying(self) -> dict[str, _Member]:
        return {worker: m for worker, m in self._members.items() if not m.written_off}

    def _is_short(self) -> bool:
        return len(self._staying()) < self._wanted and self._backend.has_room()

    def _start(self, now: float) -> None:
        self._enlisted()  # without a master, a worker would queue only to fail
        worker = settings.new_id()
        self._members[worker] = _Member(self._backend.start(worker))
        self._changed_at, self._look_at = now, min(self._look_at, now + 1)

    def _look(self, now: float) -> None:
        for worker, state in self._states(now).items():
            self._update(worker, state, now)
        self._dismiss_surplus()
        if now >= self._call_at:
            self._call_at = now + ROLL_CALL
            with suppress(OSError):  # without a master, the workers end by themselves
                self._call_the_roll(self._enlisted())
        coming = {w: m for w, m in self._staying().items() if not m.joined}
        enlisted = self._enlisted() if coming else set()
        for worker, member in coming.items():
            if worker in enlisted:
                member.joined, self._pause = True, 0.0
            elif member.running_since is not None and now - member.running_since > JOIN_LIMIT:
                self._backend.abort([worker])
                member.written_off = True
                self._fail(f"{_subject(member.state)} did not join within {JOIN_LIMIT:g} s.", now)

    def _states(self, now: float) -> dict[str, State]:
        """One failed listing must not end a launch, whose jobs would lose their places."""
        try:
            states = self._backend.states()
        except (LaunchError, OSError):
            self._silent_since = self._silent_since or now
            if now - self._silent_since > SILENCE_LIMIT:
                raise
            return {}
        self._silent_since = None
        return states

    def _call_the_roll(self, enlisted: set[str]) -> None:
        """A frozen worker keeps its allocation, so the scheduler will not tell of it."""
        for worker, member in self._staying().items():
            is_missing = member.joined and worker not in enlisted
            if is_missing and member.was_missing:
                self._backend.abort([worker])
                member.written_off = True
                self._losses.append(f"{_subject(member.state)} is silent, and is being replaced.")
            member.was_missing = is_missing

    def _update(self, worker: str, state: State, now: float) -> None:
        member = self._members[worker]
        if state.stage is not member.state.stage:
            self._changed_at = now
            member.running_since = now if state.stage is Stage.RUNNING else None
        elif state.stage is Stage.RUNNING and member.running_since is None:
            member.running_since = now
        member.state = state
        if state.stage is Stage.ENDED:
            del self._members[worker]
        if member.written_off:
            return
        if member.joined and state.stage in (Stage.ENDING, Stage.ENDED):
            member.written_off = True
            news = f"{_subject(state)} has ended, and is being replaced."
            self._losses.append(f"{news}\n{state.detail}".rstrip())
        elif state.stage is Stage.ENDED:
            words = f":\n{state.detail}" if state.detail else "."
            self._fail(f"{_subject(state)} ended before it joined{words}", now)

    def _dismiss_surplus(self) -> None:
        """Those that have not joined go first, and then the newest."""
        staying = self._staying()
        ranked = sorted(staying, key=lambda worker: not staying[worker].joined)
        for joined, dismiss in ((False, self._backend.abort), (True, self._backend.stop)):
            if surplus := [w for w in ranked[self._wanted :] if staying[w].joined is joined]:
                dismiss(surplus)
                for worker in surplus:
                    staying[worker].written_off = True

    def _fail(self, message: str, now: float) -> None:
        self._failures.append(message)
        if now >= self._start_at:  # failures that come together count as one
            self._pause = min(max(2 * self._pause, 1), _LONGEST_PAUSE)
            self._start_at = now + self._pause

    def report(self) -> Report:
        staying = self._staying().values()
        joined = [member.state.label for member in staying if member.joined]
        others = Counter(_doing(m) for m in self._members.values() if m.written_off or not m.joined)
        counts = "".join(f"; {count} {what}" for what, count in sorted(others.items()))
        progress = f"{len(joined)} of {self._wanted} workers joined{counts}."
        progress += " The scheduler does not answer." if self._silent_since else ""
        settled = len(joined) == len(self._members) == self._wanted
        report = Report(self._request, joined, settled, progress, self._losses, self._failures)
        self._losses, self._failures = [], []
        return report


def _subject(state: State) -> str:
    return state.label[0].upper() + state.label[1:]


def _doing(member: _Member) -> str:
    if member.written_off:
        return "leaving"
    if member.state.stage is not Stage.QUEUED:
        return "starting"
    return f"queued ({member.state.detail})" if member.state.detail else "queued"
