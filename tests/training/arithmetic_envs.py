"""Envs whose transitions can be checked one by one. Nothing here imports torch."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Countdown(gym.Env):
    """Shows (tag, time, length, terminates), of which only the time changes in an episode.

    An episode has 1 to 6 steps, and then terminates or is truncated, at even odds.
    """

    observation_space = spaces.Box(0, 6, (4,))
    action_space = spaces.Discrete(2)

    def __init__(self, played=None):
        self.played = [] if played is None else played  # each step's (obs, action)
        self.is_closed = False

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        rng = self.np_random
        self.row = np.array([rng.random(), 0, rng.integers(1, 7), rng.integers(2)], np.float32)
        return self.show(), {}

    def step(self, action):
        self.played.append((*self.row.tolist(), int(action)))
        self.row[1] += 1
        tag, time, length, terminates = self.row.tolist()
        assert time <= length, "a step after the episode's end"
        ends = time == length
        return self.show(), tag + action, ends and terminates == 1, ends and terminates == 0, {}

    def show(self):
        return self.row.copy()

    def close(self):
        self.is_closed = True


class CountdownInParts(Countdown):
    observation_space = spaces.Dict(
        clock=spaces.Box(0, 6, (3,)),
        picture=spaces.Box(0, 255, (12, 12, 1), np.uint8),
        rest=spaces.Tuple([spaces.Discrete(2, start=5), spaces.MultiDiscrete([7, 7])]),
    )

    def show(self):
        _, time, length, terminates = self.row.astype(int)
        return {
            "clock": self.row[:3].copy(),
            "picture": np.full((12, 12, 1), 40 * time, np.uint8),
            "rest": (5 + terminates, np.array([time, length])),
        }


class Target(gym.Env):
    """One step, which pays the less the further the action is from 0.3."""

    observation_space = spaces.Box(0, 2, (2,))
    action_space = spaces.Box(-1, 1, (1,))
    obs = np.array([1, 2], np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.obs, {}

    def step(self, action):
        return self.obs, -((float(action[0]) - 0.3) ** 2), True, False, {}


class Invest(gym.Env):
    """A first action `a` costs `(a + 0.5)**2` at once, and pays `2a` at the second and last step.

    The best return is 0, at a = 0.5. An agent that sees only the next reward gets -1, at a = -0.5.
    """

    observation_space = spaces.Box(-1, 1, (2,))
    action_space = spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.invested = None
        return np.array([-1, 0], np.float32), {}

    def step(self, action):
        is_last = self.invested is not None
        if not is_last:
            self.invested = float(action[0])
        reward = 2 * self.invested if is_last else -((self.invested + 0.5) ** 2)
        return np.array([1, self.invested], np.float32), reward, is_last, False, {}


class PushedPendulum(gym.ActionWrapper):
    """MuJoCo's inverted pendulum, whose observation is its whole state, with three actions."""

    def __init__(self):
        super().__init__(gym.make("InvertedPendulum-v5"))
        self.action_space = spaces.Discrete(3)

    def action(self, action):
        return np.array([0.3 * (action - 1)], np.float32)

    def outcome(self, obs, action):
        """The observation that follows `obs`."""
        self.unwrapped.set_state(*np.split(np.array(obs, float), 2))
        return self.unwrapped.step(self.action(action))[0]
