"""Statistics over the seeds of one setting, as Agarwal et al. (2021) recommend."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from xrl.utils._arrays import Array

TRAINING_RETURN = "episode_reward_mean"
_RESAMPLES = 2000


class Estimate(NamedTuple):
    """A statistic over seeds, and its 95% bootstrap interval."""

    value: Array
    low: Array
    high: Array


class Group(NamedTuple):
    env: str
    label: str  # the algorithm, and the settings in which it differs from that of other groups
    steps: Array
    values: Array  # [seeds, steps]


def interquartile_mean(values: Array) -> Array:
    """Along the first axis: the mean without the lowest and the highest quarter."""
    cut = len(values) // 4
    middle: Array = np.sort(values, 0)[cut : len(values) - cut].mean(0)
    return middle


def mean(values: Array) -> Array:
    return np.asarray(values.mean(0))


def estimate(statistic: Callable[[Array], Array], values: Array) -> Estimate:
    draws = np.random.default_rng(0).integers(len(values), size=(_RESAMPLES, len(values)))
    low, high = np.percentile([statistic(values[each]) for each in draws], [2.5, 97.5], 0)
    return Estimate(statistic(values), low, high)
