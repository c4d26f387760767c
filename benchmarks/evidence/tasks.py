"""Small envs, each of which needs one ability that plain algorithms lack."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class DeepChain(gym.Env):
    """Only `length` right actions in a row earn a reward, and a wrong one ends the episode.

    `solution` has the right action of each place. Random play succeeds once in 2**length tries.
    """

    def __init__(self, length=20):
        self.observation_space = spaces.Discrete(length + 1)
        self.action_space = spaces.Discrete(2)
        self.solution = np.random.default_rng(length).integers(2, size=length)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = 0
        return self.place, {}

    def step(self, action):
        is_right = bool(action == self.solution[self.place])
        self.place += is_right
        has_won = self.place == len(self.solution)
        return self.place, float(has_won), has_won or not is_right, False, {}
