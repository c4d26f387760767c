"""Why a call failed: an exception in the actor, or its death, with advice for each cause."""

import os
from collections.abc import Callable
from functools import partial

from xrl.remote.client import advice
from xrl.remote.client.output import log
from xrl.remote.exceptions import ActorDiedError, ResourceError
from xrl.remote.protocol.master_messages import Cause, Death
from xrl.remote.serialize import error_report
from xrl.remote.settings import format_size
from xrl.remote.system.memory import Bytes

RESTARTING = "It is being restarted, and later calls wait for that."
#: How to get an actor back. It is the end of the message, after any other advice.
_RESTART_ADVICE = {
    Cause.CRASHED: "To recover automatically, set max_restarts.",
    Cause.WORKER_LOST: "With max_restarts it starts elsewhere.",
    Cause.WORKER_STOPPED: "With max_restarts, an actor moves to another worker instead.",
    Cause.ENDED: "Create a new actor to go on.",
}
_ADVICE = {
    Cause.CALLED_EXIT: "Raise an exception instead, and the actor lives on.",
    Cause.OVER_MAX_MEMORY: "Raise max_memory, or have the actor hold less.",
    Cause.HOST_OUT_OF_MEMORY: "Run fewer actors on that host, or have them hold less.",
    Cause.NO_PROGRESS: "The stack above shows where it was stuck.",
    Cause.WORKER_LOST: "Check that host, and `xrl status`.",
    Cause.UNREACHABLE: "Check the network between the hosts. The next call tries again.",
    Cause.NAME_IN_USE: "Close that actor, or use get_actor or get_if_exists=True.",
    Cause.OWNER_LOST: "The job that held its checkpoints was lost too, so create it again.",
}


class NameInUse(ValueError):
    """A living actor has that name."""


class Failure:
    """Why one or more calls failed. Unless `quiet`, it is logged if it is dropped unread."""

    progress: int | None = None
    has_ended = False

    def __init__(self, kind: Callable[[str], Exception], message: str, quiet: bool = False) -> None:
        self.kind, self.message, self.read = kind, message, quiet
        self.summary = message.partition("\n")[0]
        self._pid = os.getpid()

    def error(self) -> BaseException:
        # A new one each time: a stored exception would keep its frames, and their handles, alive.
        self.read = True
        error = self.kind(self.message)
        if self.progress is not None:
            vars(error)["progress"] = self.progress
        if self.has_ended:
            vars(error)["_has_ended"] = True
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
        report = error_report.read(body)
        report = report._replace(trace=advice.add_source_lines(report.trace))
        message = f"{report.summary}\nRaised by {where}."
        # The summary has the advice already if the error came through another actor.
        if report.missing and (hint := advice.for_missing(report.missing)) not in report.summary:
            message += f" {hint}"
        if report.trace:
            message += f"\n\nIn the actor:\n{report.trace}"
        super().__init__(partial(error_report.rebuild, report), message)
        self.progress, self.summary = report.progress, f"{report.kind}: {self.summary}"


def explain_death(label: str, death: Death, during: str | None = None, cure: str = "") -> Failure:
    """`during` is the oldest call that was sent and not answered. `cure` replaces the advice."""
    if death.cause is Cause.UNPLACED:
        return Failure(ResourceError, f"{label} {death.text}")
    if death.cause is Cause.NAME_IN_USE:
        return Failure(NameInUse, f"{label} {death.text}. {_ADVICE[death.cause]}")
    what, _, more = death.text.partition(". ")  # a shortage comes with its remedy
    lines = [f"{label}{death.host and f' on {death.host}'} {what}"]
    calls = [
        f"{n} calls of {name}()" if n > 1 else f"{name}()" for name, n in death.running.items()
    ]
    running = ", ".join(calls) or (during and f"{during}()")
    lines[0] += f" during {running}." if running else "."
    details = [
        "The call may have partly run." if during else "",
        f"Memory was {format_size(death.memory)}." if death.memory else "",
        "Last output:" if death.output else "",
    ]
    lines += [" ".join(filter(None, details))]
    lines += [f"    {line}" for line in death.output.splitlines()]
    lines += [f"Full log: {death.log}" if death.log else "", more and f"{more}."]
    lines += [cure or _advice(death)]
    quiet = death.cause in (Cause.ENDED, Cause.WORKER_STOPPED)
    failure = Failure(ActorDiedError, "\n".join(filter(None, lines)), quiet)
    failure.progress, failure.has_ended = death.progress, death.cause is Cause.ENDED
    return failure


def _advice(death: Death) -> str:
    own = f"{_ADVICE.get(death.cause, '')} {_RESTART_ADVICE.get(death.cause, '')}".strip()
    if not death.restarts_used:
        return own
    if death.cause in (Cause.CRASHED, Cause.WORKER_LOST):
        own = ""
    return (
        f"Its restarts have run out (max_restarts={death.restarts_used}). "
        f"Raise max_restarts, or set it to -1 for always. {own}"
    ).rstrip()


def without_restart_advice(error: Exception) -> str:
    """The error's message, for a user of something that replaces its own actors."""
    message = str(error)
    for sentence in _RESTART_ADVICE.values():
        message = message.removesuffix(sentence)
    return message.rstrip()
