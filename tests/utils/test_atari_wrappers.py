"""`wrap_deepmind` on real games."""

import importlib

import gymnasium as gym
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.support import need
from xrl.env import CompatWrapper, VectorEnv


@pytest.fixture
def atari():
    need(importlib.util.find_spec("ale_py"), "ale-py")
    return importlib.import_module("xrl.env.atari_wrappers")


def test_formats_show_the_same_frames_for_a_seed(atari):
    shown = []
    for options in ({}, {"obs_format": "NCHW"}, {"framestack": False}):
        env = atari.wrap_deepmind(gym.make("PongNoFrameskip-v4"), dim=42, **options)
        env.seed(3)
        env.reset()
        obs = [env.step(2)[0] for _ in range(5)][-1]
        assert obs in env.observation_space and obs.dtype == np.uint8
        shown.append(obs)
    assert [obs.shape for obs in shown] == [(42, 42, 4), (4, 42, 42), (42, 42)]
    assert_array_equal(np.moveaxis(shown[0], -1, 0), shown[1])
    assert_array_equal(shown[1][-1], shown[2])
    assert (shown[1][0] != shown[1][-1]).any()


@pytest.mark.parametrize("form", [lambda env: env, CompatWrapper], ids=["new", "old"])
def test_frames_are_skipped_once(atari, form):
    env = atari.wrap_deepmind(form(gym.make("ALE/Pong-v5", frameskip=4)))
    env.reset()
    before = env.unwrapped.ale.getEpisodeFrameNumber()
    assert len(env.step(0)) == 4
    assert env.unwrapped.ale.getEpisodeFrameNumber() == before + 4


def test_the_agent_sees_lives_and_signs_and_the_monitor_whole_games(atari):
    env = atari.wrap_deepmind(gym.make("SpaceInvadersNoFrameskip-v4"), dim=8)
    monitor, envs = atari.get_wrapper_by_cls(env, atari.MonitorEnv), VectorEnv([env])
    env.seed(0)
    envs.reset()
    rewards, lives, info = [], 0, {}
    while "episode" not in info:
        _, (reward,), (done,), (info,) = envs.step([1])
        rewards.append(reward)
        lives += done
    score, frames = info["episode"]["r"], info["episode"]["l"]
    assert lives == 3 and set(rewards) == {0, 1} and score >= 5 * sum(rewards)
    assert frames == info["episode_frame_number"] > 3.9 * len(rewards)
    assert [*monitor.next_episode_results()] == [(score, frames)]
    assert [*monitor.next_episode_results()] == []
    assert (monitor.get_episode_rewards(), monitor.get_episode_lengths()) == ([score], [frames])
    assert monitor.get_total_steps() > frames  # the next game's no-ops
    assert atari.get_wrapper_by_cls(env, gym.wrappers.ClipAction) is None


def test_each_evaluation_has_its_own_whole_games(atari):
    env = atari.wrap_deepmind(gym.make("BreakoutNoFrameskip-v4"), 8, test=True, test_episodes=2)
    monitor = atari.get_wrapper_by_cls(env, atari.MonitorEnv)
    env.seed(0)
    for evaluation in (1, 2):
        env.reset()
        lives = 0
        while not env.get_real_done():
            if env.step(0)[2]:  # without FIRE at each life's start, this would never end
                lives += 1
                env.reset()
        scores = monitor.get_episode_rewards()
        assert (lives, len(scores)) == (10, 2 * evaluation)
        assert env.get_eval_rewards() == scores[-2:]


def test_what_cannot_be_wrapped_is_refused(atari):
    for env in ("Pong", gym.make("CartPole-v1"), gym.make("ALE/Pong-v5", obs_type="ram")):
        with pytest.raises(TypeError, match="wrap_deepmind takes"):
            atari.wrap_deepmind(env)
    with pytest.raises(ValueError, match='obs_format must be "NHWC" or "NCHW"'):
        atari.wrap_deepmind(env, obs_format="CHW")
