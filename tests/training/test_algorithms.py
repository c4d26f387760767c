"""Every algorithm, model and kind of space learns a task that needs it."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from pytest import approx

import xrl
from tests.support import DEVICE
from tests.training import envs
from tests.training.datasets import EXPERT_CUES, RANDOM_AIMS, RANDOM_CUES
from tests.training.helpers import SMALL, same, score
from xrl.train import load_policy, parts
from xrl.train.catalog import RECIPES

pytestmark = pytest.mark.slow

QUICK = {"learning_starts": 100, "batch_size": 32, "model_config": {"hidden": [32]}, "lr": 0.01}
PPO = {"rollout_length": 32, "epochs": 4, "lr": 0.005, "gamma": 0.5}
HIRO = {"goal_dims": [0], "goal_every": 4, "gamma": 0.5, "low_gamma": 0.5, "epsilon": 0.3}
OFFLINE = {"batch_size": 64, "model_config": {"hidden": [32]}, "lr": 0.005, "gamma": 0}
TASKS = {
    "pg": (envs.Cue, {"rollout_length": 16}),
    "ppo": (envs.Cue, PPO),
    **dict.fromkeys(["a2c", "impala", "appo", "a3c"], (envs.Cue, {})),
    **dict.fromkeys(["es", "ars"], (envs.Cue, {"num_workers": 2})),
    "dqn": (envs.Cue, {**QUICK, "prioritized": True}),
    "rainbow": (envs.Cue, {**QUICK, "v_min": 0, "v_max": 4, "atoms": 11}),
    "apex": (envs.Cue, QUICK),
    **dict.fromkeys(
        ["ddpg", "td3", "sac"],
        (envs.Aim, {**QUICK, "gamma": 0, "model_config": {"hidden": [64]}, "lr": 0.005}),
    ),
    **dict.fromkeys(["lin_ucb", "lin_ts"], (envs.Cue, {})),
    "pcl": (envs.Cue, {"lr": 0.01}),
    "hiro": (envs.Walk, {**QUICK, **HIRO}),
    "bc": (envs.Cue, {**OFFLINE, "dataset": EXPERT_CUES}),
    "marwil": (envs.Cue, {**OFFLINE, "dataset": RANDOM_CUES}),
    "iql": (envs.Aim, {**OFFLINE, "dataset": RANDOM_AIMS, "beta": 10}),
    "cql": (envs.Aim, {**OFFLINE, "dataset": RANDOM_AIMS, "penalty": 0.1, "alpha": 0.02}),
    "dqfd": (envs.Cue, {**QUICK, "dataset": EXPERT_CUES, "pretrain_updates": 1, "lr": 0.002}),
    "mappo": (envs.Opposites, PPO),
    "maddpg": (envs.Opposites, QUICK),
    "qmix": (envs.TwoStep, {"lr": 0.005, "epsilon": 1}),
}


def learns(trainer, goal, steps=20_000):
    """A lucky policy at the start would prove nothing, so what it plays must also improve."""
    if isinstance(trainer.config, parts.Offline.Config):  # it plays nothing as it learns
        first, limits = score(trainer), range(200, 2000, 200)
        return first < goal and any(trainer.fit(n) and score(trainer) >= goal for n in limits)
    first = trainer.train()["episode_reward_mean"]
    while (result := trainer.train())["timesteps_total"] < steps:
        if result["episode_reward_mean"] > (first or 0) and score(trainer) >= goal:
            return True
    return False


@pytest.mark.parametrize("algo", RECIPES)
def test_algorithm_learns_and_its_checkpoint_holds_what_it_learned(make, tmp_path, algo):
    env, config = TASKS[algo]
    config = {**config, "steps_per_iteration": 200}
    trainer, goal = (
        make(algo, env, config),
        {envs.Cue: 4, envs.Aim: 3.4, envs.Walk: 5, envs.TwoStep: 8, envs.Opposites: 2}[env],
    )
    assert learns(trainer, goal)
    path, before = trainer.save(tmp_path / "saved"), trainer.evaluate()
    assert same(trainer, load_policy(path).get_weights())
    trainer.train()
    trainer.restore(path)
    assert trainer.evaluate() == before
    assert trainer.train()["restarts"] == 0


@pytest.mark.parametrize(
    ("env", "config", "goal"),
    [
        (envs.Aim, {}, 3.4),
        (envs.TwoCues, {}, 4),
        (envs.Picture, {"lr": 0.002, "gamma": 0, "batch_size": 64}, 4),
        (envs.Masked, {}, 4),
        (envs.FarOff, {"normalize_obs": True}, 4),
    ],
)
def test_ppo_learns_each_kind_of_space_and_a_loaded_policy_agrees(
    make, tmp_path, env, config, goal
):
    trainer = make("ppo", env, {**PPO, "steps_per_iteration": 200, **config})
    assert learns(trainer, goal)
    policy = load_policy(trainer.save(tmp_path / "saved"))
    for seed in range(6):
        obs, _ = env().reset(seed=seed)
        rounding = 0 if DEVICE == "cpu" else 1e-4  # a loaded policy is always on the CPU
        assert np.allclose(policy.act(obs)[0], trainer.compute_action(obs), 0, rounding)
        assert env.action_space.contains(policy.act(obs, explore=True)[0])


@pytest.mark.parametrize("algo", ["dqn", "rainbow"])
def test_q_learning_never_takes_a_masked_action(make, algo):
    assert learns(make(algo, envs.Masked, {**TASKS[algo][1], "steps_per_iteration": 200}), 4)


@pytest.mark.parametrize("algo", ["ppo", "impala"])
def test_lstm_solves_a_task_that_needs_memory(make, algo):
    config = {"model_config": {"lstm": 16, "hidden": [16]}, "lr": 0.01, "sequence_length": 6}
    config |= {"env_config": {"length": 3}, "rollout_length": 16, "num_workers": 0}
    trainer = make(algo, envs.Recall, config | ({"epochs": 2} if algo == "ppo" else {}))
    assert learns(trainer, 1, 60_000)  # without memory, the best is a third
    policy, blank = trainer.get_policy(), np.zeros(3)
    for cue in range(3):
        state = None
        for obs in (np.eye(3)[cue], blank, blank):
            action, state = policy.act(obs, state)
        assert action == cue + 1
    with pytest.raises(ValueError, match=r"recurrent.*Policy\.act"):
        trainer.compute_action(blank)


@pytest.mark.parametrize("algo", ["a2c", "impala", "dqn"])
def test_time_limit_bootstraps(make, algo):
    config = {"gamma": 0.8, "max_episode_len": 2, "lr": [(0, 0.02), (3000, 0)], **SMALL}
    config |= {**QUICK, "target_update_every": 64, "lr": config["lr"]} if algo == "dqn" else {}
    trainer = make(algo, envs.Endless, {**config, "num_workers": 0})
    trainer.fit(3000)
    model = trainer.get_policy().model
    values = (model if algo == "dqn" else model.value)(torch.eye(3, device=DEVICE))
    assert values.mean().item() == approx(5, abs=0.5)  # if the limit were an end, at most 1.8


class Own(xrl.Model):
    def __init__(self, observation_space, action_space):
        super().__init__()
        self.layer = torch.nn.Linear(observation_space["observation"].shape[0], action_space.n + 1)

    def policy(self, obs):
        return self.layer(obs["observation"])[:, 1:]

    def value(self, obs):
        return self.layer(obs["observation"])[:, :1]


def test_own_model_learns_in_actors_and_loads_by_its_name(make, tmp_path):
    trainer = make("ppo", envs.Masked, {**PPO, "lr": 0.05, "num_workers": 1}, model=Own)
    assert learns(trainer, 4)
    assert isinstance(load_policy(trainer.save(tmp_path / "saved")).model, Own)


def test_atari_gets_the_usual_frames_and_a_cnn(make, tmp_path):
    config = {**SMALL, "num_envs": 1, "epochs": 1}
    trainer = make("ppo", "ALE/Pong-v5", config)
    trainer.train()
    policy = trainer.get_policy()
    assert policy.get_weights()["model.encoder.cnns.0.layers.0.weight"].shape == (32, 4, 8, 8)
    assert gym.spaces.Discrete(6).contains(policy.act(np.zeros((4, 84, 84), np.uint8))[0])
