"""Turning one environment's steps into n-step transitions."""

from collections import deque
from typing import Any

from xrl._checks import count, fraction
from xrl.utils._arrays import numeric_array
from xrl.utils._returns import n_step_return

__all__ = ["NStep"]

#: `obs, act, reward, next_obs, terminal, steps`. The released API gives it as a plain tuple.
_Transition = tuple[Any, Any, float, Any, bool, int]


class NStep:
    """Sums up to `n` discounted rewards, never across an episode's end. Use one for each env."""

    def __init__(self, n: int, gamma: float) -> None:
        self._n, self._gamma = count("n", n), fraction("gamma", gamma)
        self._pending: deque[tuple[Any, Any, float]] = deque()

    def push(
        self, obs: Any, act: Any, reward: float, next_obs: Any, terminated: bool, truncated: bool
    ) -> list[_Transition]:
        """Take one step. Returns the transitions it completes, as arguments for `append`."""
        # Copied, since an env may reuse its buffer before the transition is complete.
        obs, act = numeric_array("obs", obs).copy(), numeric_array("act", act).copy()
        next_obs = numeric_array("next_obs", next_obs).copy()
        self._pending.append((obs, act, float(numeric_array("reward", reward).item())))
        complete = []
        while len(self._pending) >= (1 if terminated or truncated else self._n):
            steps = len(self._pending)
            obs, act, first = self._pending.popleft()
            total = n_step_return(first, (later for _, _, later in self._pending), self._gamma)
            # A time limit ends the sum, but is not terminal: the value of next_obs still counts.
            complete.append((obs, act, total, next_obs, bool(terminated), steps))
        return complete
