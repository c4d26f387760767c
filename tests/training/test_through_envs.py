"""The trainer learns through `MetaEnv` and `ExternalEnv`."""

import os
import signal

import gymnasium as gym
import pytest
import torch

import xrl
from benchmarks.evidence.envs import Corners, at_corner, in_corners
from examples.external_simulator import make_env
from xrl.env import EnvError, MetaEnv


class TorchAgent:
    def __init__(self):
        self.weight = torch.zeros((), requires_grad=True)

    def act(self, seen):
        return 0

    def observe(self, seen, reward, done, reset):
        (self.weight * 1).backward()


def test_a_sub_agent_gets_gradients_while_the_trainer_samples(make):
    agent = TorchAgent()

    def env():
        return MetaEnv(Corners(), agent, gym.spaces.Discrete(4), at_corner, max_steps=1)

    steps = make("dqn", env, {"steps_per_iteration": 16}).train()["timesteps_total"]
    assert agent.weight.grad == steps


@pytest.mark.slow
def test_two_levels_find_two_corners():
    settings = {"learning_starts": 100, "epsilon": 0.3, "compile": False}
    score = in_corners(2, steps=15_000, count=2, steps_per_iteration=100, **settings)
    assert score(int(os.environ.get("TEST_SEED", 0))) >= 0.9


@pytest.mark.slow
def test_ppo_learns_from_a_simulator_and_hears_of_its_death(make):
    trainer = make("ppo", make_env, {"num_envs": 1, "rollout_length": 256}, eval_env="CartPole-v1")
    trainer.fit(4000)
    assert trainer.evaluate(10)["episode_reward_mean"] > 80  # a random policy gets 22
    (actor,) = [each for each in xrl.cluster_status()["actors"] if each["state"] != "stopping"]
    os.kill(actor["pid"], signal.SIGKILL)
    with pytest.raises(EnvError, match=r"(?s)The simulator failed.*SIGKILL"):
        trainer.train()
