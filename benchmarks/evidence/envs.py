"""Learning through `MetaEnv` and `ExternalEnv`."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from benchmarks.evidence import Claim, trained
from examples.external_simulator import make_env
from xrl.env import MetaEnv

SIDE = 7
CORNERS = 0, SIDE**2 - 1, SIDE - 1, SIDE**2 - SIDE
MOVES = (-1, 0), (1, 0), (0, -1), (0, 1)


class Corners(gym.Env):
    """A room whose only reward is for touching its first `count` corners in order, in 60 steps.

    It shows the cell, which starts at random, and how many of the corners are done.
    """

    def __init__(self, count=4):
        self.count, self.action_space = count, spaces.Discrete(4)
        self.observation_space = spaces.MultiDiscrete([SIDE**2, count + 1])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell, self.done, self.time = self.np_random.integers(SIDE**2), 0, 0
        return np.array([self.cell, self.done]), {}

    def step(self, action):
        row, column = np.add(divmod(self.cell, SIDE), MOVES[action]).clip(0, SIDE - 1)
        self.cell, self.time = row * SIDE + column, self.time + 1
        self.done += int(self.cell == CORNERS[self.done])
        has_won = self.done == self.count
        return np.array([self.cell, self.done]), float(has_won), has_won, self.time == 60, {}


class TableAgent:
    """Q-learning, with a table of cells for each goal."""

    def __init__(self, seed):
        self.rng, self.steps = np.random.default_rng(seed), 0
        self.q = np.zeros((len(CORNERS), SIDE**2, len(MOVES)))

    def best(self, seen):
        values = self.q[seen["goal"], seen["observation"][0]]
        return self.rng.choice(np.flatnonzero(values == values.max()))

    def act(self, seen):
        action = self.rng.integers(len(MOVES)) if self.rng.random() < 0.1 else self.best(seen)
        self.choice, self.steps = (seen["goal"], seen["observation"][0], action), self.steps + 1
        return action

    def observe(self, seen, reward, done, reset):
        value = 0 if done else self.q[seen["goal"], seen["observation"][0]].max()
        self.q[self.choice] += 0.5 * (reward + 0.9 * value - self.q[self.choice])


def at_corner(obs, goal):
    is_there = obs[0] == CORNERS[goal]
    return float(is_there), is_there


def in_corners(levels, steps=60_000, count=4, **settings):
    """`dqn`, choosing moves or else corners. Either way it gets so many steps in the room."""

    def with_goals(agent):
        return lambda: MetaEnv(Corners(count), agent, spaces.Discrete(len(CORNERS)), at_corner)

    def score(seed):
        from xrl.train import Trainer

        lower, config = TableAgent(seed), {"seed": seed, "eval_every": None, **settings}
        if levels == 1:
            trainer = Trainer("dqn", lambda: Corners(count), config)
        else:
            trainer = Trainer("dqn", with_goals(lower), config, eval_env=with_goals(lower.best))
        with trainer:
            while max(trainer.train()["timesteps_total"], lower.steps) < steps:
                pass
            return trainer.evaluate(100)["episode_reward_mean"]

    return score


#: Short iterations, so that two levels overshoot the count of steps by little.
SETTINGS = {"steps_per_iteration": 100}

CLAIMS = [
    Claim(
        "meta_env",
        "Touching a room's four corners in order, with no reward until the last: "
        "the share of successes after 60,000 steps in the room",
        {"dqn over MetaEnv": in_corners(2, **SETTINGS), "dqn": in_corners(1, **SETTINGS)},
        "0.9, where `dqn` is under 0.1",
        lambda two_levels, flat: two_levels >= 0.9 and flat < 0.1,
    ),
    Claim(
        "external_env",
        "CartPole as a simulator in another process: the return after 30,000 steps",
        {
            "ppo": trained("ppo", make_env, 30_000, num_envs=2, rollout_length=128),
            "untrained": trained("ppo", make_env, 0, num_envs=2, rollout_length=128),
        },
        "475",
        lambda learned, untrained: learned >= 475 > untrained,
    ),
]
