"""`env` as a vector env, or as a function that makes one."""

from collections import defaultdict
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from pytest import approx

import xrl
from tests.support import DEVICE, eventually
from tests.training import envs
from tests.training.arithmetic_envs import Countdown, CountdownInParts
from tests.training.helpers import Recorder, same
from xrl.train import recipes

SMALL = {"rollout_length": 10, "steps_per_iteration": 1, "model_config": {"hidden": [8]}}
each_mode = pytest.mark.parametrize("mode", AutoresetMode, ids=lambda mode: mode.name)


def vector(mode=AutoresetMode.NEXT_STEP, env=Countdown, count=3, **options):
    return SyncVectorEnv([env] * count, autoreset_mode=mode, **options)


def recording(base=recipes.A2C):
    class Recording(base):
        rollouts, columns_made = [], []

        def columns(self, rollout):
            self.rollouts.append(rollout)
            self.columns_made.append(super().columns(rollout))
            return self.columns_made[-1]

    return Recording


def check_countdown(rollouts, episodes, steps):
    """Each row is a step that `Countdown` takes, and the run's counts are those of the rows."""
    rewards, finished = defaultdict(list), []
    for rollout in rollouts:
        for i, (tag, time, length, terminates) in enumerate(rollout.obs.tolist()):
            assert time == len(rewards[tag]) < length  # none is missing, repeated or a reset
            assert rollout.next_obs[i].tolist() == [tag, time + 1, length, terminates]
            assert rollout.reward[i] == approx(tag + rollout.action[i])
            assert rollout.terminal[i] == (time + 1 == length and terminates == 1)
            goes_on = i + 1 < len(rollout.obs) and rollout.obs[i + 1, 0] == tag
            assert rollout.last[i] != goes_on
            rewards[tag].append(tag + rollout.action[i])
            if time + 1 == length:
                finished.append((length, sum(rewards[tag])))
    reported = [(each["episode_len"], each["episode_reward"]) for each in episodes]
    assert finished and np.array(sorted(reported)) == approx(np.array(sorted(finished)))
    assert steps is None or steps == sum(map(len, rewards.values()))


def train_and_check(make, env, config=()):
    recipe, heard = recording(), Recorder()
    trainer = make(recipe, env, {**SMALL, **dict(config)}, hooks=[heard])
    steps = trainer.fit(150)["timesteps_total"]
    check_countdown(recipe.rollouts, heard.episodes, steps)
    return trainer, recipe.rollouts


@each_mode
@pytest.mark.parametrize("length", [1, 10])
def test_each_autoreset_mode_stores_exactly_the_steps_that_were_played(make, mode, length):
    played = []
    env = partial(vector, mode, partial(Countdown, played), copy=False)  # it reuses its arrays
    trainer, rollouts = train_and_check(make, env, {"rollout_length": length})
    stored = [(*obs, a) for r in rollouts for obs, a in zip(r.obs.tolist(), r.action, strict=True)]
    assert sorted(stored) == sorted(played)
    assert trainer.config.num_envs == 3


@each_mode
def test_each_autoreset_mode_bootstraps_from_the_final_observation(make, mode):
    recipe = recording()
    config = {**SMALL, "rollout_length": 60, "gamma": 0.5, "gae_lambda": 0, "lr": 0}
    trainer = make(recipe, vector(mode), config)
    trainer.train()
    (rollout,), (columns,) = recipe.rollouts, recipe.columns_made
    following = rollout.obs + np.float32([0, 1, 0, 0])
    ends, terminates = following[:, 1] == following[:, 2], following[:, 3] == 1
    values = trainer.get_policy().model.value(torch.tensor(following, device=DEVICE)).tolist()
    assert (ends & terminates).any() and (ends & ~terminates).any()
    expected = rollout.reward + 0.5 * np.where(ends & terminates, 0, values)
    assert columns["returns"] == approx(expected, abs=1e-5)


@each_mode
def test_each_autoreset_mode_gives_whole_episodes_to_a_recipe_that_wants_them(make, mode):
    recipe, heard = recording(recipes.PG), Recorder()
    make(recipe, vector(mode), {**SMALL, "rollout_length": 2}, hooks=[heard]).fit(100)
    check_countdown(recipe.rollouts, heard.episodes, None)
    for rollout in recipe.rollouts:
        final = rollout.next_obs[rollout.last]
        assert (final[:, 1] == final[:, 2]).all()


@each_mode
def test_each_autoreset_mode_starts_a_recurrent_state_afresh_with_each_episode(make, mode):
    _, rollouts = train_and_check(make, vector(mode), {"model_config": {"hidden": [8], "lstm": 4}})
    for rollout in rollouts:
        assert (rollout.state.any(1) == (rollout.obs[:, 1] > 0)).all()


@pytest.mark.slow
@each_mode
def test_make_vec_gives_true_transitions(make, mode):
    with xrl.make_vec(Countdown, 3, num_actors=2, autoreset_mode=mode) as env:
        trainer, _ = train_and_check(make, env)
        twin, _ = train_and_check(make, vector(mode))
        assert same(trainer, twin)


def test_cartpoles_own_vector_env_gives_true_transitions(make):
    recipe, heard = recording(), Recorder()
    env = partial(gym.make_vec, "CartPole-v1", 4, "vector_entry_point", max_episode_steps=18)
    steps = make(recipe, env, SMALL, hooks=[heard]).fit(600)["timesteps_total"]
    single = gym.make("CartPole-v1").unwrapped
    for rollout in recipe.rollouts:
        for i, obs in enumerate(rollout.obs):
            single.reset()
            single.state = obs.astype(float)
            next_obs, reward, terminated, *_ = single.step(rollout.action[i])
            assert rollout.next_obs[i] == approx(next_obs, abs=1e-5)
            assert (rollout.reward[i], rollout.terminal[i]) == (reward, terminated)
    assert steps == sum(len(rollout.obs) for rollout in recipe.rollouts)
    lengths = [episode["episode_len"] for episode in heard.episodes]
    assert lengths == [episode["episode_reward"] for episode in heard.episodes]
    assert min(lengths) < max(lengths) == 18


def test_trainer_closes_the_vector_envs_that_it_made_and_no_other(make):
    made, own = [], vector()

    def new():
        made.append(vector())
        return made[-1]

    for env in (own, new):
        with make("a2c", env, SMALL) as trainer:
            trainer.train(), trainer.evaluate(2)
    assert made and all(env.closed for env in made)
    assert not own.closed and not any(env.is_closed for env in own.envs)


@pytest.mark.slow
def test_each_worker_calls_the_function_for_a_vector_env_of_its_own(make):
    trainer, rollouts = train_and_check(make, vector, {"num_workers": 2})
    assert trainer.config.num_envs == 6
    assert 30 < len(rollouts[0].obs) <= 60
    local = make(recording(), Countdown, SMALL)
    local.restore_from_object(trainer.save_to_object())
    assert trainer.evaluate(7) == local.evaluate(7)


@each_mode
def test_dict_observations_are_stored_as_those_of_single_envs_are(make, mode):
    """Actions do not change these observations, so one env shows the same in each mode."""
    stored = []
    for env in (vector(mode, CountdownInParts, 1), CountdownInParts):
        recipe = recording()
        make(recipe, env, {**SMALL, "num_envs": 1, "rollout_length": 60}).train()
        (rollout,) = recipe.rollouts
        stored.append([rollout.obs[:30], rollout.next_obs[:30], rollout.terminal[:30]])
    assert all(map(np.array_equal, *stored))


def run_of(make, algo, env, config):
    heard = Recorder()
    trainer = make(algo, env, {**SMALL, "num_envs": 3, **config}, hooks=[heard])
    trainer.fit(120)
    return trainer, heard.episodes


@pytest.mark.parametrize(
    ("algo", "env", "config"),
    [
        ("ppo", Countdown, {"epochs": 2, "normalize_obs": True}),
        ("a2c", CountdownInParts, {}),
        ("a2c", envs.Masked, {}),
        ("a2c", envs.TwoCues, {}),
        ("dqn", envs.Cue, {"learning_starts": 30}),
        ("sac", envs.Aim, {"learning_starts": 110}),
    ],
)
def test_own_envs_give_the_run_of_a_sync_vector_env(make, deterministic, algo, env, config):
    own, episodes = run_of(make, algo, env, config)
    given, other_episodes = run_of(make, algo, vector(AutoresetMode.SAME_STEP, env), config)
    assert same(own, given) and episodes == other_episodes
    assert not same(own, make(algo, env, {**SMALL, **config}))


@pytest.mark.slow
@pytest.mark.parametrize("env", [Countdown, CountdownInParts])
def test_env_actors_do_not_change_the_run(make, deterministic, env):
    plain, episodes = run_of(make, "a2c", env, {"max_episode_len": 4})
    spread, other_episodes = run_of(make, "a2c", env, {"max_episode_len": 4, "env_actors": 2})
    assert same(plain, spread) and episodes == other_episodes
    assert max(episode["episode_len"] for episode in episodes) == 4
    eventually(lambda: len(xrl.cluster_status()["actors"]) == 2)
    spread.close()
    eventually(lambda: not xrl.cluster_status()["actors"])


@each_mode
@pytest.mark.parametrize("episodes", [2, 10])
def test_evaluation_plays_the_episodes_that_single_envs_do(make, mode, episodes):
    """Short episodes would be favoured if an env's second one counted."""
    function = partial(vector, mode, envs.Coin)
    expected = make("a2c", envs.Coin, SMALL).evaluate(episodes)
    assert make("a2c", function, SMALL).evaluate(episodes) == expected
    assert make("a2c", envs.Coin, SMALL, eval_env=function()).evaluate(episodes) == expected


def test_evaluation_in_envs_of_its_own_leaves_training_as_it_was(make):
    plain, _ = train_and_check(make, vector)
    evaluated, _ = train_and_check(make, vector, {"eval_every": 40})
    assert same(plain, evaluated)


@each_mode
def test_training_starts_new_episodes_after_an_evaluation_in_its_own_instance(make, mode):
    _, rollouts = train_and_check(make, vector(mode), {"eval_every": 1})
    assert not any(rollout.obs[0, 1] for rollout in rollouts)


ONE_POLICY = "A vector env, or env_actors, works with one agent and one policy"
NOT_SENT = "A vector env cannot be sent to samplers. Set num_workers=0, or give a function"
ONE_ENV = "plays each episode with other weights, so it takes neither a vector env nor env_actors"
TWO_POLICIES = {"policies": {"a": {}, "b": {}}, "policy_for": lambda *_: "a"}


@pytest.mark.parametrize(
    ("algo", "env", "config", "parts", "message"),
    [
        ("ppo", vector, {}, TWO_POLICIES, ONE_POLICY),
        ("ppo", Countdown, {}, {**TWO_POLICIES, "eval_env": vector}, ONE_POLICY),
        ("ppo", Countdown, {"env_actors": 1}, TWO_POLICIES, ONE_POLICY),
        ("ppo", envs.TwoStep, {"env_actors": 1}, {}, ONE_POLICY),
        ("qmix", envs.TwoStep, {"env_actors": 1}, {}, ONE_POLICY),
        ("ppo", vector(), {"num_workers": 1}, {}, NOT_SENT),
        ("impala", vector(), {}, {}, NOT_SENT),
        ("ppo", Countdown, {"num_workers": 1}, {"eval_env": vector()}, NOT_SENT),
        *(
            ("ppo", vector, {key: 2, "num_workers": 1}, {}, f"{key} does not apply to a vector env")
            for key in ("max_episode_len", "env_actors", "step_timeout")
        ),
        ("es", vector, {}, {}, f"^es {ONE_ENV}"),
        ("ars", vector(), {}, {}, f"^ars {ONE_ENV}"),
        ("es", Countdown, {"env_actors": 1}, {}, f"^es {ONE_ENV}"),
    ],
)
def test_what_a_vector_env_cannot_do_is_refused(make, algo, env, config, parts, message):
    with pytest.raises(ValueError, match=message):
        make(algo, env, config, **parts)
