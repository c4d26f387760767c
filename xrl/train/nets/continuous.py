"""Nets for bounded actions, with a policy and critics that value its actions."""

from typing import Any, ClassVar

import torch
from gymnasium import spaces
from torch import Tensor, nn

from xrl.train.nets.base import Choice, Net
from xrl.train.nets.spaces import Space


class DeterministicNet(Net):
    """For a model whose `policy(obs)` gives actions in [-1, 1], as DDPG's does."""

    action_spaces = (spaces.Box,)
    model_methods: ClassVar[tuple[str, ...]] = ("policy", "value")

    def __init__(self, model: nn.Module, obs: Space, actions: Space, normalize: bool) -> None:
        super().__init__(model, obs, actions, normalize)
        if not self._actions.flat.is_bounded():
            raise ValueError(f"This algorithm needs bounded actions, not {actions}.")

    def policy(self, obs: Tensor) -> Any:
        """What the model's `policy` gives."""
        return self.model.policy(self.model_input(obs))

    def value(self, obs: Tensor, action: Tensor) -> Any:
        """What the model's `value` gives: one critic's values, or a tuple for several."""
        return self.model.value(self.model_input(obs), action)

    def choose(self, obs: Tensor, state: Tensor, explore: bool) -> Choice:
        action = self._action(obs, explore)
        if explore:
            is_random = torch.rand_like(action[:, :1]) < self.epsilon
            action = torch.where(is_random, torch.rand_like(action) * 2 - 1, action)
        return Choice(action)

    def _action(self, obs: Tensor, explore: bool) -> Tensor:
        action: Tensor = self.policy(obs)
        if explore:
            action = action + self.noise * torch.randn_like(action)
        return action.clamp(-1, 1)


class SquashedNet(DeterministicNet):
    """For a model whose `policy(obs)` gives (mean, log_std) before a tanh, as SAC's does."""

    def _action(self, obs: Tensor, explore: bool) -> Tensor:
        mean, log_std = self.policy(obs)
        return torch.tanh(mean + log_std.exp() * torch.randn_like(mean) if explore else mean)
