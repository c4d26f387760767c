"""Policies in one run can have different algorithms, and can learn in turn."""

import json

import pytest
import torch

import xrl
from tests.training import envs
from tests.training.helpers import SMALL, same
from tests.training.pair_envs import Pair
from xrl.train import Trainer, load_policy, recipes, stored
from xrl.train.run import checkpoints

DQN = {"algo": "dqn", "learning_starts": 0, "batch_size": 16, "model_config.hidden": [16]}
MIXED = {"a": {}, "b": DQN}


def weights(trainer):
    return {name: trainer.get_policy(name).get_weights() for name in "ab"}


class Table(xrl.Model):
    def __init__(self, observation_space, action_space):
        super().__init__()
        self.values = torch.nn.Linear(observation_space.n, action_space.n)

    def forward(self, obs):
        return self.values(obs)


@pytest.mark.parametrize("workers", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_each_policy_learns_by_its_own_algorithm_and_loads_as_it_was(make, tmp_path, workers):
    policies = {"a": {}, "b": {**DQN, "lr": 0.02, "epsilon": 0.5, "model": Table}}
    config = {**SMALL, "lr": 0.01, "gamma": 0, "num_workers": workers}
    trainer = make("a2c", Pair, config, policies=policies)
    result = trainer.fit(1000)
    assert {"policy/a/entropy", "policy/b/loss"} <= result.keys()
    path = trainer.save(tmp_path / "saved")
    a, b = (load_policy(path, name) for name in "ab")
    assert [b.act(cue)[0] for cue in range(3)] == [0, 1, 2] and isinstance(b.model, Table)
    assert a.act(0)[0] + 1 < a.act(2)[0]
    overrides = checkpoints.load(path, stored.without_memories)  # as `xrl eval` loads it
    for changes in ({}, overrides):
        with Trainer.load(path, **changes | {"num_workers": 0}) as loaded:
            assert all(map(same, weights(loaded).values(), weights(trainer).values()))
            assert ("policy/b/loss" in loaded.train()) or changes


def test_policy_of_another_algorithm_keeps_its_stored_settings(make, tmp_path):
    run = tmp_path / "run"
    config = {**SMALL, "gamma": 0.5, "preset": "classic"}
    with make("a2c", Pair, config, policies=MIXED, run_dir=run) as first:
        first.fit(64)
    before = json.loads((run / "config.json").read_text())["policies"]["b"]
    assert (before["gamma"], before["n_step"]) == (0.99, 5)  # DQN's default, and its preset's
    bare = {"a": {}, "b": {"algo": "dqn"}}
    restored = make("a2c", Pair, SMALL, policies=bare)
    restored.restore(run)
    tuned = make("a2c", Pair, SMALL, policies=bare, init_from=run)
    resumed = make("a2c", Pair, SMALL, policies=bare, run_dir=run, resume=True)
    for trainer in (restored, tuned, resumed):
        assert same(weights(trainer)["b"], weights(first)["b"])
    assert json.loads((run / "config.json").read_text())["policies"]["b"] == before
    other = make("a2c", Pair, SMALL, policies={"a": {}, "b": {"algo": "rainbow"}})
    with pytest.raises(ValueError, match="policy 'b' is from dqn, and not rainbow"):
        other.restore(run)


def test_policys_recipe_that_cannot_be_imported_is_passed_again(make, tmp_path):
    class Local(recipes.DQN):
        pass

    trainer = make("a2c", Pair, SMALL, policies={"a": {}, "b": {**DQN, "algo": Local}})
    path = trainer.save(tmp_path / "saved")
    assert same(load_policy(path, "a").get_weights(), weights(trainer)["a"])
    assert same(load_policy(path, "b", algo=Local).get_weights(), weights(trainer)["b"])
    with pytest.raises(ValueError, match=r"policy 'b' used .*Local. Pass policies= again"):
        Trainer.load(path)
    with Trainer.load(path, policies={"a": {}, "b": {"algo": Local}}) as loaded:
        assert same(weights(loaded)["b"], weights(trainer)["b"])


def test_only_the_policy_that_needs_whole_episodes_waits_for_them(make):
    config = {**SMALL, "rollout_length": 1}
    trainer = make("a2c", Pair, config, policies={"a": {}, "b": {"algo": "pg"}})
    learned = [{key.split("/")[1] for key in trainer.train() if "loss" in key} for _ in range(2)]
    assert learned == [{"a"}, {"a", "b"}]


def test_policies_learn_in_turn_and_a_loaded_run_goes_on_in_its_phase(make, tmp_path):
    def changes(trainer):
        before = weights(trainer)
        trainer.train()
        return "".join(
            name for name, now in weights(trainer).items() if not same(now, before[name])
        )

    policies = {"a": {"phase_steps": 64}, "b": {**DQN, "phase_steps": 32}}
    trainer = make("a2c", Pair, {**SMALL, "normalize_obs": True}, policies=policies)
    assert [changes(trainer) for _ in range(4)] == ["a", "a", "b", "a"]
    assert len(trainer._training.recipes["b"].memory) == 128  # also from the phases of `a`
    with Trainer.load(trainer.save(tmp_path / "saved")) as loaded:
        assert [changes(loaded) for _ in range(3)] == ["a", "b", "a"]


@pytest.mark.parametrize(
    ("a", "b", "message"),
    [
        ({}, {"algo": "dqm"}, "Did you mean 'dqn'"),
        ({}, {"algo": "sac"}, "sac needs Box actions"),
        ({}, {"algo": "dqn", "vf_coeff": 1}, "no setting 'vf_coeff'"),
        ({}, {"algo": "impala"}, "its flow is asynchronous, and the run's is synchronous"),
        ({}, {"algo": "qmix"}, "plays all the agents itself"),
        ({}, {"phase_steps": 32}, "two or more trained policies"),
        ({"phase_steps": 32}, {"phase_steps": 32, "train": False}, "two or more trained"),
        ({"phase_steps": 32}, {"phase_steps": 31}, r"at least num_envs \* rollout_length"),
        ({"phase_steps": 32}, {"phase_steps": 0}, "phase_steps"),
    ],
)
def test_policy_that_does_not_fit_the_run_is_refused(make, a, b, message):
    with pytest.raises(ValueError, match=message):
        make("a2c", envs.Opposites, SMALL, policies={"a": a, "b": b})
