"""The trainer's own vector env, around a user's Gymnasium envs."""

import math
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import batch_space

import xrl
from xrl.train.envs.adapters import checked_step
from xrl.train.envs.infos import last_info
from xrl.train.nets.actions import ActionLayout
from xrl.train.nets.layout import ObsLayout
from xrl.train.run.results import Episode
from xrl.utils._arrays import Array


class RowEnv(gym.Wrapper[Array, Any, Any, Any]):
    """Gives each observation as a flat row, and takes actions in a flat space.

    A vector env is slow to merge infos, so its only one is "episode", an `Episode` at its end.
    """

    def __init__(self, env: gym.Env[Any, Any], limit: int | None, timeout: float | None) -> None:
        super().__init__(env)
        layout, actions = ObsLayout(env.observation_space), ActionLayout(env.action_space)
        low, high = (0, 255) if layout.bytes else (-np.inf, np.inf)
        self.observation_space = spaces.Box(low, high, (layout.size,), layout.dtype)
        self.action_space = actions.flat
        self._pack, self._unflatten, self._timeout = layout.pack, actions.single, timeout
        self._limit, self._length, self._return = limit or math.inf, 0, 0.0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        if self._timeout:
            xrl.progress(0, self._timeout)
        self._length, self._return = 0, 0.0
        return self._pack(self.env.reset(seed=seed)[0]), {}

    def step(self, action: Any) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        if self._timeout:
            xrl.progress(0, self._timeout)
        obs, reward, terminated, truncated, info = checked_step(self.env, self._unflatten(action))
        reward = float(reward)
        self._length += 1
        self._return += reward
        truncated, ending = truncated or self._length >= self._limit, {}
        if terminated or truncated:
            ending["episode"] = Episode.of(self._return, self._length, last_info(self.env, info))
        return self._pack(obs), reward, bool(terminated), bool(truncated), ending


class RowVectorEnv(VectorEnv[Array, Array, Array]):
    """Gives the results of `SyncVectorEnv`, whose own work is as much as a small env's step."""

    def __init__(self, make: Callable[[], gym.Env[Array, Any]], count: int) -> None:
        self.envs, self.num_envs = [make() for _ in range(count)], count
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
        self.single_observation_space = self.envs[0].observation_space
        self.single_action_space = self.envs[0].action_space
        self.observation_space = batch_space(self.single_observation_space, count)
        self.action_space = batch_space(self.single_action_space, count)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        seeds = [None if seed is None else seed + i for i in range(self.num_envs)]
        rows = [env.reset(seed=each)[0] for env, each in zip(self.envs, seeds, strict=True)]
        return np.array(rows), {}

    def step(self, actions: Array) -> tuple[Array, Array, Array, Array, dict[str, Any]]:
        results, final, episodes = [], {}, [None] * self.num_envs
        for index, env in enumerate(self.envs):
            obs, reward, terminated, truncated, info = env.step(actions[index])
            if terminated or truncated:
                final[index], episodes[index], obs = obs, info.get("episode"), env.reset()[0]
            results.append((obs, reward, terminated, truncated))
        rows, rewards, terminations, truncations = map(np.array, zip(*results, strict=True))
        info = {"final_obs": final, "final_info": {"episode": episodes}}
        return rows, rewards, terminations, truncations, info

    call, set_attr = SyncVectorEnv.call, SyncVectorEnv.set_attr  # these need only `envs`

    def close_extras(self, **kwargs: Any) -> None:
        for env in self.envs:
            env.close()
