"""Deep deterministic policy gradient (Lillicrap et al., 2016)."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

from xrl.algorithms import losses
from xrl.train.parts import (
    ActorAndCritics,
    Adam,
    Amount,
    Batch,
    DeterministicNet,
    Envs,
    Exploration,
    Fraction,
    ModelConfig,
    OffPolicy,
    Stats,
    make_target,
    update_target,
)

_CONTROL = {
    "model_config.hidden": (256, 256),
    "memory_size": 1_000_000,
    "learning_starts": 25_000,
    "batch_size": 256,
    "lr": 3e-4,
    "gamma": 0.99,
    "tau": 0.005,
}


class DDPG(OffPolicy):
    """A critic learns Q, and a deterministic actor learns to maximize it."""

    @dataclass(frozen=True, kw_only=True)
    class Config(OffPolicy.Config):
        """Deep deterministic policy gradient. Noise is on the scale of actions in [-1, 1]."""

        num_envs: Envs = 1
        model_config: ModelConfig = ModelConfig(hidden=(128, 128), activation="relu")
        gamma: Fraction = 0.98
        tau: Fraction = 0.01  # how far the target moves in each update
        action_noise: Amount = 0.1

    class Net(DeterministicNet):
        model_methods: ClassVar[tuple[str, ...]] = (
            "policy",
            "value",
            "get_actor_params",
            "get_critic_params",
        )

    config: Config
    presets: ClassVar = {"box2d": _CONTROL, "mujoco": _CONTROL}
    net: DeterministicNet

    def make_model(self) -> nn.Module:
        spaces = self.observation_space, self.action_space
        return ActorAndCritics(*spaces, self.config.model_config, critics=1, gaussian=False)

    def exploration(self, steps: int, rank: float) -> Exploration:
        return super().exploration(steps, rank)._replace(noise=self.config.action_noise)

    def setup(self) -> None:
        self.target = make_target(self.net)
        self.actor_optimizer = Adam(self.model.get_actor_params(), self.scheduled["lr"])
        self.critic_optimizer = Adam(self.model.get_critic_params(), self.scheduled["lr"])

    def critic_loss(self, batch: Batch) -> Tensor:
        """The critic's squared error from the target's value of the next state."""
        with torch.no_grad():
            next_value = self.target.value(batch.next_obs, self.target.policy(batch.next_obs))
        q = self.net.value(batch.obs, batch.action)
        return losses.bellman_loss(batch.reward, batch.discount, next_value, q)

    def actor_loss(self, batch: Batch) -> Tensor:
        """Minus the value of the actor's actions."""
        return -torch.mean(self.net.value(batch.obs, self.net.policy(batch.obs)))

    def update(self, batch: Batch) -> Stats:
        critic_loss = self.critic_loss(batch)
        self.minimize(self.critic_optimizer, critic_loss)
        actor_loss = self.actor_loss(batch)
        self.minimize(self.actor_optimizer, actor_loss)
        update_target(self.target, self.net, self.config.tau)
        return {"critic_loss": critic_loss, "actor_loss": actor_loss}
