"""Twin delayed DDPG (Fujimoto et al., 2018)."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from xrl.algorithms import losses
from xrl.train.parts import ActorAndCritics, Amount, Batch, Count, Stats
from xrl.train.recipes.ddpg import DDPG


class TD3(DDPG):
    """DDPG with two critics, a smoothed target action, and an actor that steps less often."""

    @dataclass(frozen=True, kw_only=True)
    class Config(DDPG.Config):
        """Twin delayed DDPG."""

        target_noise: Amount = 0.2
        target_noise_clip: Amount = 0.5
        policy_delay: Count = 2

    class Net(DDPG.Net):
        model_methods = (*DDPG.Net.model_methods, "Q1")

    config: Config

    def make_model(self) -> nn.Module:
        spaces = self.observation_space, self.action_space
        return ActorAndCritics(*spaces, self.config.model_config, critics=2, gaussian=False)

    def critic_loss(self, batch: Batch) -> Tensor:
        config = self.config
        with torch.no_grad():
            action = self.target.policy(batch.next_obs)
            action = losses.smoothed_action(action, config.target_noise, config.target_noise_clip)
            next_value = torch.minimum(*self.target.value(batch.next_obs, action))
        critics = self.net.value(batch.obs, batch.action)
        return losses.bellman_loss(batch.reward, batch.discount, next_value, *critics)

    def actor_loss(self, batch: Batch) -> Tensor:
        obs = self.net.model_input(batch.obs)
        return -torch.mean(self.model.Q1(obs, self.model.policy(obs)))

    def update(self, batch: Batch) -> Stats:
        if self.every(self.config.policy_delay):
            return super().update(batch)
        critic_loss = self.critic_loss(batch)
        self.minimize(self.critic_optimizer, critic_loss)
        return {"critic_loss": critic_loss}
