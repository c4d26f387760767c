"""Asynchronous PPO: V-trace's advantages in PPO's clipped loss."""

from dataclasses import dataclass
from typing import Annotated

from torch import Tensor

from xrl.algorithms import losses
from xrl.train.parts import Count, Positive, Schedule
from xrl.train.recipes.impala import IMPALA


class APPO(IMPALA):
    """IMPALA with PPO's policy loss, so that a rollout can be used more than once."""

    @dataclass(frozen=True, kw_only=True)
    class Config(IMPALA.Config):
        """IMPALA with PPO's clipped loss."""

        rollout_length: Count = 32
        epochs: Count = 2
        clip: Annotated[Schedule, Positive] = 0.2

    config: Config

    def setup(self) -> None:
        super().setup()
        self.epochs = self.config.epochs

    def policy_loss(self, log_prob: Tensor, log_ratio: Tensor, advantage: Tensor) -> Tensor:
        advantage = losses.normalized(advantage)
        return losses.clipped_surrogate_loss(log_ratio, advantage, self.scheduled["clip"])
