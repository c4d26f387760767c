"""Nets for a team in which each member acts on its own observation, and critics see everything."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from gymnasium import spaces
from torch import Tensor, nn
from torch.distributions import Distribution

from xrl.algorithms import losses
from xrl.train.nets.actions import ActionLayout
from xrl.train.nets.base import Choice, Net
from xrl.train.nets.spaces import Space, option_counts
from xrl.train.nets.stochastic import PolicyNet, distribution
from xrl.train.nets.team import TupleTeam


class _ActorsNet(Net):
    """For a model whose `actors` has a module for each member."""

    action_spaces: ClassVar[tuple[type, ...]] = (spaces.MultiDiscrete, spaces.Box)
    _team = TupleTeam
    _takes_lstm = False

    def __init__(self, model: nn.Module, obs: Space, actions: Space, normalize: bool) -> None:
        super().__init__(model, obs, actions, normalize)
        self._members = [*self._model_actions(actions)]
        if len(self.model.actors) != len(self._members):
            raise ValueError(f"model.actors needs a module for each of {actions}.")
        self._outputs = [spaces.flatdim(each) for each in self._members]
        self._columns = [math.prod(each.shape) for each in self._members]  # of an action

    @classmethod
    def _model_actions(cls, actions: Any) -> Any:
        """Beside a member with a Box, a discrete one has a score for each option."""
        members = [ActionLayout(each).flat for each in actions]
        if ActionLayout(actions).is_box:
            members = [spaces.Box(-1, 1, (spaces.flatdim(each),)) for each in actions]
        return spaces.Tuple(members)

    def actor_outputs(self, obs: Tensor) -> list[Any]:
        """What each member's actor gives for that member's own observation."""
        own = self.model_input(obs)["obs"]
        return [actor(each) for actor, each in zip(self.model.actors, own, strict=True)]

    def _masked_each(self, outputs: list[Any], obs: Tensor) -> Sequence[Any]:
        if self._mask is None:
            return outputs
        return self.masked(torch.cat(outputs, 1), obs).split_with_sizes(self._outputs, 1)


class _Members(Distribution):
    """Independent members. `log_prob` and `entropy` are [B, members], 0 for one that has left."""

    def __init__(self, members: list[Distribution], columns: list[int], playing: Tensor) -> None:
        super().__init__(playing.shape, validate_args=False)
        self._members, self._columns, self._playing = members, columns, playing

    @property
    def mode(self) -> Tensor:
        return torch.column_stack([each.mode for each in self._members])

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return torch.column_stack([each.sample() for each in self._members])

    def log_prob(self, action: Tensor) -> Tensor:
        pairs = zip(self._members, action.split_with_sizes(self._columns, 1), strict=True)
        own = [each.log_prob(a.reshape(each.batch_shape + each.event_shape)) for each, a in pairs]
        return torch.stack(own, 1) * self._playing

    def entropy(self) -> Tensor:
        return torch.stack([each.entropy() for each in self._members], 1) * self._playing


class TeamPolicyNet(_ActorsNet, PolicyNet):
    """For a model whose `actors` give logits or (mean, std), and whose `critic` takes the state.

    Log-probabilities and entropies are [B, members], and 0 for a member that has left.
    """

    model_methods = ("actors", "critic")

    def policy(
        self, obs: Tensor, state: Tensor | None = None, follows: Tensor | None = None
    ) -> Distribution:
        outputs = self._masked_each(self.actor_outputs(obs), obs)
        members: list[Distribution] = [*map(distribution, outputs, self._members)]
        return _Members(members, self._columns, self.model_input(obs)["playing"])

    def value(self, obs: Tensor, state: Tensor | None = None) -> Tensor:
        return self.model.critic(self.model_input(obs)["state"]).flatten()

    def policy_and_value(
        self, obs: Tensor, state: Tensor | None = None, follows: Tensor | None = None
    ) -> tuple[Distribution, Tensor]:
        return self.policy(obs), self.value(obs)

    def choose(self, obs: Tensor, state: Tensor, explore: bool) -> Choice:
        policy = self.policy(obs)
        action = policy.sample() if explore else policy.mode
        return Choice(action, policy.log_prob(action) if explore else None)


class TeamDeterministicNet(_ActorsNet):
    """For a model whose `actors` give logits, or Box actions before a tanh, as MADDPG's do.

    Each of its `critics` takes the state and all the actions, as one vector.
    """

    model_methods = ("actors", "critics")

    def __init__(self, model: nn.Module, obs: Space, actions: Space, normalize: bool) -> None:
        super().__init__(model, obs, actions, normalize)
        flat = self._actions.flat
        if self._actions.is_box and not flat.is_bounded():
            raise ValueError(f"This algorithm needs bounded actions, not {actions}.")
        self._options = [] if self._actions.is_box else option_counts(flat).tolist()

    def policy(self, obs: Tensor, outputs: list[Tensor]) -> list[Tensor]:
        """Each member's action, with a gradient, from `actor_outputs`. A choice is one-hot."""
        scores = torch.cat(outputs, 1)
        if self._actions.is_box:
            return self._by_member(scores.tanh())
        choices = self.masked(scores, obs).split_with_sizes(self._options, 1)
        return self._by_member(torch.cat([losses.gumbel_softmax(x, True) for x in choices], 1))

    def played(self, action: Tensor) -> list[Tensor]:
        """A batch's `action`, in the form that `policy` gives."""
        if not self._actions.is_box:
            pairs = zip(action.split(1, 1), self._options, strict=True)
            one_hot = [a == torch.arange(n, device=action.device) for a, n in pairs]
            action = torch.cat(one_hot, 1).float()
        return self._by_member(action)

    def value(self, member: int, obs: Tensor, actions: list[Tensor]) -> Tensor:
        """The value [B] of the whole team's actions to one member."""
        inputs = torch.cat([self.model_input(obs)["state"], *actions], 1)
        return self.model.critics[member](inputs).flatten()

    def choose(self, obs: Tensor, state: Tensor, explore: bool) -> Choice:
        scores = torch.cat(self.actor_outputs(obs), 1)
        is_random = torch.rand_like(scores[:, :1]) < self.epsilon if explore else None
        if self._actions.is_box:
            action = scores.tanh()
            if is_random is not None:
                action = (action + self.noise * torch.randn_like(action)).clamp(-1, 1)
                action = torch.where(is_random, torch.rand_like(action) * 2 - 1, action)
            return Choice(action)
        if is_random is not None:  # with Gumbel noise, the highest is a draw from the softmax
            scores = scores * ~is_random - torch.empty_like(scores).exponential_().log()
        choices = self.masked(scores, obs).split_with_sizes(self._options, 1)
        return Choice(torch.stack([each.argmax(1) for each in choices], 1))

    def _by_member(self, vectors: Tensor) -> list[Tensor]:
        return [*vectors.split_with_sizes(self._outputs, 1)]
