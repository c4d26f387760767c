"""CrossQ (Bhatt et al., 2024): SAC with batch normalisation, and with no target network.

A whole algorithm outside the package. Run this file, or from xrl's folder:

    xrl train examples.crossq:CrossQ Pendulum-v1 --steps 1e4 --set num_workers=2

The paper's critics are 2,048 wide and use batch renormalisation. These are sized for a CPU, and
use plain batch norm.
"""

import math
import sys
from dataclasses import dataclass

import torch
from torch import nn

from xrl.algorithms import losses
from xrl.train import Trainer, parts


def network(inputs, hidden, outputs, momentum):
    layers = [nn.BatchNorm1d(inputs, momentum=momentum)]
    for width in hidden:
        layers += [nn.Linear(inputs, width), nn.ReLU(), nn.BatchNorm1d(width, momentum=momentum)]
        inputs = width
    return nn.Sequential(*layers, nn.Linear(inputs, outputs))


class CrossQModel(nn.Module):
    def __init__(self, obs_size, action_size, config):
        super().__init__()
        self.actor = network(obs_size, config.actor_hidden, 2 * action_size, config.momentum)
        self.critics = nn.ModuleList(
            network(obs_size + action_size, config.critic_hidden, 1, config.momentum)
            for _ in range(2)
        )

    def policy(self, obs):
        mean, log_std = self.actor(obs).chunk(2, 1)
        return mean, log_std.clamp(-20, 2)

    def value(self, obs, action):
        both = torch.cat([obs, action], 1)
        return [critic(both).flatten() for critic in self.critics]


class CrossQ(parts.OffPolicy):
    @dataclass(frozen=True, kw_only=True)
    class Config(parts.OffPolicy.Config):
        num_envs: parts.Envs = 2
        learning_starts: parts.Whole = 500
        actor_hidden: tuple[parts.Count, ...] = (64, 64)
        critic_hidden: tuple[parts.Count, ...] = (128, 128)
        momentum: parts.Fraction = 0.01  # of batch norm's running statistics
        betas: tuple[parts.Fraction, parts.Fraction] = (0.5, 0.999)
        policy_delay: parts.Count = 3
        alpha: parts.Positive = 0.2  # the temperature's start

    Net = parts.SquashedNet

    def make_model(self):
        return CrossQModel(self.observation_space.shape[0], self.action_space.shape[0], self.config)

    def setup(self):
        lr, betas = self.scheduled["lr"], self.config.betas
        self.log_alpha = nn.Parameter(torch.tensor(math.log(self.config.alpha), device=self.device))
        self.actor_optimizer = parts.Adam(self.model.actor.parameters(), lr, betas)
        self.critic_optimizer = parts.Adam(self.model.critics.parameters(), lr, betas)
        self.alpha_optimizer = parts.Adam([self.log_alpha], lr)

    def update(self, batch):
        alpha = self.log_alpha.detach().exp()
        self.model.actor.eval()
        with torch.no_grad():
            next_action, log_prob = losses.squashed_sample(*self.net.policy(batch.next_obs))
        self.model.actor.train()

        # One pass for both halves, so that batch norm sees the mix of old and new actions.
        obs = torch.cat([batch.obs, batch.next_obs])
        values = self.net.value(obs, torch.cat([batch.action, next_action]))
        (q1, next_q1), (q2, next_q2) = (each.chunk(2) for each in values)
        next_value = torch.minimum(next_q1, next_q2) - alpha * log_prob
        critic_loss = losses.bellman_loss(batch.reward, batch.discount, next_value, q1, q2)
        self.minimize(self.critic_optimizer, critic_loss)
        if not self.every(self.config.policy_delay):
            return {"critic_loss": critic_loss}

        action, log_prob = losses.squashed_sample(*self.net.policy(batch.obs))
        self.model.critics.eval()
        q = torch.minimum(*self.net.value(batch.obs, action))
        self.model.critics.train()
        actor_loss = (alpha * log_prob - q).mean()
        self.minimize(self.actor_optimizer, actor_loss)
        surplus = action.shape[1] - log_prob.detach().mean()  # of entropy, over its target
        self.minimize(self.alpha_optimizer, self.log_alpha * surplus)
        return {"critic_loss": critic_loss, "actor_loss": actor_loss, "alpha": alpha}


if __name__ == "__main__":
    run_dir = sys.argv[1] if len(sys.argv) > 1 else "runs/crossq"
    config = {"num_workers": 2, "eval_every": 1000}
    with Trainer(CrossQ, "Pendulum-v1", config, run_dir=run_dir, resume=True) as trainer:
        result = trainer.fit(steps=20_000, reward=-200)
    score = result["evaluation/episode_reward_mean"]
    print(f"After {result['timesteps_total']} steps, the mean return is {score:.0f}.")
