"""Path consistency learning (Nachum et al., 2017). Its replay is uniform."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from xrl.train.parts import (
    ActorCritic,
    ActorCriticNet,
    Batch,
    Count,
    Fraction,
    PathReplay,
    Positive,
    Rollout,
    Schedule,
    Stats,
    Whole,
)


class PCL(PathReplay):
    """Makes V(s) - gamma^d V(s') equal the discounted sum of r - tau log pi along any path.

    That holds only for the policy that maximizes the return plus tau times its entropy.
    """

    @dataclass(frozen=True, kw_only=True)
    class Config(PathReplay.Config):
        """Path consistency learning. `batch_size` counts paths."""

        batch_size: Count = 32
        learning_starts: Whole = 0
        updates_per_step: Positive = 0.05
        lr: Schedule = 3e-3
        temperature: Positive = 0.1  # tau
        path_length: Count = 10  # d
        fresh_fraction: Fraction = 0.5  # of each batch, from the latest rollout

    config: Config
    net: ActorCriticNet
    Net = ActorCriticNet

    def make_model(self) -> nn.Module:
        spaces = self.observation_space, self.action_space
        return ActorCritic(*spaces, self.config.model_config, critic=True)

    def batches(self, rollout: Rollout, steps: range) -> Iterator[Batch]:
        config, fresh = self.config, self.store(rollout)
        for _ in range(self.updates_due(steps)):
            starts = self.memory.make_index(config.batch_size)
            count = round(config.fresh_fraction * config.batch_size)
            starts[:count] = fresh[torch.randint(len(fresh), (count,)).numpy()]
            yield self.paths(starts, config.path_length)

    def loss(self, batch: Batch) -> tuple[Tensor, Stats]:
        config, shape = self.config, batch.reward.shape
        policy = self.net.policy(batch.obs.flatten(0, 1))
        log_prob = policy.log_prob(batch.action.flatten(0, 1)).reshape(shape)
        discounts = config.gamma ** torch.arange(shape[1], device=self.device)
        soft_return = (batch.reward - config.temperature * log_prob * batch.is_step) @ discounts
        end = config.gamma ** batch.is_step.sum(1) * ~batch.terminal[:, -1]
        values = end * self.net.value(batch.next_obs[:, -1]) - self.net.value(batch.obs[:, 0])
        loss = (soft_return + values).square().mean() / 2
        return loss, {"loss": loss, "entropy": policy.entropy().mean()}
