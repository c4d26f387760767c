"""A Gymnasium env in the old Gym form, which PARL's programs expect."""

from typing import Any

import gymnasium as gym

__all__ = ["CompatWrapper"]


def _uses_old_gym_api(env: Any) -> bool:
    while isinstance(env, gym.Wrapper) and not isinstance(env, CompatWrapper | _GymnasiumForm):
        env = env.env
    return isinstance(env, CompatWrapper)


def _reset(env: Any, **options: Any) -> Any:
    """The first observation, from an env of either form."""
    result = env.reset(**options)
    pair = isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)
    # An observation can look like such a pair too.
    return result[0] if pair and not _uses_old_gym_api(env) else result


def _step(env: Any, action: Any) -> tuple[Any, Any, bool, dict[str, Any]]:
    """`obs, reward, done, info`, from an env of either form."""
    obs, reward, *ended, info = env.step(action)
    if len(ended) == 2 and any(ended):
        # Old Gym's way to tell a time limit, which should bootstrap, from a terminal state.
        info = {**info, "TimeLimit.truncated": not ended[0]}
    return obs, reward, any(ended), info


class CompatWrapper(gym.Wrapper[Any, Any, Any, Any]):
    """`reset` gives the observation, and `step` gives `obs, reward, done, info`."""

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        if not isinstance(env, gym.Env):
            raise TypeError(f"{type(self).__name__} takes a gymnasium.Env, not {env!r}.")
        super().__init__(env)
        self._seed: int | None = None

    def __getattr__(self, name: str) -> Any:
        # Old Gym's wrappers passed on their env's attributes.
        if name == "env" or (name.startswith("_") and name != "_elapsed_steps"):
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")
        return self.env.get_wrapper_attr(name)

    @property
    def _max_episode_steps(self) -> Any:
        """The time limit, or None."""
        try:
            return self.env.get_wrapper_attr("_max_episode_steps")
        except AttributeError:
            return None

    @_max_episode_steps.setter
    def _max_episode_steps(self, steps: int) -> None:
        self.env.set_wrapper_attr("_max_episode_steps", steps)

    def seed(self, seed: int | None = None) -> list[int | None]:
        """Seed the next `reset`. Later ones go on from there, so episodes still differ."""
        self._seed = None if seed is None else int(seed)
        return [self._seed]

    def reset(self, **options: Any) -> Any:
        """Reset the env, and return only its observation. `options` go to its `reset`."""
        if self._seed is not None and options.get("seed") is None:
            options["seed"] = self._seed
        self._seed = None
        return _reset(self.env, **options)

    def step(self, action: Any) -> Any:
        """Returns `obs, reward, done, info`. A time limit sets `TimeLimit.truncated` in info."""
        return _step(self.env, action)


class _GymnasiumForm(gym.Wrapper[Any, Any, Any, Any]):
    """The reverse of `CompatWrapper`."""

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        return self.env.reset(**options), {}

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        obs, reward, done, info = _step(self.env, action)
        truncated = bool(info.get("TimeLimit.truncated"))
        return obs, reward, done and not truncated, truncated, info


def _in_gymnasium_form(env: gym.Env[Any, Any], caller: str) -> gym.Env[Any, Any]:
    """An env of either form, as one that Gymnasium's wrappers can take."""
    if not isinstance(env, gym.Env):
        raise TypeError(f"{caller} takes a gymnasium.Env, not {env!r}.")
    return _GymnasiumForm(env) if _uses_old_gym_api(env) else env
