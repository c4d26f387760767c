"""In a script, because torch in this process would be loaded by every later cluster."""

import importlib.util

import pytest

import xrl
from tests.support import need

pytestmark = pytest.mark.slow

SCRIPT = """
import gymnasium as gym
import numpy as np
import xrl

xrl.connect()
xrl.close(xrl.remote_class(type("Idle", (), {}))())  # the actors then start without torch

import torch
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor

torch.set_num_threads(1)
equal = np.testing.assert_equal


class Match(gym.Env):
    '''Pays for repeating the observation.'''

    metadata = {"render_modes": ["rgb_array"]}
    render_mode = "rgb_array"
    observation_space = gym.spaces.Dict(cue=gym.spaces.Discrete(2))
    action_space = gym.spaces.Discrete(2)
    broken = False

    def _draw(self):
        self.cue = int(self.np_random.integers(2))
        return {"cue": self.cue}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._draw(), {"level": (options or {}).get("level", 0)}

    def step(self, action):
        if self.broken:
            raise RuntimeError("broken")
        reward, over = float(action == self.cue), self.np_random.random() < 0.2
        return self._draw(), reward, over, False, {"hit": {"yes": 1}} if reward else {}

    def render(self):
        return np.full((2, 2, 3), self.cue, np.uint8)

    def wreck(self):
        self.broken = True


def make():
    return gym.wrappers.TimeLimit(Match(), 4)


for mode in ("next_step", "same_step", "disabled"):
    ours = xrl.env.to_sb3(xrl.make_vec(make, 3, num_actors=2, autoreset_mode=mode, max_restarts=1))
    runs = []
    for envs in (ours, DummyVecEnv([make] * 3)):
        envs.seed(3)
        envs.set_options({"level": 2})
        run = [envs.reset(), list(envs.reset_infos)]
        for actions in np.random.default_rng(0).integers(2, size=(40, 3)):
            step = envs.step(actions)
            run += [step, list(envs.reset_infos), step[0]["cue"].dtype, step[1].dtype]
        envs.set_attr("mark", 5, [0, 2])
        run += [envs.get_attr("mark", [2, 0]), envs.get_attr("cue", -1), envs.has_attr("nothing")]
        run += [envs.env_method("render", indices=1), list(envs.get_images()), envs.render()]
        run += [envs.env_is_wrapped(w) for w in (gym.wrappers.TimeLimit, gym.wrappers.Autoreset)]
        runs.append(run)
    equal(*runs)

    ours.env_method("wreck", indices=1)
    _, _, done, infos = ours.step(np.zeros(3, int))
    assert done[1] and infos[1]["restarted"] and infos[1]["TimeLimit.truncated"], infos
    assert "terminal_observation" in infos[1]
    ours.close()

envs = VecMonitor(xrl.env.to_sb3(xrl.make_vec(make, 8, num_actors=2)))
model = PPO("MultiInputPolicy", envs, n_steps=16, n_epochs=4, learning_rate=0.01, gamma=0.5)
model.learn(1536)
obs, paid = envs.reset(), []
for _ in range(50):
    obs, rewards, _, _ = envs.step(model.predict(obs)[0])
    paid.append(rewards)
envs.close()
print(np.mean(paid))
"""


def test_adapter_matches_dummy_vec_env_and_trains_ppo(box):
    need(importlib.util.find_spec("stable_baselines3"), "Stable-Baselines3")
    assert float(box.script(SCRIPT).stdout) > 0.9  # chance is 0.5


INFOS = """
from collections import OrderedDict

import gymnasium as gym
import numpy as np
import xrl

xrl.connect()
xrl.close(xrl.remote_class(type("Idle", (), {}))())  # the actors then start without torch

from stable_baselines3.common.vec_env import DummyVecEnv

VALUES = [0, 0.75, None, np.zeros(2), np.ones(3, np.int8), False, 3, "crash", np.float32(0.1)]
VALUES += [2**70, {"inner": 1}, OrderedDict(inner=0.5), {}, [1], np.bool_(True)]
#: Keys that mean something in batched infos, or are not text.
KEYS = ["cost", "_cost", "final_obs", "final_info", "reset_info", "restarted", 7]


class Reports(gym.Env):
    observation_space = gym.spaces.Box(0, 9, (1,))
    action_space = gym.spaces.Discrete(2)

    def _info(self):
        rng = self.np_random
        keys = [KEYS[i] for i in rng.permutation(len(KEYS))[: rng.integers(5)]]
        kind = [dict, OrderedDict][rng.integers(2)]
        return kind((key, VALUES[rng.integers(len(VALUES))]) for key in keys)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        info = self._info()
        info["options"] = options
        return np.zeros(1, np.float32), info

    def step(self, action):
        terminated, truncated = (self.np_random.random(2) < 0.2).tolist()
        return np.ones(1, np.float32), 1.0, terminated, truncated, self._info()


def exact(info):
    '''A repr shows types and the order of keys. SB3's own two keys may come in any order.'''
    added = [info.pop(key, None) for key in ("TimeLimit.truncated", "terminal_observation")]
    return repr((info, added))


def play(envs):
    seen = []
    envs.seed(0)
    for options in ([{"level": 1}, {}, {"level": 0.5}, {"reset_mask": 3}, {}], None, {"level": 2}):
        envs.set_options(options)
        envs.reset()
        seen += map(repr, envs.reset_infos)
        for _ in range(20):
            seen += map(exact, envs.step(np.zeros(5, int))[3])
            seen += map(repr, envs.reset_infos)
    return seen


wanted = play(DummyVecEnv([Reports] * 5))
for mode in ("next_step", "same_step", "disabled"):
    with xrl.make_vec(Reports, 5, num_actors=2, autoreset_mode=mode) as envs:
        for ours, theirs in zip(play(xrl.env.to_sb3(envs)), wanted, strict=True):
            assert ours == theirs, (mode, ours, theirs)


class Costs(Reports):
    def _info(self):
        return {"cost": 1}


# The vector env itself still gives batched infos after the adapter has used it.
with xrl.make_vec(Costs, 2, num_actors=1, autoreset_mode="same_step") as envs:
    adapter = xrl.env.to_sb3(envs)
    adapter.reset()
    adapter.step(np.zeros(2, int))
    assert envs.step(np.zeros(2, int))[4]["cost"].tolist() == [1, 1]
    assert envs.reset()[1]["cost"].tolist() == [1, 1]
"""


def test_each_env_has_its_own_infos_and_options(each_box):
    need(importlib.util.find_spec("stable_baselines3"), "Stable-Baselines3")
    each_box.script(INFOS)


def test_adapter_refuses_what_make_vec_did_not_make():
    with pytest.raises(TypeError, match="make_vec"):
        xrl.env.to_sb3("CartPole-v1")
