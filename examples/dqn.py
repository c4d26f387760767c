"""Prioritized DQN on CartPole. Rainbow's other parts are flags: see --help."""

import argparse

import gymnasium as gym
import numpy as np
import torch
from rich.progress import Progress
from torch import nn

import xrl
from xrl.algorithms import DDQN, DQN, DuelingHead, NoisyLinear, Rainbow
from xrl.utils import NStep, PrioritizedMemory

ENV, GOAL, MAX_STEPS, GAMMA, LR, WIDTH, ATOMS = "CartPole-v1", 475, 100_000, 0.99, 1e-3, 128, 51

parser = argparse.ArgumentParser(description=__doc__)
switch = argparse.BooleanOptionalAction
parser.add_argument("--n-step", type=int, default=5, help="rewards in each return")
parser.add_argument("--double", action=switch, default=True, help="double Q-learning")
parser.add_argument("--dueling", action=switch, default=True, help="value and advantage heads")
parser.add_argument("--noisy", action="store_true", help="explore by noisy layers")
parser.add_argument("--categorical", action="store_true", help="value distributions; is double")
args = parser.parse_args()


class QNetwork(xrl.Model):
    def __init__(self, inputs, actions):
        super().__init__()
        self.body = nn.Sequential(
            nn.Linear(inputs, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH), nn.ReLU()
        )
        atoms = ATOMS if args.categorical else None
        self.shape = (actions, atoms) if atoms else (actions,)
        if args.dueling:
            self.head = DuelingHead(WIDTH, actions, atoms=atoms, noisy=args.noisy)
        else:
            self.head = (NoisyLinear if args.noisy else nn.Linear)(WIDTH, actions * (atoms or 1))

    def forward(self, obs):
        return self.head(self.body(obs)).reshape(-1, *self.shape)


def evaluate(alg):
    envs = gym.make_vec(ENV, 100)
    obs, _ = envs.reset()
    totals, playing = np.zeros(100), np.ones(100, bool)
    alg.model.eval()  # no noise
    while playing.any():
        obs, reward, terminated, truncated, _ = envs.step(alg.predict(obs).argmax(1).numpy())
        totals += reward * playing
        playing &= ~(terminated | truncated)
    alg.model.train()
    return totals.mean()


torch.set_num_threads(1)  # more only slow a network this small
env, model = gym.make(ENV), QNetwork(4, 2)
if args.categorical:
    alg = Rainbow(model, GAMMA, LR, v_min=0, v_max=1 / (1 - GAMMA), max_grad_norm=10)
else:
    alg = (DDQN if args.double else DQN)(model, GAMMA, LR, max_grad_norm=10)
memory, n_step = PrioritizedMemory(MAX_STEPS, obs_dim=4, act_dim=0), NStep(args.n_step, GAMMA)
rng, (obs, _) = np.random.default_rng(), env.reset()

with Progress() as progress:
    bar = progress.add_task("starting", total=GOAL)
    for step in range(1, MAX_STEPS + 1):
        epsilon = 0 if args.noisy else max(0.05, 1 - step / 8000)
        explore = step < 1000 or rng.random() < epsilon
        action = env.action_space.sample() if explore else alg.predict(obs[None]).argmax().item()
        next_obs, reward, terminated, truncated, _ = env.step(action)
        for transition in n_step.push(obs, action, reward, next_obs, terminated, truncated):
            memory.append(*transition)
        obs = env.reset()[0] if terminated or truncated else next_obs

        if step >= 1000 and step % 4 == 0:
            batch = memory.sample(128, beta=0.4 + 0.6 * step / MAX_STEPS)
            alg.learn(*batch[:5], weights=batch.weights, discount=GAMMA**batch.steps)
            memory.update_priorities(batch.indices, alg.td_errors)
        if step % 256 == 0:
            alg.sync_target()
        if step % 1000 == 0:
            score = evaluate(alg)
            progress.update(bar, completed=score, description=f"step {step}: {score:3.0f}")
            if score >= GOAL:
                break

print(f"Mean return over 100 episodes: {score:.0f}, after {step} steps.")
if score < GOAL:
    raise SystemExit(f"That is short of {GOAL}.")
