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


class LinearBandit(gym.Env):
    """An arm pays `offset`, plus its own linear function of the context, plus noise.

    `regret` sums how much more the best arms would have paid, without the noise.
    """

    observation_space = spaces.Box(-np.inf, np.inf, (5,))
    action_space = spaces.Discrete(5)

    def __init__(self, problem=0, offset=3.0):
        self.weights = np.random.default_rng(problem).normal(size=(5, 5)) / np.sqrt(5)
        self.offset, self.regret = offset, 0.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.context = self.np_random.normal(size=5).astype(np.float32)
        return self.context, {}

    def step(self, action):
        means = self.offset + self.weights @ self.context
        self.regret += means.max() - means[action]
        return self.context, means[action] + 0.5 * self.np_random.normal(), True, False, {}


class BitFlip(gym.Env):
    """Each action flips a bit. A step costs 1, unless it makes the bits equal to the goal."""

    def __init__(self, bits=15):
        keys = "observation", "achieved_goal", "desired_goal"
        self.observation_space = spaces.Dict({key: spaces.MultiBinary(bits) for key in keys})
        self.action_space = spaces.Discrete(bits)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bits = self.goal = self.time = 0
        while np.array_equal(self.bits, self.goal):
            self.bits, self.goal = self.np_random.integers(2, size=(2, self.action_space.n))
        return self._observation(), {}

    def step(self, action):
        self.bits, self.time = self.bits.copy(), self.time + 1
        self.bits[action] ^= 1
        has_won = self.compute_terminated(self.bits, self.goal, {})
        is_late = self.time == len(self.bits)
        return self._observation(), has_won - 1.0, has_won, is_late, {"is_success": has_won}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return self.compute_terminated(achieved_goal, desired_goal, info) - 1.0

    def compute_terminated(self, achieved_goal, desired_goal, info):
        return np.array_equal(achieved_goal, desired_goal)

    def _observation(self):
        return {"observation": self.bits, "achieved_goal": self.bits, "desired_goal": self.goal}


class UMaze(gym.Env):
    """A point starts at (0, 0), and each of its 200 steps costs its distance from (0, 2).

    A wall at y = 1 runs from the left side to x = 1.5, so going straight ends 1 from the goal.
    """

    observation_space = spaces.Box(-0.5, 2.5, (2,))
    action_space = spaces.Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.time = self.np_random.uniform(-0.1, 0.1, 2).astype(np.float32), 0
        return self.place, {}

    def step(self, action):
        (x, y), (next_x, next_y) = self.place, np.clip(self.place + 0.1 * action, -0.5, 2.5)
        is_blocked = (y < 1) != (next_y < 1) and min(x, next_x) < 1.5
        self.place = np.array([next_x, y if is_blocked else next_y], np.float32)
        self.time += 1
        distance = float(np.hypot(self.place[0], self.place[1] - 2))
        return self.place, -distance, False, self.time == 200, {"is_success": distance < 0.5}


class Tree(gym.Env):
    """A walk down a binary tree, in which each edge has a reward of its own.

    The children of node n are 2n + 1 and 2n + 2, and `rewards[n]` is for arriving at n.
    """

    action_space = spaces.Discrete(2)

    def __init__(self, depth=4):
        self.inner = 2**depth - 1
        self.observation_space = spaces.Discrete(2 * self.inner + 1)
        self.rewards = np.random.default_rng(depth).uniform(-1, 1, 2 * self.inner + 1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.node = 0
        return self.node, {}

    def step(self, action):
        self.node = 2 * self.node + 1 + int(action)
        return self.node, self.rewards[self.node], self.node >= self.inner, False, {}

    def soft_optimal_policy(self, temperature, gamma):
        """Each inner node's probabilities, by the soft Bellman equation from the leaves up."""
        values, policy = np.zeros(len(self.rewards)), np.zeros((self.inner, 2))
        for node in reversed(range(self.inner)):
            children = [2 * node + 1, 2 * node + 2]
            weights = np.exp((self.rewards[children] + gamma * values[children]) / temperature)
            values[node] = temperature * np.log(weights.sum())
            policy[node] = weights / weights.sum()
        return policy
