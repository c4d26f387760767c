"""`make_vec`: checks its arguments, divides the envs, and starts their actors."""

import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any

from gymnasium.vector import AutoresetMode

import xrl
from xrl._checks import check, flag, integer
from xrl.env.errors import SpaceMismatch, to_env_error
from xrl.env.factories import make_factories
from xrl.env.parallel.actor_vector_env import ActorVectorEnv
from xrl.env.parallel.env_actor import EnvActor, check_spaces
from xrl.env.parallel.env_actor_proxy import EnvActorProxy
from xrl.env.parallel.messages import EnvActorConfig, EnvProperties
from xrl.env.parallel.restarts import RestartPolicy
from xrl.patterns.capacity import how_many_fit

_MAX_ENVS = 1_000_000


def make_vec(
    env: str | Callable[..., Any] | Sequence[Callable[..., Any]],
    num_envs: int | None = None,
    *,
    num_actors: int | None = None,
    autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
    wrappers: Sequence[Callable[[Any], Any]] = (),
    env_kwargs: Mapping[str, Any] | None = None,
    max_restarts: int = 0,
    step_timeout: float | None = None,
    actor_options: Mapping[str, Any] | None = None,
    caller_steps: bool = False,
) -> ActorVectorEnv:
    """A Gymnasium vector env whose envs run in actors, with `SyncVectorEnv`'s results.

    Args:
        env: An env id, a function that makes an env, or a list of such functions.
        num_envs: How many envs. A list gives its own length.
        num_actors: How many processes share them. By default, one for each free core.
        autoreset_mode: Gymnasium's, or "next_step", "same_step" or "disabled".
        wrappers: Applied to each env, in order.
        env_kwargs: Passed to `gymnasium.make`, or to each function.
        max_restarts: How many faults, in all, lead to a rebuilt env, not an error. -1 is any.
        step_timeout: The seconds that one env may take over a step or a reset.
        actor_options: Options of `remote_class` for the actors, such as n_gpu or env_vars.
        caller_steps: Step a share of the envs in this process, in place of one actor. That is
            quicker on few cores, but a crash or a hang of those envs is then the program's own.
    """
    flag("caller_steps", caller_steps)
    for name, value, least in (
        ("num_envs", num_envs, 1),
        ("num_actors", num_actors, 1 - caller_steps),
    ):
        if value is not None:
            integer(name, value, least, _MAX_ENVS)
    integer("max_restarts", max_restarts, -1, _MAX_ENVS)
    check("step_timeout", step_timeout, object, _is_positive, "a positive number of seconds")
    if caller_steps and step_timeout is not None:
        raise ValueError(
            "step_timeout cannot end an env that hangs in this process. "
            "Leave out either it or caller_steps."
        )
    if not isinstance(wrappers, (list, tuple)) or not all(map(callable, wrappers)):
        raise TypeError(f"wrappers must be a list of functions or classes, not {wrappers!r}.")
    mode = _autoreset_mode(autoreset_mode)
    factories = make_factories(env, num_envs, env_kwargs or {})
    options = dict(actor_options or {})
    if taken := sorted(options.keys() & {"max_restarts", "checkpoint_every", "wait", "name"}):
        raise ValueError(
            f"actor_options cannot set {taken[0]}, because make_vec runs its actors itself. "
            "To rebuild failed envs, write make_vec(..., max_restarts=n)."
        )
    xrl.options(EnvActor, **options)  # refuses what makes no sense, before it is counted with
    count, n_cpu = _count_actors(len(factories), num_actors, caller_steps, options)
    # With wait=False, starting a replacement actor does not block `recv`.
    factory = xrl.options(EnvActor, **{"n_cpu": n_cpu, "wait": False, **options})
    makers: list[Any] = [factory] * count
    if caller_steps:  # last, so that each call has reached the actors before it runs here
        from xrl.remote.client.in_caller import InlineFactory

        makers.append(InlineFactory(EnvActor))
    total = len(factories)
    bounds = pairwise(total * i // len(makers) for i in range(len(makers) + 1))
    configs = [
        EnvActorConfig(range(a, b), total, factories[a:b], wrappers, mode, step_timeout, i == count)
        for i, (a, b) in enumerate(bounds)
    ]
    actors = [*xrl.spawn(factory, count), *(make() for make in makers[count:])]
    try:
        properties = _build(actors, configs)
    except BaseException:
        for actor in actors:
            xrl.kill(actor)
        raise
    restarts = RestartPolicy(max_restarts)
    proxies = [
        EnvActorProxy(actor, make, config, restarts)
        for actor, make, config in zip(actors, makers, configs, strict=True)
    ]
    return ActorVectorEnv(proxies, restarts, mode, properties)


def _build(actors: list[Any], configs: list[EnvActorConfig]) -> EnvProperties:
    """Have each actor build its envs, and check that all have the same spaces."""
    futures: list[xrl.Future[EnvProperties]] = [
        actor.build.future(config, {}) for actor, config in zip(actors, configs, strict=True)
    ]
    errors = []
    # Read every future, because a failure that nobody reads is logged.
    for future, config in zip(futures, configs, strict=True):
        try:
            future.get()
        except xrl.RemoteError as error:
            errors.append(
                error.cause
                if isinstance(error.cause, SpaceMismatch)
                else to_env_error(error, config.envs)
            )
    if errors:
        raise errors[0]
    for future, config in zip(futures, configs, strict=True):
        check_spaces(config.envs[0], future.get(), 0, futures[0].get())
    return futures[0].get()


def _count_actors(
    num_envs: int, num_actors: int | None, caller_steps: bool, options: dict[str, Any]
) -> tuple[int, float]:
    """How many actors, and the fraction of a core with which all of them fit."""
    cores = how_many_fit({**options, "n_cpu": max(1, options.get("n_cpu", 1))})
    wanted = cores - caller_steps if num_actors is None else num_actors
    count = min(wanted, num_envs - caller_steps)
    return count, (1000 // max(math.ceil(count / cores), 1)) / 1000


def _is_positive(value: object) -> bool:
    return isinstance(value, numbers.Real) and float(value) > 0


def _autoreset_mode(given: AutoresetMode | str) -> AutoresetMode:
    for mode in AutoresetMode:
        if given is mode or str(given).lower() in (mode.name.lower(), mode.value.lower()):
            return mode
    raise ValueError(f"autoreset_mode must be next_step, same_step or disabled, not {given!r}.")
