"""Optimistic actor-critic on a MuJoCo task."""

import argparse

import gymnasium as gym
import numpy as np
from models import TwinCriticModel

import xrl
from xrl.env import ActionMappingWrapper
from xrl.utils import ReplayMemory, logger


class OACAgent(xrl.Agent):
    def predict(self, obs):
        return self.alg.predict(obs[None])[0].numpy()

    def sample(self, obs):
        return self.alg.get_optimistic_exploration_action(obs[None])[0].numpy()

    def learn(self, batch):
        return self.alg.learn(*batch)[0].item()


def play(agent, env):
    obs, done, score = env.reset(), False, 0.0
    while not done:
        obs, reward, done, _ = env.step(agent.predict(obs))
        score += reward
    return score


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--env", default="Hopper-v5")
parser.add_argument("--steps", type=int, default=1_000_000)
parser.add_argument("--warm-up", type=int, default=5000, help="random steps before it learns")
args = parser.parse_args()

env, test_env = (ActionMappingWrapper(gym.make(args.env)) for _ in range(2))
sizes = env.observation_space.shape[0], env.action_space.shape[0]
settings = {"alpha": 0.2, "beta": 4.66, "delta": 23.53, "actor_lr": 3e-4, "critic_lr": 3e-4}
agent = OACAgent(xrl.algorithms.OAC(TwinCriticModel(*sizes), gamma=0.99, tau=0.005, **settings))
memory, obs, loss = ReplayMemory(args.steps, *sizes), env.reset(), np.nan

for step in range(1, args.steps + 1):
    action = agent.sample(obs) if step > args.warm_up else env.action_space.sample()
    next_obs, reward, done, info = env.step(action)
    memory.append(obs, action, reward, next_obs, done and not info["TimeLimit.truncated"])
    obs = env.reset() if done else next_obs
    if step > args.warm_up:
        loss = agent.learn(memory.sample_batch(256))
    if step % 5000 == 0 or step == args.steps:
        score = np.mean([play(agent, test_env) for _ in range(3)])
        logger.info(f"step {step}: loss {loss:.3f}, score {score:.1f}")
