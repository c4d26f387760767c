"""A controller that survives a dead actuator, because a rival kept disabling them in training.

Three rotors hold a load at a height. Any one can carry it, and the first costs the least, so plain
DDPG comes to rely on that one. Here DDPG and a DQN learn in turn. The DQN stops one rotor at each
step, and is paid what the pilot loses.

In xrl's folder, `pip install '.[train,pettingzoo]'` gives what this needs.
"""

from typing import ClassVar

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from xrl.train import Trainer

COSTS = np.array([0.02, 0.2, 0.2])  # of a step at full power
LENGTH = 40  # steps in an episode, each of which pays at most 1
SMALL = {"model_config.hidden": [64, 64], "batch_size": 64, "learning_starts": 500, "gamma": 0.9}
PILOT = {**SMALL, "preset": "plain", "num_envs": 4, "rollout_length": 10, "eval_every": None}
PILOT |= {"updates_per_step": 0.5, "action_noise": 0.2, "compile": False}


class Hover(gym.Env):
    """The observation is the height above the goal. The rotor `dead` gives no lift."""

    observation_space = spaces.Box(-2, 2, (1,))
    action_space = spaces.Box(0, 1, (len(COSTS),))

    def __init__(self, dead=None):
        self.dead = dead

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.height, self.time = self.np_random.uniform(-1, 1), 0
        return np.float32([self.height]), {}

    def step(self, action):
        lift = sum(power for rotor, power in enumerate(action) if rotor != self.dead)
        self.height = np.clip(self.height + 0.3 * (lift - 0.6), -2, 2)
        self.time += 1
        reward = 1 - abs(self.height) / 2 - COSTS @ action
        return np.float32([self.height]), reward, False, self.time == LENGTH, {}


class Sabotage(ParallelEnv):
    """`Hover` as a game of zero sum, in which the rival picks the dead rotor."""

    metadata: ClassVar = {"name": "sabotage"}
    possible_agents = ("pilot", "rival")

    def __init__(self):
        self.hover = Hover()

    def observation_space(self, agent):
        return Hover.observation_space

    def action_space(self, agent):
        return Hover.action_space if agent == "pilot" else spaces.Discrete(len(COSTS))

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return tuple(map(self.for_both, self.hover.reset(seed=seed)))

    def step(self, actions):
        self.hover.dead = actions["rival"]
        obs, reward, *rest = self.hover.step(actions["pilot"])
        self.agents = self.agents if self.hover.time < LENGTH else []
        return self.for_both(obs), {"pilot": reward, "rival": -reward}, *map(self.for_both, rest)

    def for_both(self, value):
        return dict.fromkeys(self.possible_agents, value)


def train_alone(seed=0, steps=4000):
    with Trainer("ddpg", Hover, {**PILOT, "seed": seed}) as trainer:
        trainer.fit(steps)
        return trainer.get_policy()


def train_with_rival(seed=0, steps=6000):
    """The pilot learns in two thirds of the steps, and so about as much as it does alone."""
    rival = {"algo": "dqn", **SMALL, "n_step": 1, "epsilon": 0.2, "phase_steps": 200}
    policies = {"pilot": {"phase_steps": 400}, "rival": rival}
    with Trainer("ddpg", Sabotage, {**PILOT, "seed": seed}, policies=policies) as trainer:
        trainer.fit(steps)
        return trainer.get_policy("pilot")


def score(policy, dead=None, episodes=10):
    env, total = Hover(dead), 0
    for seed in range(episodes):
        obs, _ = env.reset(seed=seed)
        for _ in range(LENGTH):
            obs, reward, *_ = env.step(policy.act(obs)[0])
            total += reward
    return total / episodes


def worst_score(policy):
    """With the rotor that it misses most dead throughout."""
    return min(score(policy, dead) for dead in range(len(COSTS)))


if __name__ == "__main__":
    for name, train in {"Alone": train_alone, "With a rival": train_with_rival}.items():
        policy = train()
        whole, worst = score(policy), worst_score(policy)
        print(f"{name}: {whole:.1f}, and {worst:.1f} with a dead rotor, or {worst / whole:.0%}.")
