"""One policy's experience, and the arithmetic that learners do on it."""

from typing import Any, NamedTuple

import numpy as np

from xrl.utils._arrays import Array
from xrl.utils._returns import discounted_sums, n_step_return


class Rollout(NamedTuple):
    """Arrays with one row for each action. The rows of a trajectory are consecutive.

    `state` and `next_state` are a recurrent net's, before `obs` and `next_obs`. At an episode's
    end, `next_obs` is its last observation. `terminal` means that no value follows, so it is false
    at a time limit. `last` marks the end of a trajectory, for whatever reason.
    """

    obs: Array
    state: Array
    action: Array
    log_prob: Array
    reward: Array
    next_obs: Array
    next_state: Array
    terminal: Array
    last: Array

    @classmethod
    def of(cls, trajectories: list[list[tuple[Any, ...]]]) -> "Rollout":
        """From trajectories, whose rows hold each field but `last`."""
        columns = zip(*(row for trajectory in trajectories for row in trajectory), strict=True)
        ends = np.cumsum([len(trajectory) for trajectory in trajectories])
        last = np.zeros(ends[-1], bool)
        last[ends - 1] = True
        return cls._make([*map(np.array, columns), last])

    @classmethod
    def join(cls, rollouts: list["Rollout"]) -> "Rollout":
        """The rows of several rollouts, one after the other."""
        if len(rollouts) == 1:
            return rollouts[0]
        return cls._make(map(np.concatenate, zip(*rollouts, strict=True)))

    def discounted(self, values: Array, discount: float) -> Array:
        """For each row, the discounted sum of `values` to the end of its trajectory."""
        return discounted_sums(values, discount, self.last).astype(np.float32)

    def n_step(self, n: int, gamma: float) -> tuple[Array, ...]:
        """The arguments of a memory's `extend`, with returns of up to `n` steps."""
        start = np.arange(len(self.last))
        reward, end = self._returns(start, n, gamma)
        return (
            self.obs,
            self.action,
            reward,
            self.next_obs[end],
            self.terminal[end],
            end - start + 1,
        )

    def transitions(self, rows: Array, gamma: float, n: int = 1) -> dict[str, Array]:
        """The arrays of an `OffPolicy` batch for these rows, with returns of up to `n` steps."""
        reward, end = self._returns(rows, n, gamma)
        discount = (gamma ** (end - rows + 1) * ~self.terminal[end]).astype(np.float32)
        columns = {"obs": self.obs[rows], "action": self.action[rows], "reward": reward}
        return columns | {"next_obs": self.next_obs[end], "discount": discount}

    def grid(self, length: int) -> Array:
        """Row numbers [length, sequences]. The first rows fill up the last sequence."""
        rows = len(self.last)
        length = min(length, rows)
        return (np.arange(-(-rows // length) * length) % rows).reshape(-1, length).T

    def follows(self, grid: Array) -> Array:
        """For row numbers [..., length, sequences]: whether each continues the row above it."""
        follows: Array = ~self.last[grid - 1]
        follows[..., 0, :] = False
        return follows

    def _returns(self, rows: Array, n: int, gamma: float) -> tuple[Array, Array]:
        """The return of up to `n` steps from each of these rows, and the row of its last step."""
        end, later = rows.copy(), []
        for _ in range(1, n):
            going = ~self.last[end]
            if not going.any():
                break
            end += going
            later.append(np.multiply(going, self.reward[end], dtype=np.float64))
        return n_step_return(self.reward[rows].astype(np.float32), later, gamma), end
