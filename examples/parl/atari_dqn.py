"""DQN on an Atari game, with evaluations that count whole games and raw scores."""

import argparse

import gymnasium as gym
import numpy as np
from models import AtariModel

import xrl
from xrl.env.atari_wrappers import wrap_deepmind
from xrl.utils import ReplayMemory, is_gpu_available, logger


class AtariAgent(xrl.Agent):
    def __init__(self, actions):
        model = AtariModel(actions).to("cuda" if is_gpu_available() else "cpu")
        super().__init__(xrl.algorithms.DQN(model, gamma=0.99, lr=1e-4))
        self.actions, self.updates = actions, 0

    def predict(self, obs):
        return self.alg.predict(obs[None]).argmax().item()

    def sample(self, obs, epsilon):
        return np.random.randint(self.actions) if np.random.rand() < epsilon else self.predict(obs)

    def learn(self, batch):
        self.updates += 1
        if self.updates % 250 == 0:
            self.alg.sync_target()
        return self.alg.learn(*batch)


def evaluate(agent, env):
    obs = env.reset()
    while not env.get_real_done():
        obs, _, done, _ = env.step(agent.sample(obs, epsilon=0.05))
        obs = env.reset() if done else obs
    return np.mean(env.get_eval_rewards())


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--env", default="PongNoFrameskip-v4")
parser.add_argument("--steps", type=int, default=2_000_000)
parser.add_argument("--warm-up", type=int, default=10_000, help="steps before the first update")
parser.add_argument("--memory", type=int, default=100_000, help="transitions, of 56 KB each")
parser.add_argument("--games", type=int, default=3, help="in each evaluation")
args = parser.parse_args()

env = wrap_deepmind(gym.make(args.env), obs_format="NCHW")
test_env = wrap_deepmind(gym.make(args.env), obs_format="NCHW", test=True, test_episodes=args.games)
agent = AtariAgent(env.action_space.n)
memory = ReplayMemory(min(args.memory, args.steps), env.observation_space.shape, act_dim=0)
obs, loss = env.reset(), np.nan

for step in range(1, args.steps + 1):
    action = agent.sample(obs, epsilon=max(0.01, 1 - step / 200_000))
    next_obs, reward, done, info = env.step(action)
    memory.append(obs, action, reward, next_obs, done and not info["TimeLimit.truncated"])
    obs = env.reset() if done else next_obs
    if step > args.warm_up and step % 4 == 0:
        loss = agent.learn(memory.sample_batch(32))
    if step % 50_000 == 0 or step == args.steps:
        logger.info(f"step {step}: loss {loss:.3f}, score {evaluate(agent, test_env):.1f}")
