"""The trainer's own vector env, around a user's Gymnasium envs."""

import math
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

import xrl
from xrl.train.nets.layout import ObsLayout
from xrl.utils._arrays import Array


class RowEnv(gym.Env[Array, Any]):
    """Gives each observation as a flat row, and no infos, which a vector env is slow to merge."""

    def __init__(self, env: gym.Env[Any, Any], limit: int | None, timeout: float | None) -> None:
        layout = ObsLayout(env.observation_space)
        low, high = (0, 255) if layout.bytes else (-np.inf, np.inf)
        self.observation_space = spaces.Box(low, high, (layout.size,), layout.dtype)
        self.action_space = env.action_space
        self._env, self._pack, self._timeout = env, layout.pack, timeout
        self._limit, self._length = limit or math.inf, 0
        self._is_discrete = isinstance(env.action_space, spaces.Discrete)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        if self._timeout:
            xrl.progress(0, self._timeout)
        self._length = 0
        return self._pack(self._env.reset(seed=seed)[0]), {}

    def step(self, action: Any) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        if self._timeout:
            xrl.progress(0, self._timeout)
        obs, reward, terminated, truncated, _ = self._env.step(
            int(action) if self._is_discrete else action
        )
        self._length += 1
        truncated = truncated or self._length >= self._limit
        return self._pack(obs), float(reward), bool(terminated), bool(truncated), {}

    def close(self) -> None:
        self._env.close()


class RowVectorEnv(VectorEnv[Array, Array, Array]):
    """Gives the results of `SyncVectorEnv`, whose own work is as much as a small env's step."""

    def __init__(self, make: Callable[[], RowEnv], count: int) -> None:
        self._envs, self.num_envs = [make() for _ in range(count)], count
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
        self.single_observation_space = self._envs[0].observation_space
        self.single_action_space = self._envs[0].action_space
        self.observation_space = batch_space(self.single_observation_space, count)
        self.action_space = batch_space(self.single_action_space, count)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        seeds = [None if seed is None else seed + i for i in range(self.num_envs)]
        rows = [env.reset(seed=each)[0] for env, each in zip(self._envs, seeds, strict=True)]
        return np.array(rows), {}

    def step(self, actions: Array) -> tuple[Array, Array, Array, Array, dict[str, Any]]:
        results, final = [], {}
        for index, env in enumerate(self._envs):
            obs, reward, terminated, truncated, _ = env.step(actions[index])
            if terminated or truncated:
                final[index], obs = obs, env.reset()[0]
            results.append((obs, reward, terminated, truncated))
        rows, rewards, terminations, truncations = map(np.array, zip(*results, strict=True))
        return rows, rewards, terminations, truncations, {"final_obs": final}

    def close_extras(self, **kwargs: Any) -> None:
        for env in self._envs:
            env.close()
