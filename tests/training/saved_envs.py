"""The envs and the agent of the runs in `saved/`, which name them: do not move or change them."""

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces

import xrl


class Noise(gym.Env):
    """Three steps of random observations, paid by the sum of the action."""

    observation_space = spaces.Box(-1, 1, (2,))
    action_space = spaces.Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), self.info()

    def step(self, action):
        self.time += 1
        return self.observe(), float(np.sum(action)), self.time == 3, False, self.info()

    def observe(self):
        return self.np_random.uniform(-1, 1, 2).astype(np.float32)

    def info(self):
        return {}


class Board(Noise):
    """Planes of 0 and 1, channels last. Version 1 reads it as channels first, divided by 255."""

    observation_space = spaces.Box(0, 1, (10, 10, 11), np.uint8)

    def observe(self):
        return self.np_random.integers(2, size=(10, 10, 11), dtype=np.uint8)


class WholeActions(Noise):
    action_space = spaces.Box(0, 1000, (2,), np.int64)


class MaskInInfo(Noise):
    """Version 1 does not show this mask to the policy."""

    action_space = spaces.Discrete(3)

    def info(self):
        return {"action_mask": np.array([1, 1, 0], np.int8)}


class MaskInObservation(Noise):
    observation_space = spaces.Dict(
        place=Noise.observation_space, turn=spaces.Discrete(4), action_mask=spaces.MultiBinary(5)
    )
    action_space = spaces.MultiDiscrete([2, 3])

    def observe(self):
        mask = np.array([1, 1, *(np.arange(3) != self.time)], np.int8)
        return {"place": super().observe(), "turn": self.time, "action_mask": mask}


class OwnModel(xrl.Model):
    def __init__(self, observation_space, action_space):
        super().__init__()
        self.layer = torch.nn.Linear(2, 2)

    def policy(self, obs):
        mean = self.layer(obs)
        return mean, torch.ones_like(mean)


class CountingAgent:
    """For `train_agent`."""

    seen = 0

    def act(self, obs):
        return obs

    def observe(self, obs, reward, done, reset):
        self.seen += 1

    def state_dict(self):
        return {"seen": self.seen}

    def load_state_dict(self, state):
        self.seen = state["seen"]
