"""What each level of a `MetaEnv` sees."""

import gymnasium as gym
import pytest
from gymnasium.utils.env_checker import check_env

from xrl.env import MetaEnv

PLACES = gym.spaces.Discrete(6)


class Corridor(gym.Env):
    """Each step moves on by the action, and pays the new place's number. Place 5 is terminal."""

    observation_space, action_space = PLACES, gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.place = 0
        return 0, {}

    def step(self, action):
        self.place += action
        return self.place, self.place, self.place == 5, False, {"own": 1}


class Recorder:
    def __init__(self):
        self.acted_on, self.observed = [], []

    def act(self, seen):
        self.acted_on.append((seen["observation"], seen["goal"]))
        return 1

    def observe(self, seen, *outcome):
        self.observed.append((seen["observation"], seen["goal"], *outcome))


def distance(obs, goal):
    return -abs(goal - obs), obs == goal


def test_a_step_lasts_until_the_goal_the_limit_or_the_episodes_end():
    env = MetaEnv(Corridor(), agent := Recorder(), PLACES, distance, max_steps=2)
    assert env.action_space == PLACES and env.reset() == (0, {})
    assert env.step(2) == (2, 3, False, False, {"own": 1, "goal_steps": 2, "goal_reached": True})
    assert env.step(0) == (4, 7, False, False, {"own": 1, "goal_steps": 2, "goal_reached": False})
    assert env.step(4) == (5, 5, True, False, {"own": 1, "goal_steps": 1, "goal_reached": False})
    assert agent.acted_on == [(0, 2), (1, 2), (2, 0), (3, 0), (4, 4)]
    assert agent.observed == [
        (1, 2, -1, False, False),
        (2, 2, 0, True, True),
        (3, 0, -3, False, False),
        (4, 0, -4, False, True),  # given up, so its value still bootstraps
        (5, 4, -1, True, False),
    ]
    with pytest.raises(gym.error.ResetNeeded):
        env.step(0)


def test_a_time_limit_cuts_both_levels():
    env = MetaEnv(gym.wrappers.TimeLimit(Corridor(), 1), agent := Recorder(), PLACES, distance)
    env.reset()
    assert env.step(3)[:4] == (1, 1, False, True)
    assert agent.observed == [(1, 3, -2, False, True)]


def test_a_function_is_a_fixed_sub_agent_and_levels_nest():
    lower = MetaEnv(Corridor(), lambda seen: 1, PLACES, distance)
    upper = MetaEnv(lower, lambda seen: seen["observation"] + 2, PLACES, distance)
    upper.reset()
    assert upper.step(4) == (4, 10, False, False, {"own": 1, "goal_steps": 2, "goal_reached": True})


@pytest.mark.filterwarnings("ignore:.*different from the unwrapped version")
def test_it_passes_gymnasiums_checker():
    env = MetaEnv(gym.make("FrozenLake-v1"), lambda seen: 1, PLACES, distance)
    check_env(env, skip_render_check=True, skip_close_check=True)


def test_misuse_is_refused():
    with pytest.raises(TypeError, match="agent must have act and observe"):
        MetaEnv(Corridor(), object(), PLACES, distance)
    env = MetaEnv(Corridor(), Recorder(), PLACES, lambda obs, goal: obs == goal)
    env.reset()
    with pytest.raises(TypeError, match=r"must return \(reward, is_reached\), not True"):
        env.step(1)
