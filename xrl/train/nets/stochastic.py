"""Nets whose actions are drawn from a distribution."""

from typing import Any, ClassVar

import torch
from gymnasium import spaces
from torch import Tensor, nn
from torch.distributions import Distribution

from xrl.train.nets.base import FORBIDDEN, Choice, Net
from xrl.train.nets.distributions import Choices, Gaussian
from xrl.train.nets.spaces import Space


def distribution(output: Any, space: Space) -> Choices | Gaussian:
    """The distribution of actions, from a policy's logits or its (mean, std)."""
    if torch.is_tensor(output) == isinstance(space, spaces.Box):
        wanted = "(mean, std)" if torch.is_tensor(output) else "logits"
        raise TypeError(f"For actions in {space}, model.policy must give {wanted}.")
    if isinstance(space, spaces.Box):
        return Gaussian(*output)
    if isinstance(space, spaces.MultiDiscrete):
        sizes = space.nvec.ravel().tolist()
        parts = [
            nn.functional.pad(part, (0, max(sizes) - part.shape[1]), value=FORBIDDEN)
            for part in output.split_with_sizes(sizes, 1)
        ]
        output = torch.stack(parts, 1)
    return Choices(output)


class PolicyNet(Net):
    """For a model whose `policy(obs)` gives logits, or (mean, std) for Box actions.

    `state` and `follows` are the batch's, and matter only if the model is recurrent.
    """

    action_spaces: ClassVar[tuple[type, ...]] = (spaces.Discrete, spaces.MultiDiscrete, spaces.Box)
    model_methods: ClassVar[tuple[str, ...]] = ("policy",)
    _takes_lstm = True

    def __init__(self, model: nn.Module, obs: Space, actions: Space, normalize: bool) -> None:
        super().__init__(model, obs, actions, normalize)
        self.state_size = getattr(model, "state_size", 0)

    def policy(
        self, obs: Tensor, state: Tensor | None = None, follows: Tensor | None = None
    ) -> Distribution:
        """The distribution of actions, with `log_prob`, `entropy`, `sample` and `mode`."""
        return self._distribution(self.model.policy(self._features(obs, state, follows)), obs)

    def value(self, obs: Tensor, state: Tensor | None = None) -> Tensor:
        """Each row's value [B], if the model has `value`."""
        return torch.flatten(self.model.value(self._features(obs, state, None)))

    def policy_and_value(
        self, obs: Tensor, state: Tensor | None = None, follows: Tensor | None = None
    ) -> tuple[Distribution, Tensor]:
        """Both. A model with a `policy_and_value` of its own runs its shared layers once."""
        model, features = self.model, self._features(obs, state, follows)
        if hasattr(model, "policy_and_value"):
            output, value = model.policy_and_value(features)
        else:
            output, value = model.policy(features), model.value(features)
        return self._distribution(output, obs), value.flatten()

    def choose(self, obs: Tensor, state: Tensor, explore: bool) -> Choice:
        features, next_state = self.model_input(obs), None
        if self.state_size:
            features, next_state = self.model.remember(features, state)
        policy = self._distribution(self.model.policy(features), obs)
        if not explore:
            return Choice(policy.mode, state=next_state)
        action = policy.sample()
        return Choice(action, policy.log_prob(action), next_state)

    def _features(self, obs: Tensor, state: Tensor | None, follows: Tensor | None) -> Any:
        if not self.state_size:
            return self.model_input(obs)
        if state is None:
            raise TypeError("The model is recurrent, so pass batch.state and batch.follows too.")
        if follows is None:
            return self.model.remember(self.model_input(obs), state)[0]
        # The state is carried down each sequence. Where one starts anew, the sampler's is taken.
        obs, state = (x.reshape(*follows.shape, -1) for x in (obs, state))
        carried, outputs = state[0], []
        for rows, stored, continues in zip(obs, state, follows, strict=True):
            carried = torch.where(continues[:, None], carried, stored)
            output, carried = self.model.remember(self.model_input(rows), carried)
            outputs.append(output)
        return torch.cat(outputs)

    def _distribution(self, output: Any, obs: Tensor) -> Choices | Gaussian:
        is_logits = torch.is_tensor(output)
        return distribution(self.masked(output, obs) if is_logits else output, self.action_space)


class ActorCriticNet(PolicyNet):
    """A `PolicyNet` whose model also has `value(obs)`."""

    model_methods: ClassVar[tuple[str, ...]] = ("policy", "value")


class RandomNet(PolicyNet):
    """Takes any allowed action with equal chance."""

    model_methods = ()

    def choose(self, obs: Tensor, state: Tensor, explore: bool) -> Choice:
        shape = len(obs), spaces.flatdim(self.action_space)
        if self._actions.is_box:
            return Choice(torch.rand(shape) * 2 - 1)
        return Choice(self._distribution(torch.zeros(shape), obs).sample())
