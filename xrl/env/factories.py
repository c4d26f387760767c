"""Turns what `make_vec` was given into functions that build an env in another process."""

import importlib
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, find_highest_version, parse_env_id

from xrl.remote.program.gym_ids import load_from_script

EnvFactory = Callable[[], gym.Env[Any, Any]]


def make_factories(env: Any, count: int | None, kwargs: Mapping[str, Any]) -> list[EnvFactory]:
    """A factory for each env, from an id, an `EnvSpec`, a function, or a list of those."""
    if isinstance(env, (list, tuple)):
        if not env or count not in (None, len(env)):
            raise ValueError(f"There are {len(env)} factories, for num_envs={count}.")
        return [_factory(each, kwargs) for each in env]
    if count is None:
        raise TypeError("make_vec needs num_envs, unless it is given a list of factories.")
    return [_factory(env, kwargs)] * count


def _factory(env: Any, kwargs: Mapping[str, Any]) -> EnvFactory:
    if isinstance(env, (str, EnvSpec)):
        spec = find_spec(env) if isinstance(env, str) else env
        return partial(gym.make, load_from_script(spec, "entry_point"), **kwargs)
    if isinstance(env, gym.Env) or not callable(env):
        raise TypeError(
            f"make_vec takes an env id, a function that makes an env, or a list of them, "
            f"not {env!r}. Write make_vec(lambda: MyEnv(), 8), to build each in its actor."
        )
    return partial(env, **kwargs)


def find_spec(env_id: str) -> EnvSpec:
    """An id's spec. Like `gym.make`, it takes `module:Name-v0`, and a name with no version."""
    module, _, name = env_id.rpartition(":")
    if module:
        importlib.import_module(module)
    namespace, bare, version = parse_env_id(name)
    latest = find_highest_version(namespace, bare)
    try:
        return gym.spec(name if version is not None or latest is None else f"{name}-v{latest}")
    except gym.error.Error as error:
        raise type(error)(
            f"There is no env {env_id!r}. {error} If a package registers it, import that first."
        ) from None


def build_env(factory: EnvFactory, wrappers: Sequence[Any]) -> Any:
    """Call the factory, and apply the wrappers in order."""
    env = factory()
    for wrapper in wrappers:
        env = wrapper(env)
    if not isinstance(env, gym.Env):
        raise TypeError(f"The factory and its wrappers gave {env!r}, which is not a gymnasium.Env.")
    return env
