"""Puts an actor's end into words."""

from xrl.remote.client.future import Failure
from xrl.remote.exceptions import ActorDiedError, ResourceError
from xrl.remote.protocol.master_messages import Cause, Death
from xrl.remote.settings import format_size

_ADVICE = {
    Cause.CRASHED: "To recover automatically, set max_restarts.",
    Cause.CALLED_EXIT: "Raise an exception instead, and the actor lives on.",
    Cause.OVER_MAX_MEMORY: "Raise max_memory, or have the actor hold less.",
    Cause.HOST_OUT_OF_MEMORY: "Run fewer actors on that host, or have them hold less.",
    Cause.SHORTAGE: "",
    Cause.NO_PROGRESS: "The stack above shows where it was stuck.",
    Cause.WORKER_LOST: "Check that host, and `xrl status`. With max_restarts it starts elsewhere.",
    Cause.WORKER_STOPPED: "With max_restarts, an actor moves to another worker instead.",
    Cause.MOVED: "",
    Cause.ENDED: "Create a new actor to go on.",
    Cause.UNREACHABLE: "Check the network between the hosts. The next call tries again.",
    Cause.UNPLACED: "",
    Cause.NAME_IN_USE: "Close that actor, or use get_actor.",
}


def write(label: str, death: Death, during: str | None = None, restarted: bool = False) -> Failure:
    """`during` is the oldest call that the actor had been sent and had not answered."""
    if death.cause is Cause.UNPLACED:
        return Failure(ResourceError, f"{label} {death.text}")
    if death.cause is Cause.NAME_IN_USE:
        return Failure(ValueError, f"{label} {death.text}. {_ADVICE[death.cause]}")
    what, _, more = death.text.partition(". ")  # a shortage comes with its cure
    lines = [f"{label}{death.host and f' on {death.host}'} {what}"]
    lines[0] += f" during {during}()." if during else "."
    details = [
        "The call may have partly run." if during else "",
        f"Memory was {format_size(death.memory)}." if death.memory else "",
        "Last output:" if death.output else "",
    ]
    lines += [" ".join(filter(None, details))]
    lines += [f"    {line}" for line in death.output.splitlines()]
    lines += [f"Full log: {death.log}" if death.log else "", more and f"{more}."]
    lines += [_advice(death, restarted)]
    expected = death.cause in (Cause.ENDED, Cause.WORKER_STOPPED)
    failure = Failure(ActorDiedError, "\n".join(filter(None, lines)), expected)
    failure.progress = death.progress
    return failure


def _advice(death: Death, restarted: bool) -> str:
    if restarted:
        return "It is being restarted, and later calls wait for that."
    if not death.restarts_used:
        return _ADVICE[death.cause]
    own = "" if death.cause in (Cause.CRASHED, Cause.WORKER_LOST) else _ADVICE[death.cause]
    return (
        f"Its restarts have run out (max_restarts={death.restarts_used}). "
        f"Raise max_restarts, or set it to -1 for always. {own}"
    ).rstrip()
