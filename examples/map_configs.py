"""Score 200 configs on a pool, although the simulator sometimes crashes its process."""

import itertools
import os
import random
import signal

import gymnasium as gym
import numpy as np

import xrl


def evaluate(config):
    if random.random() < 0.02:
        os.kill(os.getpid(), signal.SIGKILL)  # as a fault in native code would
    env, total, over = gym.make("CartPole-v1"), 0.0, False
    obs, _ = env.reset(seed=0)
    while not over:
        obs, reward, terminated, truncated, _ = env.step(int(np.dot(config, obs[2:]) > 0))
        total, over = total + reward, terminated or truncated
    return total


configs = list(itertools.product(np.linspace(-1, 1, 20), np.linspace(-1, 1, 10)))
with xrl.Pool(2, retries=5, placement="spread") as pool:
    scores = list(pool.map(evaluate, configs))
print(f"Best of {len(scores)} configs: {max(scores):.0f}")
