"""Recipes that learn from a dataset: their numbers, and what they get from the trainer."""

from math import atanh, exp, log, pi, sqrt, tanh

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from pytest import approx
from torch import nn

from tests.training import envs
from tests.training.datasets import EXPERT_CUES, RANDOM_AIMS, RANDOM_CUES
from tests.training.helpers import same, score
from xrl.train import Trainer, load_policy, parts, recipes, sweep
from xrl.train.recording import record

#: An episode that terminates, and one that a time limit cuts. An observation is one number.
STEPS = {
    "observations": [[1.0], [2], [3], [4]],
    "rewards": [1.0, 2, 0, -1],
    "next_observations": [[2.0], [9], [4], [5]],
    "terminals": [0, 1, 0, 0],
}
CHOICES, PUSHES = [0, 1, 1, 0], [[0.5], [-0.5], [0.25], [0.0]]
ROWS = [0, 1, 2, 3]


class Lines(nn.Module):
    """The logits, or Q, are (0, obs / 2). V is obs / 4, and critics are slope * action + obs."""

    def __init__(self, observation_space, action_space):
        super().__init__()
        self.is_box = isinstance(action_space, spaces.Box)
        self.actor = nn.Parameter(torch.tensor([0, 0.5]))
        self.critics = nn.Parameter(torch.tensor([4, 2, 0.25]))

    def forward(self, obs):
        return obs * self.actor

    def policy(self, obs):
        return (self(obs)[:, 1:] / 4, torch.full_like(obs, -1)) if self.is_box else self(obs)

    def value(self, obs, action=None):
        return obs * self.critics[2] if action is None else self.qvalue(obs, action)

    def qvalue(self, obs, action):
        return tuple(slope * action.reshape(-1, 1) + obs for slope in self.critics[:2])

    def get_actor_params(self):
        return [self.actor]

    def get_critic_params(self):
        return [self.critics]


class Line(gym.Env):
    """Its one step pays 3."""

    observation_space, action_space = spaces.Box(0, 9, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return [0.0], {}

    def step(self, action):
        return [0.0], 3.0, True, False, {}


@pytest.fixture
def first_stats(make):
    """What a recipe logs when each of its batches is the whole of `STEPS`."""

    def first_stats(base, actions, env=None, steps=1, **settings):
        class Whole(base):
            def dataset_columns(self, rows):
                return super().dataset_columns(np.resize(ROWS, len(rows)))

        config = {"dataset": {**STEPS, "actions": actions}, "batch_size": 4, "gamma": 0.5}
        config |= {"normalize_obs": False, "rollout_length": 1, "steps_per_iteration": 1}
        trainer = make(Whole, env, config | settings, model=Lines)
        result = trainer.fit(steps)
        stats = {key[8:]: x for key, x in result.items() if key.startswith("learner/")}
        del stats["compiled"]
        return stats

    return first_stats


def mean(values):
    values = [*values]
    return sum(values) / len(values)


def log_prob(row):
    obs = row + 1
    return CHOICES[row] * obs / 2 - log(1 + exp(obs / 2))


def goal(row, next_value):
    next_obs = STEPS["next_observations"][row][0]
    return STEPS["rewards"][row] + (0 if STEPS["terminals"][row] else 0.5 * next_value(next_obs))


def test_bc(first_stats):
    stats = first_stats(recipes.BC, CHOICES)
    assert stats == approx({"policy_loss": -mean(map(log_prob, ROWS))})


def test_marwil_bootstraps_at_a_time_limit_and_caps_its_weights(first_stats):
    returns = [1 + 0.5 * 2, 2, 0 + 0.5 * -1 + 0.25 * 5 / 4, -1 + 0.5 * 5 / 4]
    advantages = [returns[row] - (row + 1) / 4 for row in ROWS]
    size = sqrt(mean(a**2 for a in advantages))
    weights = [min(exp(2.5 * a / size), 20) for a in advantages]
    assert weights.count(20) == 1
    expected = {"policy_loss": -mean(weights[row] * log_prob(row) for row in ROWS)}
    expected["value_loss"] = size**2 / 2
    assert first_stats(recipes.MARWIL, CHOICES, beta=2.5) == approx(expected, rel=1e-5)


def test_iql(first_stats):
    actions = [0, 1, 1, 0]
    advantages = [2 * actions[row] + (row + 1) - (row + 1) / 4 for row in ROWS]
    expected = {
        "value_loss": mean(0.8 * a**2 for a in advantages),
        "critic_loss": sum(
            mean((slope * actions[r] + r + 1 - goal(r, lambda obs: obs / 4)) ** 2 for r in ROWS)
            for slope in (4, 2)
        ),
        "policy_loss": -mean(min(exp(1.2 * advantages[r]), 100) * log_prob(r) for r in ROWS),
    }
    stats = first_stats(recipes.IQL, actions, expectile=0.8, beta=1.2)
    assert stats == approx(expected, rel=1e-5)


def test_cql(first_stats, monkeypatch):
    monkeypatch.setattr(torch, "randn_like", torch.ones_like)
    monkeypatch.setattr(torch, "rand_like", lambda x: torch.full_like(x, 0.25))

    def drawn(obs):
        """An action, and its density."""
        action = tanh(obs / 8 + exp(-1))
        noise = (atanh(action) - obs / 8) * exp(1)
        return action, exp(1 - noise**2 / 2) / sqrt(2 * pi) / (1 - action**2)

    errors = gap = 0
    for slope in (4, 2):
        for row in ROWS:
            obs, q = row + 1, slope * PUSHES[row][0] + row + 1
            errors += (q - goal(row, lambda there: 2 * drawn(there)[0] + there)) ** 2 / 4
            proposals = (-0.5, 0.5), drawn(obs), drawn(STEPS["next_observations"][row][0])
            gap += (log(sum(2 * exp(slope * a + obs) / p for a, p in proposals)) - q) / 4
    actor = mean(0.2 * log(drawn(obs)[1]) - 2 * drawn(obs)[0] - obs for obs in (1, 2, 3, 4))
    stats = first_stats(recipes.CQL, PUSHES, action_samples=2, lr=0)
    expected = {"critic_loss": errors, "gap": gap, "actor_loss": actor, "alpha": 0.2}
    assert stats == approx(expected, rel=1e-5)


def test_dqfd_has_its_demonstrations_in_pretraining_and_after_it(first_stats):
    q = [CHOICES[row] * (row + 1) / 2 for row in ROWS]
    one = [goal(row, lambda obs: obs / 2) for row in ROWS]
    many = [1 + 0.5 * 2, 2, 0 + 0.5 * -1 + 0.25 * 5 / 2, -1 + 0.5 * 5 / 2]
    expected = {
        "demo_loss": sum(mean((q[row] - goals[row]) ** 2 for row in ROWS) for goals in (one, many)),
        "margin_loss": mean([0.5 + 1.2, 1.2 - 1, 0, 2 + 1.2]),
    }
    config = {"margin": 1.2, "lr": 0, "pretrain_updates": 1, "updates_per_step": 1, "num_envs": 1}
    assert first_stats(recipes.DQfD, CHOICES, Line, **config) == approx(expected)
    stats = first_stats(recipes.DQfD, CHOICES, Line, steps=9, memory_size=4, **config)
    assert stats == approx(expected | {"loss": 3**2, "priority": 3})


def test_dqfd_weighs_its_losses(make):
    config = {"dataset": {**STEPS, "actions": CHOICES}, "demo_share": 0.25, "margin_coeff": 2}
    trainer = make("dqfd", Line, config | {"l2_coeff": 0.1, "batch_size": 4}, model=Lines)
    (recipe,) = trainer._training.recipes.values()
    demo, own = next(recipe.dataset_batches(1)), recipe.dataset.transitions(np.arange(4), 0.5)
    own = {key: torch.as_tensor(x, device=recipe.device) for key, x in own.items()}
    loss, stats = recipe.loss(parts.Batch(**vars(demo), **own))
    shown, size = stats["demo_loss"] + 2 * stats["margin_loss"], 0.5**2 + 4**2 + 2**2 + 0.25**2
    assert loss.item() == approx((0.75 * stats["loss"] + 0.25 * shown).item() + 0.1 * size)


@pytest.mark.parametrize("env", [envs.Picture, envs.Masked, envs.TwoCues])
def test_bc_learns_a_recorded_step_in_each_kind_of_space(make, tmp_path, env):
    record(env, "random", 1, tmp_path / "demos", {"env_config.length": 1})
    config = {"dataset": tmp_path / "demos", "batch_size": 2, "lr": 0.02, "rollout_length": 20}
    trainer = make("bc", env, config)
    assert trainer.fit(20)["learner/policy_loss"] > 0.02 > trainer.fit(40)["learner/policy_loss"]


class Unplayable(envs.Cue):
    def step(self, action):
        raise AssertionError("it was sampled")


@pytest.mark.parametrize(("algo", "settings"), [("bc", {}), ("dqfd", {"pretrain_updates": 40})])
def test_steps_are_updates_and_no_env_is_sampled(make, algo, settings):
    updates = []

    class Counting(getattr(recipes, {"bc": "BC", "dqfd": "DQfD"}[algo])):
        def after_update(self, batch, stats):
            updates.append(float(self.scheduled["lr"]))

    config = {"dataset": EXPERT_CUES, "rollout_length": 20, "lr": [(0, 0.02), (40, 0)], **settings}
    trainer = make(Counting, Unplayable, config | {"eval_every": 40}, eval_env=envs.Cue)
    result = trainer.fit(40)
    assert updates == approx([0.02] * 20 + [0.01] * 20)
    assert (result["timesteps_total"], result["evaluation/episode_reward_mean"]) == (40, 4)


@pytest.mark.parametrize("algo", ["marwil", "iql", "cql"])
def test_resumed_run_is_the_run_that_never_stopped(make, tmp_path, algo):
    np.savez(tmp_path / "aims.npz", **RANDOM_AIMS)
    config = {"dataset": tmp_path / "aims.npz", "rollout_length": 3, "normalize_reward": True}
    whole, first = (
        make(algo, envs.Aim, config),
        make(algo, envs.Aim, config, run_dir=tmp_path / "r"),
    )
    whole.fit(12)
    first.fit(6)
    first.close()
    with Trainer.load(tmp_path / "r") as second:
        second.fit(12)
        assert same(whole, second) and not same(whole, first)


def test_without_an_env_the_data_gives_the_spaces_and_the_normalisation(make, tmp_path):
    far = {**EXPERT_CUES, "observations": EXPERT_CUES["observations"] + 1000}
    trainer = make("bc", None, {"dataset": far, "lr": 0.01, "eval_every": 10})
    assert "evaluation/episode_reward_mean" not in trainer.fit(50)
    policy = load_policy(trainer.save(tmp_path / "saved"))
    assert policy.act_batch(np.eye(3) + 1000)[0].tolist() == [1, 2, 3]
    with pytest.raises(ValueError, match="no env to evaluate in"):
        trainer.evaluate()
    with pytest.raises(ValueError, match="no training envs"):
        trainer.set_env_attr("length", 3)
    with pytest.raises(TypeError, match="dqfd needs an env"):
        make("dqfd", None, {"dataset": far})


@pytest.mark.parametrize(("offline", "online"), [("marwil", "ppo"), ("cql", "sac")])
def test_online_algorithm_starts_from_an_offline_run(make, tmp_path, offline, online):
    first = make(offline, envs.Aim, {"dataset": RANDOM_AIMS})
    assert same(first, make(online, envs.Aim, init_from=first.save(tmp_path / "saved")))


def test_guessed_bounds_are_not_taken_for_an_envs_own(make, tmp_path):
    path = make("bc", None, {"dataset": RANDOM_AIMS}).save(tmp_path / "saved")
    with pytest.raises(ValueError, match=r"without an env, for actions in Box\(-4\.9"):
        Trainer.load(path, env=envs.Aim, dataset=RANDOM_AIMS)


@pytest.mark.slow
def test_iql_learns_discrete_actions_and_evaluates_in_actors(make):
    trainer = make("iql", envs.Cue, {"dataset": RANDOM_CUES, "lr": 0.01, "num_workers": 1})
    trainer.fit(100)
    assert score(trainer) == 4


@pytest.mark.slow
def test_sweep_over_datasets(shared_box, tmp_path):
    wrong = {**EXPERT_CUES, "actions": EXPERT_CUES["actions"] % 3 + 1}
    grid = {"dataset": [tmp_path / "right.npz", tmp_path / "wrong.npz"]}
    for path, arrays in zip(grid["dataset"], (EXPERT_CUES, wrong), strict=True):
        np.savez(path, **arrays)
    rows = sweep("bc", envs.Cue, {"lr": 0.01}, grid=grid, steps=50)
    assert [row["evaluation/episode_reward_mean"] for row in rows] == [4, 0]
