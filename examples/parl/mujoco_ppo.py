"""PPO on a MuJoCo task, with normalised observations and rewards."""

import argparse

import gymnasium as gym
import numpy as np
import torch
from models import GaussianModel

import xrl
from xrl.env.mujoco_wrappers import get_ob_rms, wrap_rms
from xrl.utils import calc_gae, logger

GAMMA, LAMBDA, LR, EPOCHS, MINIBATCH = 0.99, 0.95, 3e-4, 10, 64


class PPOAgent(xrl.Agent):
    def predict(self, obs):
        return self.alg.predict(obs[None])[0].numpy()

    def sample(self, obs):
        """The state's value, an action, and its log-probability."""
        return [each[0].numpy() for each in self.alg.sample(obs[None])[:3]]

    def learn(self, batch, lr):
        for _ in range(EPOCHS):
            for rows in torch.randperm(len(batch[0])).split(MINIBATCH):
                losses = self.alg.learn(*(column[rows.numpy()] for column in batch), lr=lr)
        return losses[0]


def collect(agent, env, obs, length):
    """Gives a batch for `learn`, and the observation to go on from."""
    steps, batches = [], []
    for t in range(length):
        value, action, log_prob = agent.sample(obs)
        next_obs, reward, done, info = env.step(action)
        steps.append((obs, action, value, log_prob, reward))
        if done or t == length - 1:
            is_terminal = done and not info.get("bad_transition")  # a time limit still bootstraps
            next_value = 0 if is_terminal else agent.alg.value(next_obs[None])
            seen, actions, values, log_probs, rewards = map(np.array, zip(*steps, strict=True))
            advantages = calc_gae(rewards, values, next_value, GAMMA, LAMBDA)
            batches.append((seen, actions, values, values + advantages, log_probs, advantages))
            steps = []
        obs = env.reset() if done else next_obs
    return [*map(np.concatenate, zip(*batches, strict=True))], obs


def play(agent, env):
    obs, done = env.reset(), False
    while not done:
        obs, _, done, info = env.step(agent.predict(obs))
    return info["episode"]["r"]


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--env", default="Hopper-v5")
parser.add_argument("--steps", type=int, default=1_000_000)
parser.add_argument("--rollout", type=int, default=2048, help="steps between updates")
args = parser.parse_args()

torch.set_num_threads(1)  # more only slow a network this small
env = wrap_rms(gym.wrappers.ClipAction(gym.make(args.env)), GAMMA)
test_env = wrap_rms(gym.wrappers.ClipAction(gym.make(args.env)), GAMMA, True, get_ob_rms(env))
model = GaussianModel(env.observation_space.shape[0], env.action_space.shape[0])
agent = PPOAgent(xrl.algorithms.PPO(model, 0.2, entropy_coef=0, continuous_action=True))
obs = env.reset()

for step in range(args.rollout, args.steps + 1, args.rollout):
    batch, obs = collect(agent, env, obs, args.rollout)
    loss = agent.learn(batch, lr=LR * (1 - (step - args.rollout) / args.steps))
    if step % (5 * args.rollout) == 0 or step + args.rollout > args.steps:
        score = np.mean([play(agent, test_env) for _ in range(3)])
        logger.info(f"step {step}: loss {loss:.3f}, score {score:.1f}")
