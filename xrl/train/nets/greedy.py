"""Nets that take the action of the highest value."""

from typing import ClassVar

import torch
from gymnasium import spaces
from torch import Tensor, nn

from xrl.train.nets.base import Choice, Net
from xrl.train.nets.spaces import Space
from xrl.train.nets.team import PaddedTeam


class QNet(Net):
    """For a model that gives each action's value. Calling the net gives those, masked."""

    action_spaces: ClassVar[tuple[type, ...]] = (spaces.Discrete,)

    def forward(self, obs: Tensor) -> Tensor:
        return self.masked(self.model(self.model_input(obs)), obs)

    def choose(self, obs: Tensor, state: Tensor, explore: bool) -> Choice:
        return Choice(self._best(self.model(self.model_input(obs)), obs, explore))

    def _best(self, q: Tensor, obs: Tensor, explore: bool) -> Tensor:
        if explore:
            q = torch.where(torch.rand_like(q[..., :1]) < self.epsilon, torch.rand_like(q), q)
        return self.masked(q, obs).argmax(-1)


class CategoricalQNet(QNet):
    """For a model that gives logits [B, actions, atoms], over evenly spaced values."""

    def forward(self, obs: Tensor) -> Tensor:
        logits: Tensor = self.model(self.model_input(obs))
        if self._mask is None:
            return logits
        # A forbidden action keeps only its lowest atom, so that it is never the best.
        penalty = self.masked(torch.zeros_like(logits[..., 0]), obs)
        return torch.cat([logits[..., :1], logits[..., 1:] + penalty[..., None]], 2)

    def choose(self, obs: Tensor, state: Tensor, explore: bool) -> Choice:
        probs = self.model(self.model_input(obs)).softmax(2)
        ranks = probs @ torch.arange(probs.shape[2]).to(probs)  # ordered as the mean values are
        return Choice(self._best(ranks, obs, explore))


class TeamNet(QNet):
    """For all the agents of a parallel env at once, with a model such as QMIX's.

    The team's observation has the keys `obs`, `state` and `action_mask`.
    """

    action_spaces = (spaces.MultiDiscrete,)
    model_methods = ("agent_model", "qmixer_model")
    _team = PaddedTeam

    def __init__(self, model: nn.Module, obs: Space, actions: Space, normalize: bool) -> None:
        super().__init__(model, obs, actions, normalize)
        (agents,) = actions.shape or ()
        self.state_size = agents * self.model.agent_model.init_hidden().numel()

    def choose(self, obs: Tensor, state: Tensor, explore: bool) -> Choice:
        each, member = self.model_input(obs)["obs"].flatten(0, 1), self.model.agent_model
        first = member.init_hidden().flatten().to(state)  # states start at 0, so hold the offset
        q, hidden = member(each, state.reshape(len(each), -1) + first)
        action = self._best(q.unflatten(0, (len(obs), -1)), obs, explore)
        return Choice(action, state=(hidden - first).reshape(state.shape))
