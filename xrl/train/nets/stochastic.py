"""Nets whose actions are drawn from a distribution."""

from typing import Any, ClassVar

import torch
from gymnasium import spaces
from torch import Tensor, nn

from xrl.train.nets import models
from xrl.train.nets.base import FORBIDDEN, Net
from xrl.train.nets.distributions import Choices, Gaussian


class PolicyNet(Net):
    """For a stochastic policy. Where it is recurrent, `obs` is what `Rollout.inputs` gives."""

    ACTION_SPACES = (spaces.Discrete, spaces.MultiDiscrete, spaces.Box)
    METHODS: ClassVar[tuple[str, ...]] = ("policy",)

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.state_size = getattr(self.model, "state_size", 0)

    def policy(self, obs: Any) -> Any:
        return self._distribution(*self._features(obs))

    def forward(self, obs: Any) -> Any:
        return self.policy(obs)

    def _built_in(self, obs: Any, actions: Any, config: Any) -> nn.Module:
        return models.ActorCritic(obs, actions, config.model_config, "value" in self.METHODS)

    def _features(self, obs: Any) -> tuple[Any, Tensor]:
        if not self.state_size:
            return self._obs(obs), obs
        length, outputs = int(obs["time"][-1]) + 1, []
        steps = (obs[key].unflatten(0, (length, -1)) for key in ("rows", "state", "follows"))
        state = 0.0
        for rows, stored, follows in zip(*steps, strict=True):
            state = torch.where(follows[:, None], state, stored)
            output, state = self.model.remember(self._obs(rows), state)
            outputs.append(output)
        return torch.cat(outputs), obs["rows"]

    def _distribution(self, features: Any, rows: Tensor) -> Any:
        output, space = self.model.policy(features), self.action_space
        if torch.is_tensor(output) == isinstance(space, spaces.Box):
            wanted = "(mean, std)" if torch.is_tensor(output) else "logits"
            raise TypeError(f"For actions in {space}, model.policy must give {wanted}.")
        if isinstance(space, spaces.Box):
            return Gaussian(*output)
        logits = self._masked(output, rows)
        if isinstance(space, spaces.MultiDiscrete):
            parts = logits.T.split(space.nvec.ravel().tolist())
            logits = nn.utils.rnn.pad_sequence(parts, True, FORBIDDEN).permute(2, 0, 1)
        return Choices(logits)

    def _act(self, rows: Tensor, state: Any, explore: bool) -> tuple[Tensor, Any, Any]:
        features = self._obs(rows)
        if self.state_size:
            features, state = self.model.remember(features, state)
        policy = self._distribution(features, rows)
        if not explore:
            return policy.mode, None, state
        action = policy.sample()
        return action, policy.log_prob(action), state


class ActorCriticNet(PolicyNet):
    METHODS = ("policy", "value")

    def value(self, obs: Any) -> Tensor:
        return self.model.value(self._features(obs)[0]).flatten()

    def policy_and_value(self, obs: Any) -> tuple[Any, Tensor]:
        features, rows = self._features(obs)
        return self._distribution(features, rows), self.model.value(features).flatten()
