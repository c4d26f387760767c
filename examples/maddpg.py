"""MADDPG on a particle env, as a Model, an Algorithm and an Agent for each player.

In xrl's folder, `pip install '.[torch,pettingzoo]'` gives what this needs.
"""

import argparse

import numpy as np
import torch
from torch import nn

import xrl
from xrl.algorithms import MADDPG
from xrl.env.multiagent_env import MAenv
from xrl.utils import ReplayMemory, logger

GAMMA, TAU, LR, BATCH_SIZE, MEMORY_SIZE = 0.95, 0.02, 5e-3, 256, 100_000


def mlp(inputs, outputs):
    layers = nn.Linear(inputs, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU()
    return nn.Sequential(*layers, nn.Linear(64, outputs))


class PlayerModel(xrl.Model):
    def __init__(self, obs_dim, act_dim, critic_inputs, is_continuous):
        super().__init__()
        self.is_continuous = is_continuous
        self.actor = mlp(obs_dim, 2 * act_dim if is_continuous else act_dim)
        self.critic = mlp(critic_inputs, 1)

    def policy(self, obs):
        return self.actor(obs).chunk(2, 1) if self.is_continuous else self.actor(obs)

    def value(self, obs_n, act_n):
        return self.critic(torch.cat(obs_n + act_n, 1)).squeeze(1)

    def get_actor_params(self):
        return self.actor.parameters()

    def get_critic_params(self):
        return self.critic.parameters()


class Player(xrl.Agent):
    def __init__(self, env, index):
        obs_dim, act_dim = env.obs_shape_n[index], env.act_shape_n[index]
        critic_inputs = sum(env.obs_shape_n) + sum(env.act_shape_n)
        model = PlayerModel(obs_dim, act_dim, critic_inputs, env.continuous_actions)
        super().__init__(MADDPG(model, index, env.action_space, GAMMA, TAU, LR, LR))
        self.index, self.memory = index, ReplayMemory(MEMORY_SIZE, obs_dim, act_dim)

    def predict(self, obs):
        return self.alg.predict(obs[None])[0].numpy()

    def sample(self, obs):
        return self.alg.sample(obs[None])[0].numpy()

    def learn(self, players):
        """All the memories are in step, so the same indices give the same moments of play."""
        indices = self.memory.make_index(BATCH_SIZE)
        batches = [player.memory.sample_batch_by_index(indices) for player in players]
        obs_n, act_n, reward_n, next_obs_n, terminal_n = zip(*batches, strict=True)
        next_act_n = [
            player.alg.sample(obs, use_target_model=True)
            for player, obs in zip(players, next_obs_n, strict=True)
        ]
        next_q = self.alg.Q(next_obs_n, next_act_n, use_target_model=True).numpy()
        target_q = reward_n[self.index] + GAMMA * (1 - terminal_n[self.index]) * next_q
        return self.alg.learn(obs_n, act_n, target_q)


def run_episode(env, players, is_training):
    """Gives the mean of the players' returns."""
    act = Player.sample if is_training else Player.predict
    obs_n, done_n, total = env.reset(), [False], 0.0
    while not all(done_n):
        act_n = [*map(act, players, obs_n)]
        next_obs_n, reward_n, done_n, info_n = env.step(act_n)
        for i, player in enumerate(players if is_training else ()):
            terminal = done_n[i] and not info_n[i].get("TimeLimit.truncated")
            player.memory.append(obs_n[i], act_n[i], reward_n[i], next_obs_n[i], terminal)
        obs_n, total = next_obs_n, total + np.mean(reward_n)
    return total


def evaluate(env, players, episodes):
    return np.mean([run_episode(env, players, is_training=False) for _ in range(episodes)])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", default="simple_speaker_listener")
    parser.add_argument("--episodes", type=int, default=2000)
    parser.add_argument("--eval_episodes", type=int, default=100)
    parser.add_argument("--continuous_actions", action="store_true")
    args = parser.parse_args()

    torch.set_num_threads(1)  # more only slow a network this small
    env = MAenv(args.env, args.continuous_actions)
    players = [Player(env, index) for index in range(env.n)]
    logger.info(f"Untrained: {evaluate(env, players, args.eval_episodes):.1f}")
    for episode in range(1, args.episodes + 1):
        reward = run_episode(env, players, is_training=True)
        if players[0].memory.size() >= BATCH_SIZE:
            losses = [player.learn(players) for player in players]
            if episode % 100 == 0 or episode == args.episodes:
                logger.info(f"Episode {episode}: return {reward:.1f}, loss {np.mean(losses):.3g}")
    print(f"Mean return: {evaluate(env, players, args.eval_episodes):.1f}")
