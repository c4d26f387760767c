"""Envs in the old Gym form."""

import gymnasium as gym
import numpy as np
import pytest

from xrl.env.compat_wrappers import CompatWrapper
from xrl.env.continuous_wrappers import ActionMappingWrapper
from xrl.env.vector_env import VectorEnv


class Echo(gym.Env):
    action_space = gym.spaces.Box(np.float32([0, -10]), np.float32([4, 30]))

    def reset(self, *, seed=None, options=None):
        return (0, {}), {}  # an observation that looks like `obs, info`

    def step(self, action):
        return action, 1.0, True, False, {}


def test_seed_repeats_a_run_but_not_each_episode():
    env, starts = CompatWrapper(gym.make("CartPole-v1")), []
    for _ in range(2):
        env.seed(3)
        starts.append([env.reset().tolist(), env.reset().tolist()])
    assert starts[0] == starts[1] and starts[0][0] != starts[0][1]
    assert (env._max_episode_steps, env.gravity) == (500, 9.8)


@pytest.mark.parametrize("inner", [Echo(), CompatWrapper(Echo())])
def test_actions_map_to_each_dimensions_bounds(inner):
    env = ActionMappingWrapper(inner)
    assert env.reset() == (0, {})
    assert env.step([0, 0.5])[0].tolist() == [2, 20]
    assert env.step([-1, 7])[0].tolist() == [0, 30]
    assert env.step([0, 0])[1:] == (1, True, {"TimeLimit.truncated": False})
    with pytest.raises(ValueError, match="shape"):
        env.step(0)
    with pytest.raises(TypeError, match="Box"):
        ActionMappingWrapper(gym.make("CartPole-v1"))


def test_vector_env_resets_by_itself_and_marks_time_limits():
    short = ActionMappingWrapper(CompatWrapper(gym.make("Pendulum-v1", max_episode_steps=2)))
    envs = VectorEnv([short, Echo()])
    assert short._max_episode_steps == 2
    assert envs.reset()[1] == (0, {})
    for ended in False, True, False:
        obs, _, dones, infos = envs.step([[0], "last"])
        assert dones == [ended, True]
        assert infos[0].get("TimeLimit.truncated", False) == ended
        assert (obs[1], infos[1]["terminal_observation"]) == ((0, {}), "last")
    with pytest.raises(ValueError, match="2 envs but 1"):
        envs.step([[0]])
