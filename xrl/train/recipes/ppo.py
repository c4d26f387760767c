"""Proximal policy optimization (Schulman et al., 2017)."""

from dataclasses import dataclass
from typing import Annotated, ClassVar

import torch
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
        clip: Annotated[Schedule, Positive] = 0.2
        target_kl: Positive | None = None  # a rollout's updates end at 1.5 times this `approx_kl`

    config: Config
    presets: ClassVar = {
        "classic": {"normalize_reward": True, "gamma": 0.98},
        "box2d": {
            "num_envs": 16,
            "rollout_length": 256,
            "batch_size": 256,
            "epochs": 8,
            "lr": ((0, 1e-3), (1_000_000, 5e-5)),
            "gamma": 0.999,
            "gae_lambda": 0.98,
            "entropy_coeff": 0.01,
            "normalize_reward": True,
        },
        "mujoco": {
            "num_envs": 16,
            "lr": ((0, 3e-4), (1_000_000, 3e-5)),
            "log_std_init": -1.0,
        },
        "atari": {
            "batch_size": 256,
            "epochs": 4,
            "lr": ((0, 2.5e-4), (10_000_000, 1e-5)),
            "clip": 0.1,
            "entropy_coeff": 0.01,
        },
    }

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
        clip = self.scheduled["clip"]
        policy_loss = losses.clipped_surrogate_loss(log_ratio, advantage, clip).mean()
        value_loss = losses.value_loss(value, batch.returns).mean()
        entropy = policy.entropy().mean()
        bonus = self.scheduled["entropy_coeff"] * entropy
        loss = policy_loss + self.config.vf_coeff * value_loss - bonus
        with torch.no_grad():
            change = log_ratio.expm1()
            unexplained = batch.advantage.var(correction=0) / (
                batch.returns.var(correction=0) + 1e-8
            )
            diagnostics = {
                "approx_kl": (change - log_ratio).mean(),
                "clip_fraction": (change.abs() > clip).float().mean(),
                "explained_variance": 1 - unexplained,
            }
        terms = {"policy_loss": policy_loss, "value_loss": value_loss, "entropy": entropy}
        return loss, terms | diagnostics

    def stops_early(self, stats: Stats) -> bool:
        target = self.config.target_kl
        return bool(target and stats["approx_kl"] > 1.5 * target)
