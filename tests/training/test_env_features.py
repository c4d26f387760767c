"""What real envs bring: infos, wrappers, curricula, and spaces of every kind."""

import os
import signal
from typing import ClassVar

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from tests.training import envs
from tests.training.helpers import SMALL, Recorder, score
from xrl.train import ModelConfig, Trainer, load_policy, parts, recipes

pytestmark = pytest.mark.slow


def vectorized(env, mode=AutoresetMode.NEXT_STEP):
    return lambda: SyncVectorEnv([env] * 4, autoreset_mode=mode)


def each_way(env):
    ways = {mode.name: (vectorized(env, mode), {}) for mode in AutoresetMode}
    ways |= {"single": (env, {}), "env actors": (env, {"env_actors": 1})}
    return pytest.mark.parametrize(("env", "config"), ways.values(), ids=ways)


class Reports(envs.Cue):
    """Only an episode's last info has a success of 1, and one of its values cannot be pickled."""

    def step(self, action):
        *result, _ = super().step(action)
        return *result, {"Is_Success": result[2], "text": "é", "handle": (x for x in ())}


@each_way(Reports)
def test_info_keys_are_the_means_of_last_infos(make, caplog, env, config):
    config = {**SMALL, **config, "info_keys": ["Is_Success", "sucess"], "eval_every": 32}
    result = make("a2c", env, config, hooks=[hook := Recorder()]).fit(64)
    assert result["info/Is_Success"] == result["evaluation/info/Is_Success"] == 1
    assert all(each["info"] == {"Is_Success": True, "text": "é"} for each in hook.episodes)
    assert hook.episodes and caplog.text.count("info_keys has") == 1
    assert "'sucess'" in caplog.text and "Is_Success" in caplog.text


def rescaled():
    recorded = gym.wrappers.RecordEpisodeStatistics(envs.Cue())
    recorded.unwrapped.pay = lambda action: 2
    return gym.wrappers.TransformReward(recorded, lambda reward: reward / 100)


@each_way(rescaled)
def test_results_are_the_recorded_returns_under_a_reward_wrapper(make, env, config):
    trainer = make("a2c", env, {**SMALL, **config})
    assert trainer.train()["episode_reward_mean"] == score(trainer, 2) == 8


def test_recorded_return_of_an_episode_that_the_trainer_cuts(make):
    trainer = make("a2c", rescaled, {**SMALL, "max_episode_len": 3})
    assert trainer.train()["episode_reward_mean"] == score(trainer, 2) == 6


class MaskInInfo(envs.Masked):
    observation_space = envs.Cue.observation_space

    def reset(self, **kwargs):
        obs, _ = super().reset(**kwargs)
        return obs["observation"], {"action_mask": obs["action_mask"]}

    def step(self, action):
        obs, *rest, _ = super().step(action)
        return obs["observation"], *rest, {"action_mask": obs["action_mask"]}


@each_way(MaskInInfo)
def test_mask_in_info_is_obeyed(make, env, config):
    """The env raises at a forbidden action."""
    trainer = make("dqn", env, {**SMALL, **config, "learning_starts": 32})
    assert trainer.fit(96)["timesteps_total"] >= 96 and trainer.evaluate(4)["episodes"] == 4


def test_mask_in_info_changes_neither_the_models_space_nor_what_act_takes(make, tmp_path):
    def model(obs, actions):
        assert obs == envs.Cue.observation_space
        return torch.nn.Linear(3, 3)

    saved = make("dqn", MaskInInfo, SMALL, model=model).save(tmp_path / "saved")
    policy, obs = load_policy(saved, model=model), np.eye(3, dtype=np.float32)
    assert policy.act_batch(obs)[0].tolist() == [policy.act(each)[0] for each in obs]
    assert policy.act_batch({"observation": obs, "action_mask": obs})[0].tolist() == [1, 2, 3]
    with pytest.raises(AssertionError, match="forbidden"):
        make("a2c", MaskInInfo, {**SMALL, "info_mask": False}).train()


ACTIONS = {
    "MultiBinary": (spaces.MultiBinary([2, 1]), lambda a: a.tolist() == [[1], [0]]),
    "integer Box": (spaces.Box(0, 2, (1,), np.int8), lambda a: a[0] == 1),
    "Tuple": (
        spaces.Tuple([spaces.Discrete(3, start=4), spaces.MultiBinary(1)]),
        lambda a: a[0] == 6 and a[1][0],
    ),
    "mixed Dict": (
        spaces.Dict(kind=spaces.Discrete(3), force=spaces.Box(10, 20, (1,))),
        lambda a: a["kind"] == 1 and a["force"][0] > 16,
    ),
}


@pytest.mark.parametrize("name", ACTIONS)
def test_any_action_space_is_learned(make, tmp_path, name):
    class Env(envs.Cue):
        action_space, pay = ACTIONS[name][0], staticmethod(ACTIONS[name][1])

    config = {
        "num_envs": 16,
        "rollout_length": 4,
        "lr": 0.02,
        "gamma": 0,
        "model_config.hidden": [],
    }
    trainer = make("a2c", Env, config)
    trainer.fit(5000)
    assert score(trainer, 3) == 4
    assert Env.pay(load_policy(trainer.save(tmp_path / "saved")).act(np.eye(3)[0])[0])
    assert make("a2c", vectorized(Env), SMALL).train()["episodes_this_iter"]


@pytest.mark.parametrize(
    ("shape", "config", "channels"),
    [
        ((13, 13, 17), {}, 17),
        ((17, 13, 13), {}, 17),
        ((12, 14, 3), {}, 3),
        ((12, 14), {}, 1),
        ((12, 13, 14), {"images": "channels_last"}, 14),
        ((13, 13, 17), {"version": 1}, 13),
    ],
)
def test_cnn_finds_the_channels_and_scales_by_the_spaces_bound(shape, config, channels):
    encoder, seen = parts.Encoder(spaces.Box(0, 1, shape, np.uint8), ModelConfig(**config)), []
    first = next(each for each in encoder.modules() if isinstance(each, torch.nn.Conv2d))
    first.register_forward_pre_hook(lambda _, inputs: seen.extend(inputs))
    encoder(torch.ones(1, *shape, dtype=torch.uint8))
    assert seen[0].shape[1] == channels
    assert seen[0].max() == pytest.approx(1 / 255 if "version" in config else 1)


class Doubled(gym.RewardWrapper):
    def reward(self, reward):
        return 2.0


def test_wrappers_apply_in_order_and_a_class_is_found_again(make, tmp_path):
    plus_one = lambda env: gym.wrappers.TransformReward(env, lambda r: r + 1)  # noqa: E731
    with_function = make("a2c", envs.Cue, {**SMALL, "wrappers": [f"{__name__}:Doubled", plus_one]})
    assert with_function.train()["episode_reward_mean"] == score(with_function, 1) == 12
    with pytest.raises(ValueError, match=r"lambda.*Pass it again, with wrappers= or --wrapper\b"):
        Trainer.load(with_function.save(tmp_path / "function"))
    with Trainer.load(make("a2c", envs.Cue, {"wrappers": Doubled}).save(tmp_path / "a")) as again:
        assert score(again, 1) == 8


class Levels(envs.Cue):
    def pid(self, factor=1):
        return os.getpid() * factor


@pytest.mark.parametrize(
    ("algo", "env", "config"),
    [
        ("a2c", lambda: gym.wrappers.RecordEpisodeStatistics(Levels()), {}),
        ("a2c", vectorized(Levels), {}),
        ("a2c", Levels, {"num_workers": 2}),
        ("a2c", Levels, {"env_actors": 2}),
        ("es", Levels, {"num_workers": 1, "batch_size": 2}),
    ],
    ids=["single", "vector", "workers", "env actors", "es"],
)
def test_curriculum_reaches_every_env_and_survives_a_restart(make, algo, env, config):
    trainer = make(algo, env, {**SMALL, **config}, hooks=[hook := Recorder()])
    with pytest.raises(AttributeError, match="lenght"):
        trainer.set_env_attr("lenght", 2)
    trainer.set_env_attr("length", 2)
    pids = [-pid for pid in trainer.call_envs("pid", factor=-1)]
    assert len(pids) == (1 if algo == "es" else 4)
    trainer.train()
    if pids[0] != os.getpid():
        os.kill(pids[0], signal.SIGKILL)
    trainer.train()
    assert {episode["episode_len"] for episode in hook.episodes} == {2}
    assert set(trainer.call_envs("length")) == {2}
    assert trainer.evaluate(1)["episode_len_mean"] == 4


class Unlisted(envs.Opposites):
    """A PettingZoo env need not have `possible_agents`."""

    bonus: ClassVar = 0

    @property
    def possible_agents(self):
        raise AttributeError("possible_agents")

    def reset(self, seed=None, options=None):
        self.agents, self.stage = ["a", "b"], 0
        return self.each(0), self.each({})

    def each(self, value):
        return dict.fromkeys("ab", {"bonus": self.bonus} if value == {} else value)


def test_game_without_possible_agents_has_infos_and_a_curriculum(make):
    trainer = make("a2c", Unlisted, {**SMALL, "info_keys": "bonus"})
    trainer.set_env_attr("bonus", 3)
    assert trainer.train()["info/bonus"] == 3 and trainer.call_envs("bonus") == [3] * 4


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"reset": lambda self, seed=None: np.zeros(3)}, r"reset must return \(observation, info"),
        ({"reset": lambda self: np.zeros(3)}, "reset must take a seed"),
        ({"step": lambda self, action: (np.zeros(3), 0, True, {})}, "split its `done`"),
    ],
)
def test_env_with_the_old_api_is_named_as_such(make, methods, message):
    with pytest.raises(TypeError, match=message):
        make("a2c", type("Old", (envs.Cue,), methods), SMALL).train()


class OneInstance(envs.Cue):
    running = False

    def __init__(self):
        super().__init__()
        if OneInstance.running:
            raise OSError("the port is in use")
        OneInstance.running = True

    def close(self):
        OneInstance.running = False


def test_simulator_that_allows_one_instance_gets_advice_that_works(make):
    config = {**SMALL, "num_envs": 1}
    with (
        make("a2c", OneInstance, {**config, "eval_every": 8}) as trainer,
        pytest.raises(RuntimeError, match=r"port is in use.*num_envs=1.*eval_every=None"),
    ):
        trainer.fit(8)
    assert make("a2c", OneInstance, config).fit(8)["timesteps_total"] == 8


class SeesRewards(recipes.A2C):
    def columns(self, rollout):
        SeesRewards.latest = rollout.reward
        return super().columns(rollout)


class Constant(envs.Cue):
    def pay(self, action):
        return 1000


@pytest.mark.parametrize("policies", [None, {"main": {}, "other": {"train": False}}])
def test_rewards_are_divided_by_the_deviation_of_returns_across_rollouts(make, tmp_path, policies):
    """With two policies, the envs are stepped one by one."""
    config = {**SMALL, "rollout_length": 2, "normalize_reward": True, "gamma": 0.5}
    config["env_config"] = {"length": 3}
    parts = {"policies": policies, "policy_for": policies and (lambda *_: "main")}
    trainer = make(SeesRewards, Constant, config, **parts)
    assert trainer.fit(24)["episode_reward_mean"] == 3000
    assert SeesRewards.latest == pytest.approx(1000 / np.std([1000, 1500, 1750]))
    restored = make(SeesRewards, Constant, config, **parts)
    restored.restore(trainer.save(tmp_path / "saved"))
    restored.train()
    assert SeesRewards.latest == pytest.approx(1000 / np.std([1000, 1500, 1750] * 2 + [1000, 1500]))
