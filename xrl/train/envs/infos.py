"""What the trainer takes from an env's infos: action masks, and how an episode ended."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv, VectorWrapper

from xrl.train.nets.spaces import MASK, WithInfoMask

Info = dict[str, Any]
_DATA = bool, int, float, str, bytes, np.generic, type(None)


class InfoMask(gym.Wrapper[Any, Any, Any, Any]):
    """Puts `info["action_mask"]` beside the observation."""

    def __init__(self, env: gym.Env[Any, Any], options: int) -> None:
        super().__init__(env)
        self.observation_space = WithInfoMask(env.observation_space, options)

    def reset(self, **kwargs: Any) -> tuple[Any, Info]:
        obs, info = self.env.reset(**kwargs)
        return with_mask(obs, info), info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, Info]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        return with_mask(obs, info), reward, terminated, truncated, info


class VectorInfoMask(VectorWrapper):
    """`InfoMask` for a vector env. An env that gave no mask has zeros, which allow any action."""

    def __init__(self, env: VectorEnv[Any, Any, Any], options: int) -> None:
        super().__init__(env)
        self.single_observation_space = WithInfoMask(env.single_observation_space, options)

    def reset(self, **kwargs: Any) -> tuple[Any, Info]:
        obs, info = self.env.reset(**kwargs)
        if MASK in info and "reset_mask" in (kwargs.get("options") or {}):
            info = {**info, MASK: np.where(info[f"_{MASK}"][:, None], info[MASK], self._masks)}
        return with_mask(obs, info), info

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, Info]:
        obs, reward, terminated, truncated, info = self.env.step(actions)
        self._masks = info.get(MASK, 0)
        return with_mask(obs, info), reward, terminated, truncated, info


def with_mask(obs: Any, info: Mapping[str, Any]) -> Any:
    """For a MultiDiscrete space, a mask may be a tuple with an array for each choice."""
    if (mask := info.get(MASK)) is None:
        return obs
    return {"observation": obs, MASK: np.hstack(mask) if isinstance(mask, tuple) else mask}


def last_info(env: Any, info: Any) -> Info:
    """An episode's last info, without the objects in it, which may not survive pickling."""
    kept: Info = _data_in(info) if isinstance(info, Mapping) else {}
    while "episode" not in kept and isinstance(env, gym.Wrapper):
        # It reports only the episodes that it sees end, and not one that the trainer cuts.
        if isinstance(env, gym.wrappers.RecordEpisodeStatistics):
            kept["episode"] = {"r": env.episode_returns, "l": env.episode_lengths}
        env = env.env
    return kept


def info_of(infos: Mapping[str, Any], index: int, count: int) -> Info:
    """One env's share of a vector env's infos, which have an array for each key."""
    found = {}
    for key, values in infos.items():
        has_it = infos.get(f"_{key}")
        if str(key).startswith("_") or (has_it is not None and not has_it[index]):
            continue
        if isinstance(values, Mapping):
            found[key] = info_of(values, index, count)
        elif isinstance(values, np.ndarray) and values.shape[:1] == (count,):
            found[key] = values[index]
    return found


def _data_in(info: Mapping[Any, Any]) -> dict[Any, Any]:
    return {
        key: _data_in(value) if isinstance(value, Mapping) else _copied(value)
        for key, value in info.items()
        if isinstance(value, Mapping) or _is_data(value)
    }


def _is_data(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_data, value))
    return isinstance(value, _DATA) or (isinstance(value, np.ndarray) and value.dtype != object)


def _copied(value: Any) -> Any:
    return value.copy() if isinstance(value, list | np.ndarray) else value
