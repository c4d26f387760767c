"""Results, limits, evaluation and several agents."""

import json

import gymnasium as gym
import numpy as np
import pytest
import torch
from pytest import approx

from tests.support import DEVICE
from tests.training import envs
from tests.training.helpers import SMALL, Recorder, same
from xrl.train import load_policy, recipes


def test_results_are_flat_json_and_hooks_hear_of_everything(make, tmp_path):
    heard, config = Recorder(), {**SMALL, "eval_every": 64, "env_config": {"length": 10}}
    trainer = make("a2c", envs.Cue, config, hooks=[heard], run_dir=tmp_path)
    first = trainer.train()
    assert (first["episode_reward_mean"], first["episode_len_mean"]) == (None, None)
    result = trainer.fit(steps=160)
    assert json.loads(json.dumps(result, allow_nan=False)) == result == heard.iterations[-1]
    assert (result["training_iteration"], result["timesteps_total"]) == (5, 160)
    rewards = [episode["episode_reward"] for episode in heard.episodes]
    assert len(rewards) == 16 == sum(each["episodes_this_iter"] for each in heard.iterations)
    assert result["episode_reward_mean"] == approx(np.mean(rewards))
    assert (result["episode_reward_max"], result["episode_len_mean"]) == (max(rewards), 10)
    assert result["learner/entropy"] == approx(np.log(3), abs=0.1)
    assert [each["timesteps_total"] for each in heard.evaluations] == [64, 128, 160]
    assert heard.checkpoints[-1]["checkpoint"] == str(tmp_path / "checkpoints/step_160")
    assert trainer.fit(steps=160) == result  # a total, so nothing remains


def test_fit_stops_at_its_first_limit(make):
    trainer = make("a2c", envs.Cue, {**SMALL, "eval_every": 64})
    assert trainer.fit(steps=1e9, reward=0)["timesteps_total"] == 64
    assert trainer.fit(steps=1e9, seconds=0.05)["timesteps_total"] < 1e9
    with pytest.raises(ValueError, match="Give a limit"):
        trainer.fit()
    trainer.close()
    with pytest.raises(RuntimeError, match="closed"):
        trainer.train()


@pytest.mark.parametrize(
    ("algo", "env"), [("ppo", envs.Cue), ("rainbow", envs.Cue), ("sac", envs.Aim)]
)
def test_run_repeats_exactly_whatever_else_the_program_does(make, deterministic, algo, env):
    config = SMALL | ({"epochs": 2} if algo == "ppo" else {"learning_starts": 50})
    quiet, busy, other = (make(algo, env, config | extra) for extra in ({}, {}, {"seed": 999}))
    torch.manual_seed(0)
    expected = torch.rand(4), torch.rand(4, device=DEVICE)
    torch.manual_seed(0)
    quiet.fit(96), other.fit(96)
    torch.testing.assert_close((torch.rand(4), torch.rand(4, device=DEVICE)), expected)
    for _ in range(3):
        busy.train(), busy.evaluate(2, explore=True), torch.rand(1, device=DEVICE), np.random.rand()
        busy.compute_action(np.zeros(3), explore=True)
    assert same(quiet, busy) and not same(quiet, other)


def test_evaluation_does_not_favour_short_episodes(make):
    trainer = make("a2c", envs.Coin, {"num_envs": 64})
    result = trainer.evaluate(200)
    assert result["episodes"] == 200 and result["episode_len_mean"] == approx(15.5, abs=4)
    with pytest.raises(ValueError, match=r"episodes cannot be 1000001\. Expected int <= 1000000"):
        trainer.evaluate(1_000_001)


def test_evaluation_uses_eval_env_and_always_ends(make, monkeypatch):
    monkeypatch.setattr("xrl.train.sampling.sampler.MAX_EPISODE_STEPS", 50)
    assert make("a2c", envs.Cue, eval_env=envs.Endless).evaluate(1)["episode_reward_mean"] == 50


def test_schedule_is_followed(make):
    trainer = make("a2c", envs.Cue, {**SMALL, "lr": [(0, 0.1), (64, 0)]})
    weights = [trainer.train() and trainer.get_policy().get_weights() for _ in range(3)]
    assert not same(*weights[:2]) and same(*weights[1:])


def test_observation_that_does_not_fit_is_an_error(make):
    with pytest.raises(ValueError, match=r"does not fit Box.*shape \(2, 3\)"):
        make("a2c", envs.Cue).compute_action(np.zeros((2, 3)))


def test_env_that_reuses_its_array_is_recorded_truly(make):
    def reusing():
        kept = np.zeros(3, np.float32)
        return gym.wrappers.TransformObservation(envs.Cue(), lambda o: np.add(o, 0, out=kept), None)

    plain, wrapped = make("a2c", envs.Cue, SMALL), make("a2c", reusing, SMALL)
    plain.train(), wrapped.train()
    assert same(plain, wrapped)


def test_each_policy_learns_its_own_agents_part(make, tmp_path):
    trainer = make(
        "a2c", envs.Opposites, {**SMALL, "lr": 0.01}, policies={"a": {}, "b": {"gamma": 0}}
    )
    result = trainer.fit(1000)
    assert result["policy/a/reward_mean"] > 0.8 and result["policy/b/reward_mean"] > 1.6
    assert "policy/b/entropy" in result
    assert [trainer.compute_action(0, policy=name) for name in "ab"] == [1, 0]
    assert load_policy(trainer.save(tmp_path / "saved"), "b").act(0) == (0, None)
    with pytest.raises(ValueError, match="several policies"):
        trainer.get_policy()


@pytest.mark.slow
def test_self_play_in_a_turn_based_game_with_masks(make):
    class CopyWeights:
        def on_iteration(self, trainer, result):
            rival = trainer.get_policy("rival")
            assert same(rival.get_weights(), getattr(self, "given", rival.get_weights()))
            self.given = trainer.get_policy("main").get_weights()
            rival.set_weights(self.given)

    trainer = make(
        "a2c",
        envs.Nim,
        {"lr": 0.01, "entropy_coeff": 0.2, "steps_per_iteration": 500},
        policies={"main": {}, "rival": {"train": False}},
        policy_for=lambda agent, episode: ["main", "rival"][(episode + (agent == "first")) % 2],
        hooks=[CopyWeights()],
    )
    assert trainer.fit(6000)["episode_reward_mean"] == 0  # one wins what the other loses
    for stones in (2, 4, 5):  # the winning move leaves a multiple of 3
        obs = {"observation": stones, "action_mask": [1, 1]}
        assert trainer.compute_action(obs) + 1 == stones % 3


@pytest.mark.parametrize("algo", ["a2c", "qmix"])
def test_pettingzoos_own_env_trains_and_stops_at_max_episode_len(make, algo):
    name = "mpe2.simple_spread.simple_spread:parallel_env"
    trainer = make(algo, name, {**SMALL, "max_episode_len": 5})
    assert trainer.train()["episode_len_mean"] == 5


def test_updates_and_target_syncs_keep_their_rates_when_episodes_span_rounds(make, monkeypatch):
    calls = []
    monkeypatch.setattr(recipes.QMIX, "update", lambda *_: calls.append("learn") or {})
    config = {**SMALL, "max_episode_len": 24, "learning_starts": 0, "updates_per_step": 0.25}
    make("qmix", "mpe2.simple_spread.simple_spread:parallel_env", config).fit(192)
    assert calls.count("learn") == 48
    monkeypatch.setattr(recipes.dqn, "update_target", lambda *_: calls.append("sync"))
    make("dqn", envs.Cue, {**config, "target_update_every": 8}).fit(32)
    assert calls.count("sync") == 4


def test_stacked_colour_frames_get_a_cnn(make):
    def frames():
        space = envs.Picture.observation_space["image"]
        env = gym.wrappers.TransformObservation(envs.Picture(), lambda obs: obs["image"], space)
        return gym.wrappers.FrameStackObservation(env, 2)

    trainer = make("a2c", frames, SMALL)
    trainer.train()
    assert trainer.get_policy().model.encoder.cnns[0].layers[0].in_channels == 6


def test_turn_based_game_stops_at_max_episode_len(make):
    assert make("a2c", envs.Nim, {**SMALL, "max_episode_len": 3}).train()["episode_len_mean"] == 3


def test_loaded_team_policy_acts_on_dicts(make, tmp_path):
    trainer, obs = make("qmix", envs.TwoStep), {"a": 0, "b": 0}
    action, state = load_policy(trainer.save(tmp_path / "saved")).act(obs)
    assert action == trainer.get_policy().act(obs)[0] and action.keys() == obs.keys()
    assert trainer.get_policy().act({"b": 1}, state)[0].keys() == {"b"}
