"""PARL's normalisation for continuous control, in the old Gym form."""

import copy
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.wrappers.utils import RunningMeanStd

from xrl._checks import check, fraction
from xrl.env.compat_wrappers import CompatWrapper, _in_gymnasium_form

__all__ = ["get_ob_rms", "wrap_rms"]

_LIMIT = 10.0  # of a normalised value


def wrap_rms(
    env: gym.Env[Any, Any],
    gamma: float | None,
    test: bool = False,
    ob_rms: RunningMeanStd | None = None,
) -> CompatWrapper:
    """Normalises observations by their running mean and deviation, and rewards by that of returns.

    Both are clipped to [-10, 10]. An episode's last `info["episode"]` has its raw return `r` and
    its length `l`, and at a time limit `info["bad_transition"]` is true. The env has
    `get_ob_rms()` and `set_ob_rms(ob_rms)`.

    Args:
        gamma: The discount of those returns.
        test: Leave the rewards raw, and never update the statistics.
        ob_rms: The observations' statistics, from `get_ob_rms`. By default, mean 0 and variance 1.
    """
    env = _in_gymnasium_form(env, "wrap_rms")
    if not isinstance(env.observation_space, gym.spaces.Box):
        raise TypeError(f"wrap_rms needs a Box of observations, not {env.observation_space}.")
    if not env.has_wrapper_attr("return_queue"):  # Gymnasium refuses to record an episode twice
        env = gym.wrappers.RecordEpisodeStatistics(env)
    if not test:
        env = gym.wrappers.NormalizeReward(env, fraction("gamma", gamma))
        env = gym.wrappers.ClipReward(env, -_LIMIT, _LIMIT)
    normalized = _Normalized(env, test)
    if ob_rms is not None:
        normalized.set_ob_rms(ob_rms)
    return normalized


def get_ob_rms(env: gym.Env[Any, Any]) -> RunningMeanStd | None:
    """The live statistics of `wrap_rms`, with `mean`, `var` and `count`. None for other envs."""
    return env.get_wrapper_attr("obs_rms") if env.has_wrapper_attr("obs_rms") else None


class _Normalized(CompatWrapper):
    def __init__(self, env: gym.Env[Any, Any], test: bool) -> None:
        self._normalizer: gym.wrappers.NormalizeObservation[Any, Any, Any]
        self._normalizer = gym.wrappers.NormalizeObservation(env)
        self._normalizer.update_running_mean = not test
        space = gym.spaces.Box(-_LIMIT, _LIMIT, env.observation_space.shape, np.float32)
        super().__init__(gym.wrappers.TransformObservation(self._normalizer, _clipped, space))

    def step(self, action: Any) -> Any:
        obs, reward, done, info = super().step(action)
        if info.get("TimeLimit.truncated"):
            info = {**info, "bad_transition": True}
        return obs, reward, done, info

    def get_ob_rms(self) -> RunningMeanStd:
        return self._normalizer.obs_rms

    def set_ob_rms(self, ob_rms: RunningMeanStd) -> None:
        check("ob_rms", ob_rms, RunningMeanStd, None, "what get_ob_rms gives")
        if ob_rms.mean.shape != (shape := self.observation_space.shape):
            raise ValueError(f"ob_rms has shape {ob_rms.mean.shape}, and observations {shape}.")
        # An env that trains would write to the statistics, which are another env's.
        is_training = self._normalizer.update_running_mean
        self._normalizer.obs_rms = copy.deepcopy(ob_rms) if is_training else ob_rms


def _clipped(obs: Any) -> Any:
    return np.clip(obs, -_LIMIT, _LIMIT)
