"""Returns and advantages along one stretch of an episode. Time is the first axis."""

from typing import Any

import numpy as np

from xrl.utils._arrays import Array, numeric_array
from xrl.utils._returns import discounted_sums, gae

__all__ = ["calc_discount_sum_rewards", "calc_gae"]


def calc_discount_sum_rewards(rewards: Any, gamma: float) -> Array:
    """For each step, the discounted sum of the rewards from there on."""
    return discounted_sums(numeric_array("rewards", rewards), gamma)


def calc_gae(rewards: Any, values: Any, next_value: Any, gamma: float, lam: float) -> Array:
    """Generalized advantage estimates (Schulman et al., 2016), shaped as `rewards`.

    `next_value` is the value after the last step: 0 if that was terminal, but not at a time limit.
    """
    rewards, values = (
        numeric_array("rewards", rewards),
        numeric_array("values", values).astype(np.float64),
    )
    if values.squeeze().shape != rewards.squeeze().shape:
        raise ValueError(f"rewards has shape {rewards.shape}, but values has {values.shape}.")
    values = values.reshape(rewards.shape)  # [T] with [T, 1] would broadcast to [T, T]
    following = np.roll(values, -1, axis=0)
    last = numeric_array("next_value", next_value)
    following[-1:] = last.item() if last.size == 1 else last.reshape(values.shape[1:])
    return gae(rewards, values, following, gamma, lam)
