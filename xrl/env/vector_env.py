"""PARL's list of envs, stepped in turn in this process. `make_vec` is the parallel kind."""

import copy
from collections.abc import Iterable, Sequence
from typing import Any

from xrl.env.compat_wrappers import _reset, _step

__all__ = ["VectorEnv"]


class VectorEnv:
    """Steps a list of envs in turn, with lists in and out, in the old Gym form.

    The envs may be of the old form or of Gymnasium's.
    """

    def __init__(self, envs: Iterable[Any]) -> None:
        self.envs = list(envs)
        self.envs_num = len(self.envs)

    def reset(self) -> list[Any]:
        """Reset every env, and return their observations."""
        return [_reset(env) for env in self.envs]

    def step(self, actions: Sequence[Any]) -> tuple[list[Any], list[Any], list[bool], list[Any]]:
        """Step each env. Returns lists of observations, rewards, dones and infos.

        An env that ends is reset, with its last observation in the info's `terminal_observation`.
        """
        if len(actions) != len(self.envs):
            raise ValueError(f"There are {len(self.envs)} envs but {len(actions)} actions.")
        observations, rewards, dones, infos = [], [], [], []
        for env, action in zip(self.envs, actions, strict=True):
            obs, reward, done, info = _step(env, action)
            if done:
                # Copied, since the reset may reuse the buffer.
                info = {**info, "terminal_observation": copy.deepcopy(obs)}
                obs = _reset(env)
            observations.append(obs)
            rewards.append(reward)
            dones.append(done)
            infos.append(info)
        return observations, rewards, dones, infos
