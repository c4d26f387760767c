"""Implicit Q-learning (Kostrikov et al., 2022)."""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from gymnasium import spaces
from torch import Tensor, nn

from xrl.algorithms import losses
from xrl.train.parts import (
    ActorCritic,
    ActorCriticNet,
    Amount,
    Batch,
    Encoder,
    Fraction,
    ModelConfig,
    Offline,
    Stats,
    make_target,
    mlp,
    update_target,
)

_CLASSIC = {"normalize_reward": True, "beta": 30.0, "lr": ((0, 3e-3), (5000, 1e-4))}
_CONTROL = {"model_config.hidden": (256, 256), "lr": 3e-4, "gamma": 0.99, "tau": 0.005}


class IQLModel(ActorCritic):
    """A policy, a value and two critics."""

    def __init__(self, obs: Any, actions: Any, config: ModelConfig) -> None:
        super().__init__(obs, actions, config, critic=True)
        self.options = int(actions.n) if isinstance(actions, spaces.Discrete) else 0
        self.q_encoder = Encoder(obs, config)
        width = self.q_encoder.width + (0 if self.options else spaces.flatdim(actions))
        self.critics = nn.ModuleList(mlp(width, config, self.options or 1) for _ in range(2))

    def qvalue(self, obs: Any, action: Tensor) -> tuple[Tensor, ...]:
        features = self.q_encoder(obs)
        if self.options:
            return tuple(critic(features).gather(1, action[:, None]) for critic in self.critics)
        return tuple(critic(torch.cat([features, action], 1)) for critic in self.critics)


class IQL(Offline):
    """Values only the dataset's own actions, and imitates the better of them."""

    @dataclass(frozen=True, kw_only=True)
    class Config(Offline.Config):
        """Implicit Q-learning."""

        model_config: ModelConfig = ModelConfig(hidden=(64, 64), activation="relu")
        gamma: Fraction = 0.98
        tau: Fraction = 0.05  # how far the target moves in each update
        expectile: Fraction = 0.7  # of Q, that the value learns; nearer 1 is nearer the best action
        beta: Amount = 3.0  # an action's weight is exp(beta * advantage), up to 100

    class Net(ActorCriticNet):
        action_spaces = (spaces.Discrete, spaces.Box)
        model_methods = ("policy", "value", "qvalue")

        def qvalue(self, obs: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
            return self.model.qvalue(self.model_input(obs), action)

    config: Config
    net: Net
    presets: ClassVar = {"classic": _CLASSIC, "box2d": _CONTROL, "mujoco": _CONTROL}

    def make_model(self) -> nn.Module:
        return IQLModel(self.observation_space, self.action_space, self.config.model_config)

    def setup(self) -> None:
        super().setup()
        self.target = make_target(self.net)

    def loss(self, batch: Batch) -> tuple[Tensor, Stats]:
        with torch.no_grad():
            q = torch.minimum(*self.target.qvalue(batch.obs, batch.action)).flatten()
            next_value = self.net.value(batch.next_obs)
        policy, value = self.net.policy_and_value(batch.obs)
        value_loss = losses.expectile_loss(q - value, self.config.expectile).mean()
        critics = self.net.qvalue(batch.obs, batch.action)
        critic_loss = losses.bellman_loss(batch.reward, batch.discount, next_value, *critics)
        log_prob = policy.log_prob(batch.action)
        policy_loss = losses.advantage_weighted_loss(log_prob, q - value, self.config.beta).mean()
        stats = {"value_loss": value_loss, "critic_loss": critic_loss, "policy_loss": policy_loss}
        return value_loss + critic_loss + policy_loss, stats

    def update(self, batch: Batch) -> Stats:
        stats = super().update(batch)
        update_target(self.target, self.net, self.config.tau)
        return stats
