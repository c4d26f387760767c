"""`wrap_rms`, on an env whose statistics can be worked out by hand."""

import pickle

import gymnasium as gym
import numpy as np
import pytest
from pytest import approx

from xrl.env import CompatWrapper
from xrl.env.mujoco_wrappers import get_ob_rms, wrap_rms


class Ramp(gym.Env):
    """Shows 0, 2, 4 and 6, for rewards of 1, 2 and 3. The action 1 makes the last step terminal."""

    observation_space, action_space = gym.spaces.Box(0, 6, (1,)), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.float32([0]), {}

    def step(self, action):
        self.time += 1
        is_last = self.time == 3
        return np.float32([2 * self.time]), self.time, is_last and action == 1, is_last, {}


def play(env, action=0):
    env.reset()
    return [env.step(action) for _ in range(3)]


@pytest.mark.parametrize("form", [lambda e: e, CompatWrapper, gym.wrappers.RecordEpisodeStatistics])
def test_values_are_normalised_and_the_episodes_return_is_raw(form):
    env = wrap_rms(form(Ramp()), gamma=0.5)
    first, _, (obs, reward, done, info) = play(env)
    assert first[1] == 10  # one return has next to no deviation, so the reward is clipped
    assert obs == approx([(6 - 3) / 5**0.5], abs=1e-3)
    assert reward == approx(3 / np.std([1, 2.5, 4.25]), abs=1e-3)
    assert (done, info["episode"]["r"], info["episode"]["l"]) == (True, 6, 3)
    assert info["bad_transition"] and "bad_transition" not in first[3]
    assert "bad_transition" not in play(env, action=1)[-1][3]


def test_a_test_env_reads_the_statistics_and_never_writes_them():
    trained = wrap_rms(Ramp(), 0.5)
    play(trained)
    stats = get_ob_rms(trained)
    assert stats is trained.get_ob_rms() and get_ob_rms(Ramp()) is None
    given, set_later = wrap_rms(Ramp(), 0.5, True, stats), wrap_rms(Ramp(), None, test=True)
    set_later.set_ob_rms(pickle.loads(pickle.dumps(stats)))
    for env in (given, set_later):
        obs, rewards, *_ = zip(*play(env), strict=True)
        assert np.ravel(obs) == approx(np.array([-1, 1, 3]) / 5**0.5, abs=1e-3)
        assert rewards == (1, 2, 3)
    play(wrap_rms(Ramp(), 0.5, ob_rms=stats))
    assert stats.count == approx(4, abs=1e-3)
    stats.var[:] = 1e-4
    assert given.reset() == [-10]


def test_statistics_of_another_env_are_refused():
    other = get_ob_rms(wrap_rms(gym.make("CartPole-v1"), 0.9))
    with pytest.raises(ValueError, match=r"shape \(4,\), and observations \(1,\)"):
        wrap_rms(Ramp(), 0.9, True, other)
    with pytest.raises(TypeError, match="needs a Box"):
        wrap_rms(gym.make("FrozenLake-v1"), 0.9)
