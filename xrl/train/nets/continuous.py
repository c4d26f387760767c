"""Nets for DDPG, TD3 and SAC."""

from typing import Any, ClassVar

import torch
from gymnasium import spaces
from torch import Tensor, nn

from xrl.train.nets import models
from xrl.train.nets.base import Net


class DDPGNet(Net):
    """For a policy whose actions lie in [-1, 1]."""

    ACTION_SPACES = (spaces.Box,)
    METHODS: ClassVar[tuple[str, ...]] = (
        "policy",
        "value",
        "get_actor_params",
        "get_critic_params",
    )

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        if not self.action_space.is_bounded():
            raise ValueError(f"This algorithm needs bounded actions, not {self.action_space}.")

    def schedule(self, steps: int) -> None:
        self.epsilon = float(steps < self.config.learning_starts)

    def policy(self, rows: Tensor) -> Any:
        return self.model.policy(self._obs(rows))

    def value(self, rows: Tensor, action: Tensor) -> Any:
        return self.model.value(self._obs(rows), action)

    def get_actor_params(self) -> Any:
        return self.model.get_actor_params()

    def get_critic_params(self) -> Any:
        return self.model.get_critic_params()

    def _built_in(self, obs: Any, actions: Any, config: Any) -> nn.Module:
        return models.ActorAndCritics(obs, actions, config.model_config, 1, gaussian=False)

    def _act(self, rows: Tensor, state: Any, explore: bool) -> tuple[Tensor, Any, Any]:
        action = self._choose(self.policy(rows), explore)
        return action.uniform_(-1, 1) if explore and self.epsilon else action, None, None

    def _choose(self, output: Any, explore: bool) -> Tensor:
        if explore:
            output = output + self.config.action_noise * torch.randn_like(output)
        return output.clamp(-1, 1)


class TD3Net(DDPGNet):
    METHODS = (*DDPGNet.METHODS, "Q1")

    def Q1(self, rows: Tensor, action: Tensor) -> Tensor:
        return self.model.Q1(self._obs(rows), action)

    def _built_in(self, obs: Any, actions: Any, config: Any) -> nn.Module:
        return models.ActorAndCritics(obs, actions, config.model_config, 2, gaussian=False)


class SACNet(DDPGNet):
    def _built_in(self, obs: Any, actions: Any, config: Any) -> nn.Module:
        return models.ActorAndCritics(obs, actions, config.model_config, 2, gaussian=True)

    def _choose(self, output: Any, explore: bool) -> Tensor:
        mean, log_std = output
        return (mean + log_std.exp() * torch.randn_like(mean) if explore else mean).tanh()
