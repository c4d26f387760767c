"""LinUCB (Li et al., 2010), and linear Thompson sampling (Agrawal and Goyal, 2013)."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from gymnasium import spaces
from torch import Tensor, nn

from xrl.train.parts import (
    Amount,
    Batch,
    Choice,
    Count,
    Encoder,
    Envs,
    Net,
    Positive,
    Recipe,
    Rollout,
    Stats,
)

_OFFSET_VARIANCE = 1e6  # so large that each arm is tried, whatever is added to every reward


class _Regressions(nn.Module):
    """For each arm, a ridge regression of the reward on the observation and a constant."""

    def __init__(self, obs: spaces.Space[Any], arms: int, ridge: float) -> None:
        super().__init__()
        self.encoder = Encoder(obs).requires_grad_(False)
        prior = torch.tensor([1 / ridge] * self.encoder.width + [_OFFSET_VARIANCE]).double()
        self.weights = nn.Parameter(torch.zeros_like(prior).repeat(arms, 1), requires_grad=False)
        self.covariance = nn.Parameter(prior.diag().repeat(arms, 1, 1), requires_grad=False)

    def features(self, obs: Any) -> Tensor:
        return nn.functional.pad(self.encoder(obs), (0, 1), value=1.0).double()

    def estimate(self, obs: Any) -> tuple[Tensor, Tensor]:
        """Each arm's expected reward [B, arms], and the deviation of that estimate."""
        x = self.features(obs)
        variance = ((x @ self.covariance) * x).sum(2).T
        return x @ self.weights.T, variance.clamp(min=0).sqrt()

    def observe(self, obs: Any, arm: Tensor, reward: Tensor) -> Tensor:
        """Take in a batch of one, by the Sherman-Morrison formula. Gives the error before it."""
        (x,) = self.features(obs)
        spread = self.covariance[arm] @ x
        gain, error = spread / (1 + spread @ x), reward - self.weights[arm] @ x
        self.weights.index_add_(0, arm, gain * error)
        self.covariance.index_add_(0, arm, -gain[:, :, None] * spread[:, None])
        return error


class _OptimisticNet(Net):
    action_spaces: ClassVar = (spaces.Discrete,)
    model_methods = ("estimate", "observe")
    alpha: float

    def choose(self, obs: Tensor, state: Tensor, explore: bool) -> Choice:
        mean, deviation = self.model.estimate(self.model_input(obs))
        score = mean + self.alpha * self.bonus(deviation) if explore else mean
        return Choice(self.masked(score, obs).argmax(1))

    def bonus(self, deviation: Tensor) -> Tensor:
        return deviation


class LinUCB(Recipe):
    """Plays the arm with the highest upper confidence bound. Only the next reward counts."""

    @dataclass(frozen=True, kw_only=True)
    class Config(Recipe.Config):
        """A contextual bandit whose rewards are linear in the observation."""

        num_envs: Envs = 1
        rollout_length: Count = 1
        alpha: Amount = 1.0  # about the deviation of a reward's noise; 0 is greedy
        ridge: Positive = 1.0

    config: Config
    net: _OptimisticNet
    Net: ClassVar[type[_OptimisticNet]] = _OptimisticNet

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.net.alpha = self.config.alpha

    def make_model(self) -> nn.Module:
        arms = spaces.flatdim(self.action_space)
        return _Regressions(self.observation_space, arms, self.config.ridge)

    def setup(self) -> None:
        """The regressions are exact, so there is no optimizer."""

    def batches(self, rollout: Rollout, steps: range) -> Iterator[Batch]:
        columns = rollout.obs, rollout.action, rollout.reward
        rows = (torch.from_numpy(each).to(self.device).split(1) for each in columns)
        for obs, action, reward in zip(*rows, strict=True):
            yield Batch(obs=obs, action=action, reward=reward)

    def update(self, batch: Batch) -> Stats:
        error = self.model.observe(self.net.model_input(batch.obs), batch.action, batch.reward)
        return {"squared_error": error.square()}


class LinTS(LinUCB):
    """Draws each arm's reward from its posterior, and plays the highest."""

    @dataclass(frozen=True, kw_only=True)
    class Config(LinUCB.Config):
        """Thompson sampling, for rewards that are linear in the observation."""

    class Net(_OptimisticNet):
        def bonus(self, deviation: Tensor) -> Tensor:
            return deviation * torch.randn_like(deviation)
