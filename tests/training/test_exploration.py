"""Bandits, advice, hindsight, paths and subgoals, against arithmetic that is done another way."""

import math

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from pytest import approx

from benchmarks.evidence.tasks import BitFlip, DeepChain, LinearBandit, Tree
from tests.support import DEVICE
from tests.training import envs
from tests.training.arithmetic_envs import Countdown
from tests.training.helpers import SMALL, same, score
from tests.training.test_arithmetic import GAMMA, Linear, Step, recording, weights_of
from xrl.train import Trainer, load_policy, recipes
from xrl.train.parts import Batch

ONE_ROUND = {**SMALL, "model_config.hidden": [8]}
NO_UPDATES = {**ONE_ROUND, "learning_starts": 10**6}


def recipe_of(trainer):
    return trainer._training.recipes["default"]


def test_bandit_holds_each_arms_ridge_regression(make):
    recipe = recording(recipes.LinUCB)
    trainer = make(recipe, LinearBandit, {"ridge": 2, "steps_per_iteration": 60})
    trainer.train()
    obs, arms, rewards = (
        np.concatenate([getattr(each, name) for each in recipe.rollouts])
        for name in ("obs", "action", "reward")
    )
    x, asked = np.c_[obs, np.ones(len(obs))], np.array([1, -2, 0.5, 0, 3, 1])
    estimates = trainer.get_policy().model.estimate(torch.tensor(asked[None, :5], device=DEVICE))
    for arm in range(5):
        precision = np.diag([2] * 5 + [1e-6]) + x[arms == arm].T @ x[arms == arm]
        mean = asked @ np.linalg.solve(precision, x[arms == arm].T @ rewards[arms == arm])
        deviation = math.sqrt(asked @ np.linalg.solve(precision, asked))
        assert [each[0, arm].item() for each in estimates] == approx([mean, deviation], rel=1e-5)


@pytest.mark.parametrize(
    ("algo", "alpha", "tried"), [("lin_ucb", 1, 5), ("LinTS", 1, 5), ("lin-ucb", 0, 1)]
)
def test_bandit_tries_every_arm_under_an_offset_unless_it_is_greedy(make, algo, alpha, tried):
    config = {"alpha": alpha, "env_config": {"offset": 30}, "steps_per_iteration": 30}
    trainer = make(algo, LinearBandit, config)
    trainer.train()
    assert trainer.get_policy().model.weights.any(1).sum() == tried


def test_thompson_sampling_plays_an_arm_as_often_as_it_may_be_best(make):
    policy = make("lin_ts", envs.Cue, {"alpha": 0.5}).get_policy()
    policy.model.weights[:, -1] = torch.tensor([0, 1, -100])
    policy.model.covariance[:, -1, -1] = torch.tensor([4, 12, 1])
    actions, _ = policy.act_batch(np.zeros((20_000, 3)), explore=True)
    # The difference of the two draws has a mean of 1, and a deviation of 0.5 * sqrt(4 + 12).
    assert np.mean(actions == 2) == approx((1 + math.erf(0.5 / math.sqrt(2))) / 2, abs=0.02)


def test_advisor_acts_where_it_is_sure_and_less_and_less_often(make):
    def advisor(obs):
        return 3 if obs[0] == 1 else None

    recipe, shares = recording(recipes.DQN), []
    config = {**NO_UPDATES, "epsilon": 1, "advisor": advisor}
    config |= {"num_envs": 50, "rollout_length": 40}
    trainer = make(recipe, envs.Cue, {**config, "advice": [(0, 1), (4000, 0)]})
    for _ in range(3):
        trainer.train()
        rollout = recipe.rollouts[-1]
        is_sure, is_advised = rollout.obs[:, 0] == 1, rollout.action == 2
        shares.append(is_advised[is_sure].mean())
        assert is_advised[~is_sure].mean() == approx(1 / 3, abs=0.08)
    assert shares == [1, approx(2 / 3, abs=0.1), approx(1 / 3, abs=0.1)]


def test_advisor_obeys_masks_stays_out_of_evaluations_and_is_not_stored(make, tmp_path):
    asked = []
    trainer = make(
        "dqn", envs.Masked, {**NO_UPDATES, "advisor": lambda obs: asked.append(obs) or 1}
    )
    trainer.evaluate(2)
    assert not asked
    trainer.train()  # the env refuses a forbidden action
    assert len(asked) == 32 and all(map(envs.Masked.observation_space.contains, asked))
    path = trainer.save(tmp_path / "saved")
    assert same(trainer, load_policy(path).get_weights())
    with pytest.raises(ValueError, match=r"advisor held objects.*Pass it again"):
        Trainer.load(path)


def test_bad_advice_is_refused(make):
    with pytest.raises(TypeError, match="advisor is a function"):
        make("dqn", envs.Cue, {"advisor": "os:getpid"})
    with pytest.raises(ValueError, match=r"None or one of Discrete\(3, start=1\): 0"):
        make("dqn", envs.Cue, {"advisor": lambda obs: 0}).train()


@pytest.mark.slow
def test_advisor_leads_to_a_reward_that_chance_would_not_find(make):
    solution = DeepChain(12).solution
    config = {"advisor": lambda place: solution[place] if place % 4 else None, "gamma": 0.9}
    config |= {"env_config": {"length": 12}, "model_config.hidden": [32], "batch_size": 32}
    trainer = make("dqn", DeepChain, {**config, "epsilon": 0.5, "learning_starts": 100})
    assert any(trainer.train() and score(trainer, 1) == 1 for _ in range(20))


class Numbered(gym.Env):
    """What it achieves is its time, plus 10 for each episode so far. The third step ends it."""

    number = spaces.Box(0, np.inf, (1,))
    observation_space = spaces.Dict(achieved_goal=number, desired_goal=number, observation=number)
    action_space = spaces.Discrete(2)
    start, price = 0, 1

    def reset(self, *, seed=None, options=None):
        self.start, self.time = self.start + 10, 0
        return self.show(), {}

    def step(self, action):
        self.time += 1
        return self.show(), 100, False, self.time == 3, {}

    def show(self):
        return {"achieved_goal": [self.start + self.time], "desired_goal": [0], "observation": [7]}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return self.price * (achieved_goal - desired_goal)[0]


class NumberedPicture(Numbered):
    """Its rows are bytes."""

    observation_space = spaces.Dict(
        {**Numbered.observation_space, "image": spaces.Box(0, 255, (2, 2), np.uint8)}
    )

    def show(self):
        return {**super().show(), "image": np.full((2, 2), self.time, np.uint8)}

    def compute_terminated(self, achieved_goal, desired_goal, info):
        return achieved_goal[0] == desired_goal[0]


@pytest.mark.parametrize(
    ("env", "config"),
    [
        (Numbered, {}),
        (NumberedPicture, {}),
        pytest.param(Numbered, {"num_workers": 1}, marks=pytest.mark.slow),
        pytest.param(Numbered, {"env_actors": 1}, marks=pytest.mark.slow),
    ],
)
def test_hindsight_stores_goals_that_the_same_episode_went_on_to_achieve(make, env, config):
    recipe = recording(recipes.DQN)
    config = {**NO_UPDATES, **config, "her": True, "her_goals": 20, "rollout_length": 4}
    trainer = make(recipe, env, config)
    for price in (1, 2):
        trainer.set_env_attr("price", price)
        trainer.train()
        rollout, seen, ahead = recipe.rollouts[-1], recipe_of(trainer).net.layout.observation, set()
        assert len(rollout.reward) == 21 * 12 and (rollout.reward[:12] == 100).all()
        for row in range(12, len(rollout.reward)):
            before, after = seen(rollout.obs[row]), seen(rollout.next_obs[row])
            (here,), (goal,) = after["achieved_goal"], after["desired_goal"]
            assert (before["achieved_goal"], before["desired_goal"]) == (here - 1, goal)
            assert before["observation"] == after["observation"] == 7 and rollout.last[row]
            assert rollout.reward[row] == price * (here - goal)
            assert rollout.terminal[row] == (env is NumberedPicture and here == goal)
            ahead.add((here % 10, goal - here))
        assert ahead == {(1, 0), (1, 1), (1, 2), (2, 0), (2, 1), (3, 0)}


class NoReward(gym.Env):
    observation_space, action_space = Numbered.observation_space, Numbered.action_space

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}


class UnlikeGoals(NoReward):
    observation_space = spaces.Dict(achieved_goal=Numbered.number, desired_goal=spaces.Discrete(2))


@pytest.mark.parametrize(
    ("algo", "env", "message"),
    [
        ("dqn", envs.Cue, "not a Dict with the key 'achieved_goal'"),
        ("dqn", NoReward, "no method compute_reward"),
        ("dqn", UnlikeGoals, "unlike its desired_goal"),
        ("dqn", lambda: gym.vector.SyncVectorEnv([Numbered]), "Give a single env"),
        ("qmix", envs.TwoStep, "one agent"),
        ("pcl", Numbered, "replays single steps"),
    ],
)
def test_hindsight_is_refused_where_it_cannot_work(make, algo, env, message):
    with pytest.raises(ValueError, match=message):
        make(algo, env, {"her": True})


@pytest.mark.parametrize(
    ("name", "method", "message"),
    [
        ("compute_reward", lambda self, a, b, info: info["cost"], "failed with KeyError"),
        ("compute_reward", lambda self, a, b, info: (a - b).sum(1), "failed with AxisError"),
        ("compute_reward", lambda self, a, b, info: math.nan, "gave nan"),
        ("compute_reward", lambda self, a, b, info: [0, 1], r"gave \[0, 1\]"),
        ("compute_terminated", lambda self, a, b, info: None, "gave None"),
    ],
)
def test_hindsight_names_the_envs_method_that_does_not_fit(make, name, method, message):
    env = type("Unfit", (Numbered,), {name: method})
    with pytest.raises(ValueError, match=f"her=True calls {name}.*{message}"):
        make("dqn", env, {**NO_UPDATES, "her": True}).train()


@pytest.mark.slow
def test_hindsight_learns_to_flip_bits(make):
    config = {"her": True, "n_step": 1, "gamma": 0.8, "batch_size": 64, "lr": 0.005}
    config |= {"env_config": {"bits": 6}, "model_config.hidden": [64], "info_keys": "is_success"}
    trainer = make("dqn", BitFlip, {**config, "learning_starts": 200})
    assert any(trainer.train() and trainer.evaluate(30)["info/is_success"] > 0.9 for _ in range(20))


def test_path_consistency_of_each_path_in_a_memory_that_has_wrapped(make):
    config = {"num_envs": 3, "rollout_length": 10, "steps_per_iteration": 1, "memory_size": 47}
    config |= {"gamma": GAMMA, "temperature": 0.3, "learning_starts": 10**6}
    kind = recording(recipes.PCL)
    trainer = make(kind, Countdown, config, model=Linear)
    trainer.fit(60)
    recipe, weight = recipe_of(trainer), weights_of(trainer)
    rows = [
        (Step(obs, action, weight), last)
        for each in kind.rollouts
        for obs, action, last in zip(each.obs, each.action, each.last, strict=True)
    ]
    for start in range(60 - 47, 60):
        error, discount = -rows[start][0].value, 1
        for step, last in rows[start : start + 3]:
            error, discount = (
                error + discount * (step.reward - 0.3 * step.log_prob),
                discount * GAMMA,
            )
            if last:
                break
        expected = (error + discount * step.next_value) ** 2 / 2
        loss, _ = recipe.loss(recipe.paths(np.array([start % 47]), 3))
        assert loss.item() == approx(expected.item(), rel=1e-3, abs=1e-5)


@pytest.mark.slow
def test_pcl_finds_the_soft_optimal_policy(make):
    config = {"env_config": {"depth": 2}, "model_config.hidden": [], "temperature": 0.5}
    trainer = make("pcl", Tree, {**config, "gamma": 0.9, "lr": [(0, 0.1), (6000, 0)]})
    trainer.fit(6000)
    found = trainer.get_policy().model.policy(torch.eye(3, 7, device=DEVICE)).softmax(1)
    assert found.tolist() == approx(Tree(2).soft_optimal_policy(0.5, 0.9), abs=0.02)


def test_hiro_keeps_a_subgoal_for_its_steps_and_pays_each_level(make):
    config = {**NO_UPDATES, "goal_dims": [0], "goal_every": 3, "goal_range": 0.5, "gamma": GAMMA}
    kind = recording(recipes.HIRO)
    trainer = make(kind, envs.Walk, {**config, "learning_starts": 0, "batch_size": 64, "lr": 0})
    trainer.train()
    (rollout,), batch = kind.rollouts, kind.made[0]
    aims = rollout.next_state[:, 0] * 0.5
    firsts = [row for row in range(32) if row == 0 or aims[row] != aims[row - 1]]
    assert firsts == [8 * episode + step for episode in range(4) for step in (0, 3, 6)]
    assert abs(aims[firsts] - rollout.obs[firsts, 0]).max() <= 0.5
    recipe = recipe_of(trainer)
    high, low = recipe.high_transitions(batch), recipe.low_transitions(batch)
    for index in range(64):
        (row,) = np.flatnonzero(rollout.next_obs[:, 0] == low.next_obs[index, 0].item())
        first = max(each for each in firsts if each <= row)
        end = min(first + 3, first // 8 * 8 + 8)
        here, there = rollout.obs[row, 0], rollout.next_obs[row, 0]
        assert low.obs[index].tolist() == approx([here, (aims[row] - here) / 0.5], abs=1e-5)
        assert low.reward[index].item() == approx(-abs(aims[row] - there) / 0.5, abs=1e-5)
        assert high.obs[index].item() == rollout.obs[first, 0]
        assert high.next_obs[index].item() == rollout.next_obs[end - 1, 0]
        assert high.reward[index].item() == approx(rollout.reward[first:end].sum() / 3, abs=1e-5)
        assert high.discount[index].item() == approx(GAMMA)


def test_hiro_relabels_a_subgoal_with_one_that_explains_the_old_actions(make):
    config = {**NO_UPDATES, "goal_dims": [0], "goal_every": 4, "action_noise": 0, "epsilon": 1}
    trainer = make("hiro", envs.Walk, config)
    recipe = recipe_of(trainer)
    recipe.model.low.policy = lambda seen: seen[:, 1:]  # it heads for its subgoal
    trainer.train()
    batch = recipe.paths(np.arange(0, 32, 4), 4)
    given = batch.next_state[:, 0, :1] - batch.obs[:, 0]
    assert torch.equal(recipe.corrected_goals(batch), given)
    recipe.model.low.policy = lambda seen: seen[:, 1:] * 100  # it needs a far nearer one
    errors = [
        (100 * (batch.obs[:, :1] + goals[:, None] - batch.obs) - batch.action).square().sum((1, 2))
        for goals in (recipe.corrected_goals(batch), given)
    ]
    assert (errors[0] < errors[1]).all()


def test_hiro_s_penalty_draws_an_actor_back_from_its_limit(make):
    config = {**NO_UPDATES, "goal_dims": [0], "policy_delay": 1, "lr": 0.02, "output_penalty": 10}
    recipe = recipe_of(make("hiro", envs.Walk, config))
    obs, zeros = torch.zeros(8, 1), torch.zeros(8)
    batch = Batch(obs=obs, action=obs, reward=zeros, next_obs=obs, discount=zeros)
    *_, bias = recipe.model.high.get_actor_params()
    bias.data.fill_(5)
    assert recipe.model.high.policy(obs).min() > 0.999
    for _ in range(100):
        recipe.td3_step("high", batch)
    assert recipe.model.high.policy(obs).abs().max() < 0.5


@pytest.mark.parametrize(
    ("env", "message"), [(envs.Walk, "goal_dims cannot be .* 1 numbers"), (envs.Cue, "needs Box")]
)
def test_hiro_refuses_an_env_without_its_subgoals(make, env, message):
    with pytest.raises(ValueError, match=message):
        make("hiro", env)
