"""Nets that take the action of the highest value."""

from typing import Any, ClassVar

import torch
from gymnasium import spaces
from torch import Tensor, nn

from xrl.train.config.fields import at
from xrl.train.nets import models
from xrl.train.nets.base import Net


class QNet(Net):
    ACTION_SPACES = (spaces.Discrete,)
    METHODS: ClassVar[tuple[str, ...]] = ()

    def schedule(self, steps: int) -> None:
        self.epsilon = at(self.config.epsilon, steps)

    def forward(self, rows: Tensor) -> Tensor:
        return self._masked(self.model(self._obs(rows)), rows)

    def _built_in(self, obs: Any, actions: Any, config: Any) -> nn.Module:
        return models.QNetwork(obs, int(actions.n), config.model_config, config.dueling, None)

    def _act(self, rows: Tensor, state: Any, explore: bool) -> tuple[Tensor, Any, Any]:
        return self._greedy(self.model(self._obs(rows)), rows, explore), None, None


class RainbowNet(QNet):
    def forward(self, rows: Tensor) -> Tensor:
        logits = self.model(self._obs(rows))
        if self._mask is None:
            return logits
        # A forbidden action keeps only its lowest atom, so that it is never the best.
        penalty = self._masked(torch.zeros_like(logits[..., 0]), rows)
        return torch.cat([logits[..., :1], logits[..., 1:] + penalty[..., None]], 2)

    def _built_in(self, obs: Any, actions: Any, config: Any) -> nn.Module:
        return models.QNetwork(obs, int(actions.n), config.model_config, True, config.atoms)

    def _act(self, rows: Tensor, state: Any, explore: bool) -> tuple[Tensor, Any, Any]:
        probs = self.model(self._obs(rows)).softmax(2)
        ranks = probs @ torch.arange(probs.shape[2]).to(probs)  # ordered as the mean values are
        return self._greedy(ranks, rows, explore), None, None


class TeamNet(QNet):
    """For QMIX, over the observations that a `Team` gives."""

    METHODS = ("agent_model", "qmixer_model")

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.state_size = len(self.action_space) * self.model.agent_model.init_hidden().numel()

    def _built_in(self, obs: Any, actions: Any, config: Any) -> nn.Module:
        return models.TeamModel(obs, config.model_config, config.mixer_width)

    def _act(self, rows: Tensor, state: Any, explore: bool) -> tuple[Tensor, Any, Any]:
        obs, member = self._obs(rows)["obs"].flatten(0, 1), self.model.agent_model
        first = member.init_hidden().flatten().to(state)  # states start at 0, so hold the offset
        q, hidden = member(obs, state.reshape(len(obs), -1) + first)
        action = self._greedy(q.unflatten(0, (len(rows), -1)), rows, explore)
        return action, None, (hidden - first).reshape(state.shape)
