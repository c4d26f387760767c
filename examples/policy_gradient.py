"""REINFORCE on CartPole, in one process: the smallest use of Model, Algorithm and Agent."""

import gymnasium as gym
import numpy as np
import torch
from rich.progress import Progress
from torch import nn

import xrl
from xrl.utils.rl_utils import calc_discount_sum_rewards

EPISODES_PER_UPDATE, GAMMA, GOAL = 16, 0.99, 475
torch.set_num_threads(1)  # more only slow so small a network


class Policy(xrl.Model):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(4, 32), nn.Tanh(), nn.Linear(32, 2))

    def forward(self, obs):
        return self.net(obs).softmax(-1)


class CartPoleAgent(xrl.Agent):
    def sample(self, obs):
        return torch.multinomial(self.alg.predict(obs), 1).squeeze(1).numpy()

    def predict(self, obs):
        return self.alg.predict(obs).argmax(1).numpy()

    def learn(self, obs, actions, rewards):
        played = rewards > 0
        returns = calc_discount_sum_rewards(rewards, GAMMA)
        # The baseline is the mean return from the same step on, over all the episodes.
        advantages = (returns - returns.mean(1, keepdims=True))[played]
        self.alg.learn(obs[played], actions[played], advantages / (advantages.std() + 1e-8))


def play(act, episodes):
    """Episodes side by side: obs, actions and rewards [step, episode], with reward 0 once over."""
    envs = gym.make_vec("CartPole-v1", episodes)
    obs, _ = envs.reset()
    steps, playing = [], np.ones(episodes, bool)
    while playing.any():
        actions = act(obs)
        next_obs, rewards, terminated, truncated, _ = envs.step(actions)
        steps.append((obs, actions, rewards * playing))
        obs, playing = next_obs, playing & ~terminated & ~truncated
    return [np.array(column) for column in zip(*steps, strict=True)]


agent = CartPoleAgent(xrl.algorithms.PolicyGradient(Policy(), lr=0.01))

with Progress() as progress:
    bar = progress.add_task("starting", total=GOAL)
    for update in range(1, 401):
        agent.learn(*play(agent.sample, EPISODES_PER_UPDATE))
        if update % 5 == 0:
            score = play(agent.predict, 100)[2].sum(0).mean()
            progress.update(bar, completed=score, description=f"update {update}: {score:3.0f}")
            if score >= GOAL:
                break

print(f"Mean return over 100 episodes: {score:.0f}, after {update} updates.")
if score < GOAL:
    raise SystemExit(f"That is short of {GOAL}.")
