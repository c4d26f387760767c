"""Actions in [-1, 1], whatever the env's own bounds."""

from typing import Any

import gymnasium as gym
import numpy as np

from xrl.env.compat_wrappers import CompatWrapper

__all__ = ["ActionMappingWrapper"]


class ActionMappingWrapper(CompatWrapper):
    """Maps [-1, 1] to each dimension's own bounds, and clips what lies outside. Old Gym form."""

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        super().__init__(env)
        space = env.action_space
        if not isinstance(space, gym.spaces.Box):
            raise TypeError(f"ActionMappingWrapper needs a Box of actions, not {space}.")
        if not space.is_bounded():
            raise ValueError(f"ActionMappingWrapper needs finite bounds, not {space}.")
        self._bounds = space
        self.action_space = gym.spaces.Box(-1, 1, space.shape, np.float32)

    def step(self, action: Any) -> Any:
        """Step with an action in [-1, 1]. Returns `obs, reward, done, info`."""
        space, action = self._bounds, np.asarray(action, np.float64)
        if action.size != space.low.size or np.isnan(action).any():
            raise ValueError(f"An action must be numbers of shape {space.shape}, not {action!r}.")
        fraction = (action.reshape(space.shape) + 1) / 2
        mapped = np.clip(space.low * (1 - fraction) + space.high * fraction, space.low, space.high)
        return super().step(mapped.astype(space.dtype))
