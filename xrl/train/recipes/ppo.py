"""Proximal policy optimization (Schulman et al., 2017)."""

from dataclasses import dataclass

from torch import Tensor

from xrl.algorithms import losses
from xrl.train.parts import (
    Adam,
    Amount,
    Array,
    Batch,
    Count,
    Fraction,
    OnPolicy,
    Positive,
    Rollout,
    Schedule,
    Stats,
)


class PPO(OnPolicy):
    """A policy gradient that can reuse a rollout, as it gains nothing by moving far from it."""

    @dataclass(frozen=True, kw_only=True)
    class Config(OnPolicy.Config):
        """Proximal policy optimization."""

        rollout_length: Count = 128
        batch_size: Count | None = 128
        entropy_coeff: Schedule = 0.0  # a positive one encourages exploration
        vf_coeff: Amount = 0.5
        max_grad_norm: Positive | None = 0.5
        epochs: Count = 10
        gae_lambda: Fraction = 0.95
        clip: Positive = 0.2

    config: Config

    def setup(self) -> None:
        self.optimizer = Adam(self.net.parameters(), self.scheduled["lr"], eps=1e-5)
        self.max_grad_norm = self.config.max_grad_norm
        self.epochs = self.config.epochs

    def columns(self, rollout: Rollout) -> dict[str, Array]:
        advantages, values = self.advantages(rollout, self.config.gae_lambda)
        return {
            "log_prob": rollout.log_prob,
            "advantage": advantages,
            "returns": advantages + values,
        }

    def loss(self, batch: Batch) -> tuple[Tensor, Stats]:
        policy, value = self.net.policy_and_value(batch.obs, batch.state, batch.follows)
        log_ratio = policy.log_prob(batch.action) - batch.log_prob
        advantage = losses.normalized(batch.advantage)
        policy_loss = losses.clipped_surrogate_loss(log_ratio, advantage, self.config.clip).mean()
        value_loss = losses.value_loss(value, batch.returns).mean()
        entropy = policy.entropy().mean()
        bonus = self.scheduled["entropy_coeff"] * entropy
        loss = policy_loss + self.config.vf_coeff * value_loss - bonus
        return loss, {"policy_loss": policy_loss, "value_loss": value_loss, "entropy": entropy}
