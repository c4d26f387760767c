"""The error that names an env."""

from xrl.remote.client.failure import without_restart_advice
from xrl.remote.exceptions import ActorDiedError, RemoteError


class EnvError(RemoteError):
    """An env raised, crashed, hung, or returned something that does not fit its space."""

    #: The env's index, or None if its actor died between steps.
    index: int | None = None


class SpaceMismatch(ValueError):
    """An env broke Gymnasium's interface, as with a value that does not fit its space.

    A rebuilt env would do the same, so this never spends a restart.
    """


class StepTimeout(TimeoutError):
    """A step or a reset returned, but after `step_timeout`."""


def to_env_error(error: RemoteError, envs: range, advice: str = "") -> EnvError:
    """An actor's error as one that names the env at fault, or else the actor's `envs`."""
    if error.progress is not None:
        who = f"Env {error.progress} failed"
    elif not isinstance(error, ActorDiedError):
        who = (
            f"Env {envs[0]} failed"
            if len(envs) == 1
            else f"One of envs {envs[0]} to {envs[-1]} failed"
        )
    elif len(envs) == 1:
        who = f"Env {envs[0]} was lost"
    else:
        who = f"Envs {envs[0]} to {envs[-1]} were lost"
    env_error = as_env_error(who, error, advice)
    env_error.index = env_error.progress = error.progress
    return env_error


def as_env_error(what: str, error: RemoteError, advice: str = "") -> EnvError:
    """An `EnvError` that says `what` happened, with the cause and the stack of an actor's error."""
    kind = f"{type(error.cause).__name__}: " if error.cause is not None else ""
    env_error = EnvError(f"{what}. {kind}{without_restart_advice(error)}\n{advice}".strip())
    env_error.cause, env_error.remote_traceback = error.cause, error.remote_traceback
    return env_error
