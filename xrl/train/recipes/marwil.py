"""Monotonic advantage re-weighted imitation learning (Wang et al., 2018)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from xrl.algorithms import losses
from xrl.train.parts import ActorCritic, ActorCriticNet, Amount, Array, Batch, Stats
from xrl.train.recipes.bc import BC

_LARGEST_WEIGHT = 20.0


class MARWIL(BC):
    """Imitates each action in proportion to `exp(beta * advantage)`, by its episode's return."""

    @dataclass(frozen=True, kw_only=True)
    class Config(BC.Config):
        """Advantage-weighted imitation."""

        beta: Amount = 1.0  # for advantages that are divided by their root mean square; 0 is `bc`
        vf_coeff: Amount = 1.0

    config: Config
    Net = ActorCriticNet

    def make_model(self) -> nn.Module:
        spaces = self.observation_space, self.action_space
        return ActorCritic(*spaces, self.config.model_config, critic=True)

    @cached_property
    def returns_and_ends(self) -> tuple[Array, Array]:
        data = self.dataset
        return data.discounted(data.reward, self.config.gamma), np.flatnonzero(data.last)

    def dataset_columns(self, rows: Array) -> dict[str, Array]:
        """Each row is one transition to its episode's end, so that a time limit bootstraps."""
        data, (returns, ends) = self.dataset, self.returns_and_ends
        end = ends[np.searchsorted(ends, rows)]
        discount = self.config.gamma ** (end - rows + 1) * ~data.terminal[end]
        columns = {"obs": data.obs[rows], "action": data.action[rows], "reward": returns[rows]}
        return columns | {"next_obs": data.next_obs[end], "discount": discount.astype(np.float32)}

    def loss(self, batch: Batch) -> tuple[Tensor, Stats]:
        with torch.no_grad():
            returns = batch.reward + batch.discount * self.net.value(batch.next_obs)
        policy, value = self.net.policy_and_value(batch.obs)
        advantage = returns - value.detach()
        advantage = advantage / (advantage.square().mean().sqrt() + 1e-8)
        policy_loss = losses.advantage_weighted_loss(
            policy.log_prob(batch.action), advantage, self.config.beta, _LARGEST_WEIGHT
        ).mean()
        value_loss = losses.value_loss(value, returns).mean()
        stats = {"policy_loss": policy_loss, "value_loss": value_loss}
        return policy_loss + self.config.vf_coeff * value_loss, stats
