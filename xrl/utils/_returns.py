"""Discounted sums, GAE and n-step returns, for the public helpers and for the trainer.

Time is the first axis. Nothing here checks its arguments. The dtypes and the order of operations
decide the last bits of a result, and so whether a stored run continues exactly: keep both.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

from xrl.utils._arrays import Array


def discounted_sums(values: Array, discount: float, last: Array | None = None) -> Array:
    """For each row, the discounted sum of `values` to the end of its trajectory, in float64.

    `last` marks each trajectory's final row. Without it, all the rows are one trajectory.
    """
    if last is None:
        last = np.arange(len(values)) == len(values) - 1
    rows: Any = values[::-1].astype(np.float64)
    if values.ndim == 1:  # Python's floats are several times faster than numpy's scalars
        rows, discount = rows.tolist(), float(discount)
    sums, total = [], 0.0
    for value, is_last in zip(rows, last[::-1].tolist(), strict=True):
        total = value if is_last else value + discount * total
        sums.append(total)
    return np.array(sums[::-1], np.float64).reshape(values.shape)


def gae(
    rewards: Array,
    values: Array,
    next_values: Array,
    gamma: float,
    lam: float,
    last: Array | None = None,
) -> Array:
    """Generalized advantage estimates. `next_values` is 0 after a terminal state."""
    return discounted_sums(rewards + gamma * next_values - values, gamma * lam, last)


def n_step_return(first: Any, later: Iterable[Any], gamma: float) -> Any:
    """`first + gamma * later[0] + gamma**2 * later[1] + ...`, for numbers or arrays.

    An array `first` is added to in place, so the result has its dtype.
    """
    total = first
    for k, reward in enumerate(later, 1):
        total += gamma**k * reward
    return total
