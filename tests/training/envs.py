"""Tiny tasks, each of which needs one ability. Nothing here imports torch."""

import os
import signal
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv


class Cue(gym.Env):
    """Each of `length` steps pays 1 for the action that the observation shows."""

    observation_space = spaces.Box(0, 1, (3,))
    action_space = spaces.Discrete(3, start=1)

    def __init__(self, length=4):
        self.length = length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.next_cue(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        reward, self.time = float(self.pay(action)), self.time + 1
        return self.next_cue(), reward, self.time == self.length, False, {}

    def next_cue(self):
        self.cue = int(self.np_random.integers(3))
        return self.show()

    def show(self):
        return np.eye(3, dtype=np.float32)[self.cue]

    def pay(self, action):
        return action == self.cue + 1


class Aim(Cue):
    """The best action is 2, 3 or 4."""

    action_space = spaces.Box(1, 5, (1,))

    def pay(self, action):
        return 1 - abs(action[0] - self.cue - 2)


class Walk(gym.Env):
    """A point on a line is paid for being near 1, which is four of its eight steps away."""

    observation_space = spaces.Box(-2, 2, (1,))
    action_space = spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.time = np.zeros(1, np.float32), 0
        return self.place, {}

    def step(self, action):
        self.place, self.time = self.place + action / 4, self.time + 1
        return self.place, 1 - abs(self.place[0] - 1), False, self.time == 8, {}


class TwoCues(Cue):
    action_space = spaces.MultiDiscrete([3, 2], start=[0, 5])

    def pay(self, action):
        return (int(action[0] == self.cue) + int(action[1] == 5 + self.cue % 2)) / 2


class FarOff(Cue):
    """Only normalisation makes these observations usable."""

    observation_space = spaces.Box(0, 2000, (3,))

    def show(self):
        return 1000 + super().show()


class Picture(Cue):
    """Half of the answer is in the image, and half beside it."""

    observation_space = spaces.Dict(
        image=spaces.Box(0, 255, (12, 12, 3), np.uint8), rest=spaces.Tuple([spaces.Discrete(2)])
    )

    def show(self):
        return {
            "image": np.full((12, 12, 3), 255 * (self.cue == 0), np.uint8),
            "rest": (self.cue // 2,),
        }


class Masked(Cue):
    """The highest action pays most, but the cue forbids one, and taking that is an error."""

    observation_space = spaces.Dict(
        observation=Cue.observation_space, action_mask=spaces.MultiBinary(3)
    )

    def show(self):
        return {"observation": super().show(), "action_mask": (1 - super().show()).astype(np.int8)}

    def pay(self, action):
        assert action != self.cue + 1, "a forbidden action"
        return action == (2 if self.cue == 2 else 3)


class Recall(Cue):
    """The cue shows at the start, and only the last action is paid."""

    def next_cue(self):
        return super().next_cue() if self.time == 0 else np.zeros(3, np.float32)

    def pay(self, action):
        return self.time == self.length - 1 and super().pay(action)


class Endless(Cue):
    """Every step pays 1, and only a time limit ends it."""

    def step(self, action):
        return self.next_cue(), 1.0, False, False, {}


class Coin(Cue):
    """An episode has 1 step or 30, at even odds, and its return tells its seed apart."""

    def step(self, action):
        if not self.time:
            self.length = self.np_random.choice([1, 30])
        return super().step(action)

    def pay(self, action):
        return self.np_random.random()


class Faulty(Cue):
    """Goes wrong at the next step after the file `trigger` appears. It takes the file."""

    def __init__(self, trigger, how):
        super().__init__()
        self.trigger, self.how = Path(trigger), how

    def pay(self, action):
        try:
            self.trigger.unlink()
        except FileNotFoundError:
            return super().pay(action) + self.np_random.random() / 1000
        if self.how in ("die", "always die"):
            if self.how == "always die":
                self.trigger.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        if self.how == "hang":
            time.sleep(600)
        if self.how == "raise":
            raise KeyError("the simulator broke")
        return np.nan


class TwoStep(ParallelEnv):
    """The QMIX paper's game: the first agent picks a safe 7, or a game that pays 8 for (1, 1)."""

    possible_agents = ("a", "b")
    metadata = {"name": "two_step"}  # noqa: RUF012

    def observation_space(self, agent):
        return spaces.Discrete(3)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def state(self):
        return np.eye(3)[self.stage]

    def reset(self, seed=None, options=None):
        self.agents, self.stage = list(self.possible_agents), 0
        return self.each(0), self.each({})

    def step(self, actions):
        reward = [0, 7, [[0, 1], [1, 8]][actions["a"]][actions["b"]]][self.stage]
        is_over, self.stage = self.stage > 0, self.stage or 1 + actions["a"]
        self.agents = [] if is_over else self.agents
        return tuple(map(self.each, (self.stage, reward, is_over, False, {})))

    def each(self, value):
        return dict.fromkeys(self.possible_agents, value)


class Opposites(TwoStep):
    """Both see the same, and are paid for different actions. `a` leaves after one step."""

    def step(self, actions):
        assert [*actions] == self.agents
        rewards = {agent: float(action == (agent == "a")) for agent, action in actions.items()}
        ends = {agent: agent == "a" or self.stage == 1 for agent in actions}
        self.stage += 1
        self.agents = [agent for agent in actions if not ends[agent]]
        return self.each(self.stage), rewards, ends, self.each(False), self.each({})


class Nim(AECEnv):
    """Take 1 or 2 of 7 stones, and win with the last. The mask comes in `info`."""

    possible_agents = ("first", "second")
    metadata = {"name": "nim"}  # noqa: RUF012

    def observation_space(self, agent):
        return spaces.Discrete(8)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def observe(self, agent):
        return self.stones

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection, self.stones = list(self.possible_agents), "first", 7
        self.rewards, self._cumulative_rewards = self.each(0), self.each(0)
        self.terminations, self.truncations = self.each(False), self.each(False)
        self.infos = self.each({"action_mask": np.ones(2, np.int8)})

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover]:
            return self._was_dead_step(action)
        assert action < self.stones, "a forbidden action"
        self.stones -= action + 1
        self.infos = self.each({"action_mask": (np.arange(2) < self.stones).astype(np.int8)})
        self._cumulative_rewards[mover] = 0
        if not self.stones:
            self.rewards, self.terminations = {**self.each(-1), mover: 1}, self.each(True)
        self.agent_selection = self.agents[1 - self.agents.index(mover)]
        self._accumulate_rewards()

    def close(self):
        pass

    def each(self, value):
        return dict.fromkeys(self.possible_agents, value)
