"""Keeps the wanted number of workers. It is given the time, and does no I/O of its own."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from xrl.remote import settings
from xrl.remote.launch.backend import Backend, LaunchError, Stage, WorkerState

#: Seconds from a worker's start to its joining. A cold network file system can need minutes.
JOIN_LIMIT = 300.0
#: Seconds between asking the master for its workers. One missing twice is replaced.
MISSING_CHECK_EVERY = 60.0
#: Seconds for which a scheduler may fail to list our workers. A busy one does so now and then.
SILENCE_LIMIT = 120.0
_LONGEST_BACKOFF = 30.0
_SHORTEST_INTERVAL = 0.2


class PoolStatus(msgspec.Struct):
    #: The number of the last request that has been taken up.
    request: int = 0
    joined: list[str] = []
    #: Whether the wanted workers have joined, and the others have gone.
    settled: bool = False
    progress: str = ""
    #: Since the last status: the workers that were lost, and those that never came.
    losses: list[str] = []
    failures: list[str] = []


@dataclass
class _Member:
    state: WorkerState
    joined: bool = False
    #: We have stopped it, or have already reported its loss.
    retired: bool = False
    running_since: float | None = None
    was_missing: bool = False


class Pool:
    """Owns what is known of each launched worker. `Supervisor` calls `scale` and `step`."""

    def __init__(self, backend: Backend, registered: Callable[[], set[str]]) -> None:
        """`registered` gives the ids of the master's workers."""
        self._backend, self._registered = backend, registered
        self._members: dict[str, _Member] = {}
        self._wanted = self._request = 0
        self._changed_at = self._poll_at = self._start_at = self._backoff = self._check_at = 0.0
        self._silent_since: float | None = None
        self._losses: list[str] = []
        self._failures: list[str] = []

    def scale(self, request: int, wanted: int, now: float) -> None:
        self._request, self._wanted = request, wanted
        self._changed_at = self._poll_at = self._start_at = now
        self._backoff = 0.0
        self._failures.clear()

    def step(self, now: float) -> float:
        """Do what is due, starting one worker at most. Returns when to call again."""
        try:
            if now >= self._poll_at:
                # Often after a change, and seldom during a long wait or a long run.
                interval = max((now - self._changed_at) / 5, _SHORTEST_INTERVAL)
                self._poll_at = now + min(interval, self._backend.interval)
                self._poll(now)
            if self._needs_worker() and now >= self._start_at:
                self._start(now)
        except (LaunchError, OSError) as error:
            self._fail(str(error), now)
            self._poll_at = max(self._poll_at, now + min(self._backoff, self._backend.interval))
        return min(self._poll_at, self._start_at) if self._needs_worker() else self._poll_at

    def _active(self) -> dict[str, _Member]:
        return {worker: m for worker, m in self._members.items() if not m.retired}

    def _needs_worker(self) -> bool:
        return len(self._active()) < self._wanted and self._backend.has_room()

    def _start(self, now: float) -> None:
        self._registered()  # without a master, a worker would queue only to fail
        worker = settings.new_id()
        self._members[worker] = _Member(self._backend.start(worker))
        self._changed_at, self._poll_at = now, min(self._poll_at, now + 1)

    def _poll(self, now: float) -> None:
        for worker, state in self._states(now).items():
            self._update(worker, state, now)
        self._stop_surplus()
        if now >= self._check_at:
            self._check_at = now + MISSING_CHECK_EVERY
            with suppress(OSError):  # without a master, the workers end by themselves
                self._replace_missing(self._registered())
        coming = {w: m for w, m in self._active().items() if not m.joined}
        registered = self._registered() if coming else set()
        for worker, member in coming.items():
            if worker in registered:
                member.joined, self._backoff = True, 0.0
            elif member.running_since is not None and now - member.running_since > JOIN_LIMIT:
                self._backend.abort([worker])
                member.retired = True
                self._fail(f"{_subject(member.state)} did not join within {JOIN_LIMIT:g} s.", now)

    def _states(self, now: float) -> dict[str, WorkerState]:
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

    def _replace_missing(self, registered: set[str]) -> None:
        """A frozen worker keeps its allocation, so only the master can tell that it is lost."""
        for worker, member in self._active().items():
            is_missing = member.joined and worker not in registered
            if is_missing and member.was_missing:
                self._backend.abort([worker])
                member.retired = True
                self._losses.append(f"{_subject(member.state)} is silent, and is being replaced.")
            member.was_missing = is_missing

    def _update(self, worker: str, state: WorkerState, now: float) -> None:
        member = self._members[worker]
        if state.stage is not member.state.stage:
            self._changed_at = now
        is_running = state.stage is Stage.RUNNING
        member.running_since = (member.running_since or now) if is_running else None
        member.state = state
        if state.stage is Stage.ENDED:
            del self._members[worker]
        if member.retired:
            return
        if member.joined and state.stage in (Stage.ENDING, Stage.ENDED):
            member.retired = True
            text = f"{_subject(state)} has ended, and is being replaced."
            self._losses.append(f"{text}\n{state.detail}".rstrip())
        elif state.stage is Stage.ENDED:
            words = f":\n{state.detail}" if state.detail else "."
            self._fail(f"{_subject(state)} ended before it joined{words}", now)

    def _stop_surplus(self) -> None:
        """Those that have not joined go first, and then the newest."""
        active = self._active()
        ranked = sorted(active, key=lambda worker: not active[worker].joined)
        for joined, stop in ((False, self._backend.abort), (True, self._backend.stop)):
            if surplus := [w for w in ranked[self._wanted :] if active[w].joined is joined]:
                stop(surplus)
                for worker in surplus:
                    active[worker].retired = True

    def _fail(self, message: str, now: float) -> None:
        self._failures.append(message)
        if now >= self._start_at:  # failures that come together count as one
            self._backoff = min(max(2 * self._backoff, 1), _LONGEST_BACKOFF)
            self._start_at = now + self._backoff

    def status(self) -> PoolStatus:
        active = self._active().values()
        joined = [member.state.label for member in active if member.joined]
        others = Counter(_activity(m) for m in self._members.values() if m.retired or not m.joined)
        counts = "".join(f"; {count} {what}" for what, count in sorted(others.items()))
        progress = f"{len(joined)} of {self._wanted} workers joined{counts}."
        progress += " The scheduler does not answer." if self._silent_since else ""
        settled = len(joined) == len(self._members) == self._wanted
        status = PoolStatus(self._request, joined, settled, progress, self._losses, self._failures)
        self._losses, self._failures = [], []
        return status


def _subject(state: WorkerState) -> str:
    return state.label[0].upper() + state.label[1:]


def _activity(member: _Member) -> str:
    if member.retired:
        return "leaving"
    if member.state.stage is not Stage.QUEUED:
        return "starting"
    return f"queued ({member.state.detail})" if member.state.detail else "queued"
