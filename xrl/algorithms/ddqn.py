"""Double DQN (van Hasselt et al., 2016)."""

from typing import Any

from torch import Tensor

from xrl.algorithms.dqn import DQN


class DDQN(DQN):
    """DQN where the model picks the next action and the target values it, against overestimates."""

    def _next_value(self, next_obs: Any) -> Tensor:
        best = self.model(next_obs).argmax(1, keepdim=True)
        return self.target_model(next_obs).gather(1, best).squeeze(1)
