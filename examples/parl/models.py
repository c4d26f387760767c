"""The networks of the programs in this folder."""

import torch
from torch import nn

import xrl


def mlp(inputs, outputs, width, activation):
    layers = nn.Linear(inputs, width), activation(), nn.Linear(width, width), activation()
    return nn.Sequential(*layers, nn.Linear(width, outputs))


class AtariModel(xrl.Model):
    """The CNN of DQN's paper. Its outputs are Q-values, or an actor-critic's logits."""

    def __init__(self, actions):
        super().__init__()
        self.body = nn.Sequential(
            *(nn.Conv2d(4, 32, 8, 4), nn.ReLU(), nn.Conv2d(32, 64, 4, 2), nn.ReLU()),
            *(nn.Conv2d(64, 64, 3), nn.ReLU(), nn.Flatten(), nn.Linear(3136, 512), nn.ReLU()),
        )
        self.actions, self.baseline = nn.Linear(512, actions), nn.Linear(512, 1)

    def policy_and_value(self, obs):
        features = self.body(obs / 255)
        return self.actions(features), self.baseline(features).squeeze(1)

    def policy(self, obs):
        return self.policy_and_value(obs)[0]

    def value(self, obs):
        return self.policy_and_value(obs)[1]

    forward = policy


class GaussianModel(xrl.Model):
    """For PPO."""

    def __init__(self, obs_dim, act_dim):
        super().__init__()
        self.actor, self.critic = mlp(obs_dim, act_dim, 64, nn.Tanh), mlp(obs_dim, 1, 64, nn.Tanh)
        self.log_std = nn.Parameter(torch.zeros(act_dim))

    def policy(self, obs):
        return self.actor(obs), self.log_std.exp()

    def value(self, obs):
        return self.critic(obs).squeeze(1)


class TwinCriticModel(xrl.Model):
    """For SAC and OAC."""

    def __init__(self, obs_dim, act_dim):
        super().__init__()
        self.actor = mlp(obs_dim, 2 * act_dim, 256, nn.ReLU)
        self.critics = nn.ModuleList(mlp(obs_dim + act_dim, 1, 256, nn.ReLU) for _ in range(2))

    def policy(self, obs):
        mean, log_std = self.actor(obs).chunk(2, -1)
        return mean, log_std.clamp(-20, 2)

    def value(self, obs, action):
        inputs = torch.cat([obs, action], -1)
        return [critic(inputs) for critic in self.critics]

    def get_actor_params(self):
        return self.actor.parameters()

    def get_critic_params(self):
        return self.critics.parameters()
