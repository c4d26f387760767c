"""Envs for the tests. Actors import this file, so it imports nothing heavy."""

import ctypes
import os
import threading
import time
from copy import deepcopy
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Sampler(gym.Env):
    """Returns random values of any space, and reports the action that it was given."""

    def __init__(self, space):
        self.observation_space, self.action_space = deepcopy(space), deepcopy(space)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.observation_space.seed(seed)
        return self.observation_space.sample(), {"options": repr(options), **self._info()}

    def step(self, action):
        rng = self.np_random
        reward = [int, float, np.float32][rng.integers(3)](rng.normal() * 5)
        flags = bool(rng.random() < 0.2), np.bool_(rng.random() < 0.15)
        return self.observation_space.sample(), reward, *flags, {"got": [action], **self._info()}

    def _info(self, depth=0):
        rng = self.np_random
        x = rng.random() * 9
        numbers = [int(x), x, x > 4, np.float32(x), np.int16(x), np.uint8(x), np.float64(x)]
        info = {
            "int": int(x),
            "half": np.float16(x),
            "flag": np.bool_(x > 4),
            "number": numbers[rng.integers(len(numbers))],
            "array": np.full((2, 1), x, [np.float32, np.int8][rng.integers(2)]),
            "thing": [None, "text", (1, x), [x]][rng.integers(4)],
            "empty": {},
            7: x,
        }
        if depth < 2 and rng.random() < 0.5:
            info["nested"] = self._info(depth + 1)
        return {key: value for key, value in info.items() if rng.random() < 0.5}


class Walker(gym.Env):
    """Observes (its index, its step, a number drawn at the reset), and fails when told to."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 4}  # noqa: RUF012
    render_mode = "rgb_array"
    observation_space = spaces.Box(0, np.inf, (3,), np.float64)
    action_space = spaces.Discrete(2)
    pay = 1.0
    #: Set by `set_attr`, so that it outlives a rebuild.
    cursed = False

    def __init__(self, index=0, length=5, bad_seed=None, folder=None):
        self.index, self.length, self.bad_seed, self.folder = index, length, bad_seed, folder
        self.pid, self.armed, self.resets = os.getpid(), {}, 0
        self.state = np.zeros(3)  # reused, as many simulators do

    def arm(self, indices, fault, where="step"):
        if self.index in indices:
            self.armed[where] = fault

    def _trip(self, where):
        fault = self.armed.pop(where, None)
        if fault == "raise":
            raise RuntimeError("contact buffer overflow")
        if fault == "segfault":
            ctypes.string_at(0)
        elif fault == "exit":
            os._exit(7)
        elif fault == "hang":
            mutex = ctypes.create_string_buffer(64)
            for _ in range(2):
                ctypes.PyDLL(None).pthread_mutex_lock(mutex)  # PyDLL keeps the GIL
        elif fault == "late":
            ctypes.PyDLL(None).sleep(600)  # ends at the signal that asks for the stack
        elif fault == "lock":
            return self.state, 0, False, False, {"guard": threading.Lock()}
        elif isinstance(fault, float):
            time.sleep(fault)
        elif isinstance(fault, Path):
            while not fault.exists():
                time.sleep(0.002)
        return fault

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._trip("reset")
        if self.cursed or (seed is not None and seed == self.bad_seed):
            raise RuntimeError("no level could be made")
        self.resets += 1
        self.state[:] = self.index, 0, self.np_random.random()
        return self.state, {}

    def step(self, action):
        if isinstance(fault := self._trip("step"), tuple):
            return fault
        self.state[1] += 1
        return self.state, self.pay, self.state[1] == self.length, False, {"action": int(action)}

    def render(self):
        return np.full((2, 2, 3), self.index + self.state[1], np.uint8)

    def add(self, a, b=0):
        return self.index + a + b

    def fail(self, index):
        if index == self.index:
            raise KeyError("no such joint")

    def close(self):
        self._trip("close")
        if self.folder:
            (self.folder / f"closed-{self.index}").touch()


def walkers(count, **kwargs):
    return [partial(Walker, index, **kwargs) for index in range(count)]
