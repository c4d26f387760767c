"""Soft actor-critic, with a fixed or learned temperature (Haarnoja et al., 2018)."""

import math
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

from xrl.algorithms import losses
from xrl.train.parts import (
    ActorAndCritics,
    Adam,
    Batch,
    Envs,
    Fraction,
    ModelConfig,
    OffPolicy,
    Positive,
    SquashedNet,
    Stats,
    make_target,
    update_target,
)

_CONTROL = {
    "model_config.hidden": (256, 256),
    "memory_size": 1_000_000,
    "learning_starts": 5000,
    "batch_size": 256,
    "lr": 1e-3,
    "gamma": 0.99,
    "tau": 0.005,
}


class SAC(OffPolicy):
    """Maximises return plus `alpha` times entropy, with a Gaussian policy squashed to [-1, 1]."""

    @dataclass(frozen=True, kw_only=True)
    class Config(OffPolicy.Config):
        """Soft actor-critic."""

        num_envs: Envs = 1
        model_config: ModelConfig = ModelConfig(hidden=(128, 128), activation="relu")
        gamma: Fraction = 0.98
        tau: Fraction = 0.01  # how far the target moves in each update
        alpha: Positive = 0.2
        learn_alpha: bool = True  # to hold the entropy at minus the number of action dimensions

    class Net(SquashedNet):
        model_methods: ClassVar[tuple[str, ...]] = (
            "policy",
            "value",
            "get_actor_params",
            "get_critic_params",
        )

    config: Config
    presets: ClassVar = {"box2d": _CONTROL, "mujoco": _CONTROL}
    net: SquashedNet

    def make_model(self) -> nn.Module:
        spaces = self.observation_space, self.action_space
        return ActorAndCritics(*spaces, self.config.model_config, critics=2, gaussian=True)

    def setup(self) -> None:
        self.target = make_target(self.net)
        self.actor_optimizer = Adam(self.model.get_actor_params(), self.scheduled["lr"])
        self.critic_optimizer = Adam(self.model.get_critic_params(), self.scheduled["lr"])
        if self.config.learn_alpha:
            start = torch.tensor(math.log(self.config.alpha), device=self.device)
            self.log_alpha = nn.Parameter(start)
            self.alpha_optimizer = Adam([self.log_alpha], self.scheduled["lr"])

    def alpha(self) -> Tensor:
        """The present temperature."""
        if self.config.learn_alpha:
            return self.log_alpha.detach().exp()
        return torch.full((), self.config.alpha, device=self.device)

    def critic_loss(self, batch: Batch) -> Tensor:
        """The critics' squared errors from the soft value of the next state."""
        with torch.no_grad():
            action, log_prob = losses.squashed_sample(*self.net.policy(batch.next_obs))
            q = torch.minimum(*self.target.value(batch.next_obs, action))
            next_value = q.flatten() - self.alpha() * log_prob
        critics = self.net.value(batch.obs, batch.action)
        return losses.bellman_loss(batch.reward, batch.discount, next_value, *critics)

    def actor_loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The actor's loss, and its entropy."""
        action, log_prob = losses.squashed_sample(*self.net.policy(batch.obs))
        q = torch.minimum(*self.net.value(batch.obs, action))
        return (self.alpha() * log_prob - q.flatten()).mean(), -log_prob.detach().mean()

    def update(self, batch: Batch) -> Stats:
        critic_loss = self.critic_loss(batch)
        self.minimize(self.critic_optimizer, critic_loss)
        actor_loss, entropy = self.actor_loss(batch)
        self.minimize(self.actor_optimizer, actor_loss)
        if self.config.learn_alpha:
            self.minimize(self.alpha_optimizer, self.log_alpha * (entropy + batch.action.shape[1]))
        update_target(self.target, self.net, self.config.tau)
        return {"critic_loss": critic_loss, "actor_loss": actor_loss, "alpha": self.alpha()}
