"""Advantage actor-critic: the synchronous form of A3C (Mnih et al., 2016)."""

from dataclasses import dataclass
from typing import ClassVar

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


class A2C(OnPolicy):
    """The policy gradient, with a learned baseline and an entropy bonus."""

    @dataclass(frozen=True, kw_only=True)
    class Config(OnPolicy.Config):
        """Advantage actor-critic."""

        rollout_length: Count = 16
        entropy_coeff: Schedule = 0.0  # a positive one encourages exploration
        vf_coeff: Amount = 0.5
        max_grad_norm: Positive | None = 0.5
        gae_lambda: Fraction = 1.0

    config: Config
    optimizer: Adam
    presets: ClassVar = {
        "classic": {"normalize_reward": True, "lr": ((0, 1e-3), (500_000, 5e-5))},
        "atari": {"num_envs": 16, "rollout_length": 5, "lr": 7e-4, "entropy_coeff": 0.01},
    }

    def setup(self) -> None:
        self.optimizer = Adam(self.net.parameters(), self.scheduled["lr"])
        self.max_grad_norm = self.config.max_grad_norm

    def columns(self, rollout: Rollout) -> dict[str, Array]:
        advantages, values = self.advantages(rollout, self.config.gae_lambda)
        return {"advantage": advantages, "returns": advantages + values}

    def loss(self, batch: Batch) -> tuple[Tensor, Stats]:
        policy, value = self.net.policy_and_value(batch.obs, batch.state, batch.follows)
        log_prob = policy.log_prob(batch.action)
        policy_loss = losses.policy_gradient_loss(log_prob, batch.advantage).mean()
        value_loss = losses.value_loss(value, batch.returns).mean()
        entropy = policy.entropy().mean()
        bonus = self.scheduled["entropy_coeff"] * entropy
        loss = policy_loss + self.config.vf_coeff * value_loss - bonus
        return loss, {"policy_loss": policy_loss, "value_loss": value_loss, "entropy": entropy}
