"""IMPALA: an actor-critic that corrects for stale samplers (Espeholt et al., 2018)."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from xrl.algorithms import losses
from xrl.train.parts import (
    Adam,
    Amount,
    Array,
    Batch,
    Count,
    Envs,
    OnPolicy,
    Positive,
    Rollout,
    Schedule,
    Stats,
    Whole,
    Workers,
)


class IMPALA(OnPolicy):
    """The learner takes whichever rollout is ready, and V-trace corrects for its lag."""

    @dataclass(frozen=True, kw_only=True)
    class Config(OnPolicy.Config):
        """Asynchronous samplers, corrected by V-trace."""

        num_workers: Workers = 2
        num_envs: Envs = 16
        rollout_length: Count = 16
        entropy_coeff: Schedule = 0.01  # a positive one encourages exploration
        vf_coeff: Amount = 0.5
        max_grad_norm: Positive | None = 0.5
        max_lag: Whole | None = None  # older rollouts are dropped; by default 4 for each worker

    config: Config
    presets: ClassVar = {
        "classic": {"normalize_reward": True, "lr": ((0, 1e-3), (500_000, 5e-5))},
        "atari": {"rollout_length": 20, "sequence_length": 20, "lr": 6e-4, "max_grad_norm": 40},
    }
    flow = "asynchronous"
    in_sequences = True

    def setup(self) -> None:
        self.optimizer = Adam(self.net.parameters(), self.scheduled["lr"])
        self.max_grad_norm = self.config.max_grad_norm

    def columns(self, rollout: Rollout) -> dict[str, Array]:
        return {
            "log_prob": rollout.log_prob,
            "reward": rollout.reward,
            "next_obs": rollout.next_obs,
            "discount": (self.config.gamma * ~rollout.terminal).astype(np.float32),
            "continues": (~rollout.last).astype(np.float32),
        }

    def loss(self, batch: Batch) -> tuple[Tensor, Stats]:
        assert batch.follows is not None
        policy, value = self.net.policy_and_value(batch.obs, batch.state, batch.follows)
        log_prob = policy.log_prob(batch.action)
        log_ratio = log_prob - batch.log_prob
        with torch.no_grad():
            next_value = self.net.value(batch.next_obs, batch.next_state)
        flat = log_ratio, batch.reward, value, next_value, batch.discount, batch.continues
        ratios, rewards, values, next_values, discounts, continues = (
            x.reshape(batch.follows.shape) for x in flat
        )
        target, advantage = losses.vtrace(
            ratios, rewards, values, next_values, discounts, continues
        )
        policy_loss = self.policy_loss(log_prob, log_ratio, advantage.flatten()).mean()
        value_loss = losses.value_loss(value, target.flatten()).mean()
        entropy = policy.entropy().mean()
        bonus = self.scheduled["entropy_coeff"] * entropy
        loss = policy_loss + self.config.vf_coeff * value_loss - bonus
        return loss, {"policy_loss": policy_loss, "value_loss": value_loss, "entropy": entropy}

    def policy_loss(self, log_prob: Tensor, log_ratio: Tensor, advantage: Tensor) -> Tensor:
        """Each sample's loss, from V-trace's advantage."""
        return losses.policy_gradient_loss(log_prob, log_ratio.exp().clamp(max=1) * advantage)
