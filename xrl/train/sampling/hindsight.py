"""Hindsight experience replay (Andrychowicz et al., 2017), with the "future" choice of goals."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from xrl.train.envs.goals import ACHIEVED, DESIRED
from xrl.train.nets.layout import ObsLayout
from xrl.train.rollout import Rollout
from xrl.train.sampling.collector import RolloutCollector


class Hindsight:
    """Adds copies of each step whose goal is something that its episode went on to achieve."""

    def __init__(self, layout: ObsLayout, envs: RolloutCollector, copies: int) -> None:
        self._layout, self._copies = layout, copies
        self._reward = _method(envs, "compute_reward")
        self._terminated = None
        if all(envs.call("has_wrapper_attr", "compute_terminated")):
            self._terminated = _method(envs, "compute_terminated")

    def extend(self, rollout: Rollout, rng: np.random.Generator) -> Rollout:
        """`rollout` has whole episodes. Each copy is a trajectory of one step."""
        layout, ends = self._layout, np.flatnonzero(rollout.last)
        rows = np.arange(len(rollout.last)).repeat(self._copies)
        later = rng.integers(rows, ends[np.searchsorted(ends, rows)], endpoint=True)
        copies = Rollout._make(column[rows] for column in rollout)
        goals = rollout.next_obs[:, layout.columns(ACHIEVED)][later]
        copies.obs[:, layout.columns(DESIRED)] = copies.next_obs[:, layout.columns(DESIRED)] = goals
        achieved = [layout.observation(row)[ACHIEVED] for row in rollout.next_obs]
        for copy, (row, goal) in enumerate(zip(rows.tolist(), later.tolist(), strict=True)):
            copies.reward[copy] = self._reward(achieved[row], achieved[goal])
            if self._terminated:
                copies.terminal[copy] = self._terminated(achieved[row], achieved[goal])
        copies.last[:] = True
        return Rollout.join([rollout, copies])


def _method(envs: RolloutCollector, name: str) -> Callable[[Any, Any], float]:
    """The first env's. From an env in another process, it comes with a copy of that env."""
    method = envs.call("get_wrapper_attr", name)[0]
    rule = (
        f"her=True calls {name}({ACHIEVED}, {DESIRED}, info) with one pair of goals and an empty "
        "info, and needs one finite number"
    )

    def checked(achieved: Any, desired: Any) -> float:
        try:
            result = method(achieved, desired, {})
            number = float(np.asarray(result, float).item()) if np.size(result) == 1 else math.nan
        except Exception as error:
            raise ValueError(f"{rule}. That failed with {error!r}.") from error
        if not math.isfinite(number):
            raise ValueError(f"{rule}. It gave {result!r:.80}.")
        return number

    return checked
