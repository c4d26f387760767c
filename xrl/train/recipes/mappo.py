"""Multi-agent PPO: each agent's own policy, and a critic that sees the state (Yu et al., 2022)."""

from dataclasses import dataclass
from typing import Any

from torch import nn

from xrl import Model
from xrl.train.parts import (
    ActorCritic,
    Array,
    Count,
    Positive,
    Rollout,
    Schedule,
    TeamPolicyNet,
    mlp,
)
from xrl.train.recipes.ppo import PPO


class _Actor(ActorCritic):
    def forward(self, obs: Any) -> Any:
        return self.policy(obs)


class MAPPO(PPO):
    """PPO's loss for each agent, on its own probability ratio and the team's advantage."""

    @dataclass(frozen=True, kw_only=True)
    class Config(PPO.Config):
        """PPO for a team that shares a reward."""

        batch_size: Count | None = 256
        entropy_coeff: Schedule = 0.01
        max_grad_norm: Positive | None = 10.0
        normalize_obs: bool = False
        normalize_reward: bool = True  # so that the critic's targets have a steady scale

    Net = TeamPolicyNet

    def make_model(self) -> nn.Module:
        seen: Any = self.observation_space
        actions: Any = self.action_space
        layers, log_std = self.config.model_config, self.config.log_std_init
        model = Model()
        model.actors = nn.ModuleList(
            _Actor(*own, layers, False, log_std) for own in zip(seen["obs"], actions, strict=True)
        )
        model.critic = mlp(seen["state"].shape[0], layers, 1, gain=1.0)
        return model

    def columns(self, rollout: Rollout) -> dict[str, Array]:
        columns = super().columns(rollout)  # whose `log_prob` has a column for each agent
        return columns | {"advantage": columns["advantage"][:, None]}
