"""Puts an actor's end into words."""

from xrl.remote.client.future import Failure
from xrl.remote.exceptions import ActorDiedError, ResourceError
from xrl.remote.wire.messages import Death
from xrl.remote.wire.settings import format_size

_CURES = {
    "max_memory": "Raise max_memory, or have the actor hold less.",
    "out of memory": "Run fewer actors on that host, or have them hold less.",
    "cannot be reached": "Check the network between the hosts. The next call tries again.",
    "its worker": "Check that host, and `xrl status`.",
    "made no progress": "The stack above shows where it was stuck.",
    "sys.exit": "Raise an exception instead, and the actor lives on.",
}


def write(label: str, death: Death, during: str | None = None, restarted: bool = False) -> Failure:
    """`during` is the oldest call that the actor had been sent and had not answered."""
    if death.kind == "unplaced":
        return Failure(ResourceError, f"{label} {death.cause}")
    if death.kind == "misnamed":
        return Failure(ValueError, f"{label} {death.cause}. Close that actor, or use get_actor.")
    lines = [f"{label}{death.host and f' on {death.host}'} {death.cause}"]
    lines[0] += f" during {during}()." if during else "."
    details = [
        "The call may have partly run." if during else "",
        f"Memory was {format_size(death.memory)}." if death.memory else "",
        "Last output:" if death.output else "",
    ]
    lines += [" ".join(filter(None, details))]
    lines += [f"    {line}" for line in death.output.splitlines()]
    cure = next((cure for sign, cure in _CURES.items() if sign in death.cause), "")
    if restarted:
        cure = "It is being restarted, and later calls wait for that."
    elif not cure and death.kind == "crashed":
        cure = "To recover automatically, set or raise max_restarts."
    lines += [f"Full log: {death.log}" if death.log else "", cure or "Create a new actor to go on."]
    failure = Failure(ActorDiedError, "\n".join(filter(None, lines)), death.kind == "ended")
    failure.progress = death.progress
    return failure
