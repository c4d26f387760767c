"""Asynchronous PPO: V-trace's advantages in PPO's clipped loss. For `xrl.train`."""

from typing import Any

from torch import Tensor

from xrl._checks import number
from xrl.algorithms.impala import IMPALA
from xrl.algorithms.ppo import clipped_surrogate_loss


class APPO(IMPALA):
    """IMPALA with PPO's clipped policy loss, on normalized advantages."""

    def __init__(self, *args: Any, clip_param: float, **options: Any) -> None:
        super().__init__(*args, **options)
        self.clip_param = number("clip_param", clip_param)

    def _policy_loss(self, log_probs: Tensor, log_ratios: Tensor, advantages: Tensor) -> Tensor:
        if advantages.numel() > 1:
            advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        return clipped_surrogate_loss(log_ratios, advantages, self.clip_param)
