"""Games for two agents with different spaces. Runs in `saved/` name them: do not change them."""

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv


class Pair(ParallelEnv):
    """Both see a cue, and each is paid for matching it: `a` in a Box, and `b` by a choice."""

    possible_agents = ("a", "b")
    metadata = {"name": "pair"}  # noqa: RUF012

    def observation_space(self, agent):
        return spaces.Discrete(3)

    def action_space(self, agent):
        return spaces.Box(-1, 3, (1,)) if agent == "a" else spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.rng = np.random.default_rng(seed)
        self.agents, self.time = list(self.possible_agents), 0
        self.cue = int(self.rng.integers(3))
        return self.observe(), self.each({})

    def step(self, actions):
        for agent, action in actions.items():
            assert self.action_space(agent).contains(action), (agent, action)
        rewards, self.time = self.pay(actions), self.time + 1
        self.agents = self.agents if self.time < 2 else []
        return self.observe(), rewards, self.each(not self.agents), self.each(False), self.each({})

    def observe(self):
        return self.each(self.cue)

    def pay(self, actions):
        return {"a": 1 - abs(actions["a"][0] - self.cue), "b": float(actions["b"] == self.cue)}

    def each(self, value):
        return dict.fromkeys(self.possible_agents, value)
