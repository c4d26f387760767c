"""A researcher's own metrics, fine-tuning, rivals, and what a run folder may be asked to do."""

import errno
import json
import os
import subprocess
import sys
import time

import gymnasium as gym
import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.released.test_samples import checksum
from tests.training import envs
from tests.training.helpers import SMALL, metrics, same, score
from xrl.train import Trainer, load_policy, recipes
from xrl.train.run import checkpoints, loop

DQN = {**SMALL, "learning_starts": 32, "model_config.hidden": [8]}


class Logs:
    def on_iteration(self, trainer, result):
        trainer.log("own/peak", np.float32(-abs(result["timesteps_total"] - 64)))


def test_logged_numbers_reach_results_and_files_and_can_pick_the_best(make, tmp_path):
    config = {**SMALL, "best_by": "own/peak"}
    with make("a2c", envs.Cue, config, hooks=[Logs()], run_dir=tmp_path) as trainer:
        trainer.log("before", 1)
        assert trainer.train()["before"] == 1 and trainer.fit(96)["own/peak"] == -32
        trainer.log("after", 2)
        for key, value, error in [("a", "1", TypeError), ("timesteps_total", 1, ValueError)]:
            with pytest.raises(error):
                trainer.log(key, value)
    logged = [(row["own/peak"], row.get("before"), row.get("after")) for row in metrics(tmp_path)]
    assert logged == [(-32, 1, None), (0, None, None), (-32, None, 2)]
    events = EventAccumulator(str(tmp_path / "tb")).Reload().Scalars("own/peak")
    assert [(event.step, event.value) for event in events] == [(32, -32), (64, 0), (96, -32)]
    assert os.readlink(tmp_path / "checkpoints/best") == "step_64"


def test_best_by_that_names_no_result_is_said_once(make, caplog):
    make("a2c", envs.Cue, {**SMALL, "best_by": "episode_reward_maen"}).fit(96)
    assert caplog.text.count("Did you mean 'episode_reward_mean'") == 1


def test_meta_has_the_command_the_commit_and_the_simulators_version(make, tmp_path, monkeypatch):
    git = "git -c user.name=x -c user.email=x@localhost"
    script = f"git init -q . && {git} commit -q --allow-empty -m x && git rev-parse HEAD"
    commit = subprocess.check_output(script, shell=True, cwd=tmp_path, text=True).strip()
    monkeypatch.chdir(tmp_path)
    make("ppo", "Hopper-v5", {"num_envs": 1}, run_dir="run")
    meta = json.loads((tmp_path / "run/meta.json").read_text())
    assert (meta["command"], meta["git_commit"]) == (sys.orig_argv, commit)
    assert meta["versions"]["mujoco"] == sys.modules["mujoco"].__version__


def test_fine_tuning_takes_weights_and_normalisers_and_leaves_its_source(make, tmp_path):
    source, config = tmp_path / "source", {**DQN, "normalize_obs": True, "normalize_reward": True}
    with make("dqn", envs.Cue, config, run_dir=source) as first:
        first.fit(96)
    before, options = checksum(source), {"init_from": source, "run_dir": tmp_path / "tuned"}
    with make("dqn", envs.Recall, {**SMALL, "normalize_reward": True}, **options) as tuned:
        assert same(tuned, first) and tuned.config.normalize_obs
        assert same(tuned._training.recipes["default"].target.get_weights(), first)
        assert tuned.fit(32)["training_iteration"] == 1
    with pytest.raises(ValueError, match="Choose another run_dir"):
        make("dqn", envs.Cue, config, init_from=source, run_dir=source, resume=True)
    with pytest.raises(ValueError, match=r"init_from=.* has other shapes: .*\[3\] in place of \[4"):
        make("dqn", "CartPole-v1", init_from=source)
    assert make("dqn", envs.Cue, SMALL, init_from=source).train()
    assert checksum(source) == before
    source.rename(tmp_path / "gone")
    assert same(make("dqn", envs.Recall, SMALL, **options, resume=True), tuned)


def test_no_call_writes_into_a_run_of_another_env_or_algorithm(make, tmp_path, caplog):
    run = tmp_path / "run"
    with make("a2c", envs.Cue, SMALL, run_dir=run) as first:
        first.fit(64)
    before = checksum(run)
    with Trainer.load(run, env=envs.Recall) as detached:
        detached.fit(256)
    assert caplog.text.count("give Trainer.load a run_dir") == 1
    with Trainer.load(run, env=Paid, run_dir=tmp_path / "new") as branch:
        assert branch.train()["episode_reward_min"] == 40
    with pytest.raises(FileExistsError, match=r"a run with the env .*Cue, not .*Recall"):
        Trainer.load(run, env=envs.Recall, run_dir=run)
    with pytest.raises(FileExistsError, match="a run with the algo a2c, not pg"):
        make("pg", envs.Cue).save(run / "checkpoints/step_64")
    assert checksum(run) == before


class Paid(envs.Cue):
    def pay(self, action):
        return 10


def test_functions_of_one_name_are_told_apart_by_their_envs_ids(make, tmp_path):
    with make("a2c", lambda: gym.make("Pendulum-v1"), SMALL, run_dir=tmp_path) as first:
        first.fit(32)
    with pytest.raises(ValueError, match="the env Pendulum-v1, not MountainCarContinuous-v0"):
        make("a2c", lambda: gym.make("MountainCarContinuous-v0"), run_dir=tmp_path, resume=True)


def test_run_on_a_disk_without_links(make, tmp_path, monkeypatch):
    def refuse(*args, **kwargs):
        raise OSError(errno.EOPNOTSUPP, "Operation not supported")

    monkeypatch.setattr(os, "symlink", refuse)
    monkeypatch.setattr(os, "link", refuse)
    monkeypatch.setattr(checkpoints, "LARGE_MEMORY", 1)
    config = {**DQN, "best_by": "own/peak", "keep_checkpoints": 1}
    with make("dqn", envs.Cue, config, hooks=[Logs()], run_dir=tmp_path) as trainer:
        trainer.fit(64)
        best = trainer.get_policy().get_weights()
        trainer.fit(128)
    assert same(load_policy(tmp_path / "checkpoints/best").get_weights(), best)
    assert same(make("dqn", envs.Cue, config, run_dir=tmp_path, resume=True), trainer)


def memory_of(trainer):
    return trainer._training.recipes["default"].memory


def test_large_memory_is_not_written_again_for_each_best(make, tmp_path, monkeypatch):
    class Files(list):
        def on_checkpoint(self, trainer, result):
            (file,) = (tmp_path / result["checkpoint"]).rglob("*.npz")
            self.append(file.stat().st_size)

    monkeypatch.setattr(checkpoints, "LARGE_MEMORY", 1)
    config = {**DQN, "best_by": "timesteps_total"}
    with make("dqn", envs.Cue, config, hooks=[sizes := Files()], run_dir=tmp_path) as trainer:
        trainer.fit(128)
    assert len(set(sizes[:4])) == 1 and sizes[4] > sizes[0]
    for name, held in [("step_96", 32), ("latest", 128)]:
        with Trainer.load(tmp_path / "checkpoints" / name) as loaded:
            assert len(memory_of(loaded)) == held


def test_run_without_its_memory_fills_it_again_before_learning(make, tmp_path):
    with make("dqn", envs.Cue, {**DQN, "checkpoint_memory": False}, run_dir=tmp_path) as first:
        first.fit(96)
    assert not [*tmp_path.rglob("*.npz")]
    with Trainer.load(tmp_path, checkpoint_memory=True) as trainer:
        assert ["learner/loss" in trainer.train() for _ in range(2)] == [False, True]


@pytest.mark.parametrize(("env", "algo"), [(envs.Coin, "dqn"), (envs.Picture, "rainbow")])
def test_smaller_memory_keeps_the_newest(make, tmp_path, env, algo):
    with make(algo, env, {**DQN, "memory_size": 80}, run_dir=tmp_path) as first:
        first.fit(96)
    resumed = make(algo, env, {"memory_size": 30}, run_dir=tmp_path, resume=True)
    newest = memory_of(first).sample_batch_by_index(np.arange(66, 96) % 80)
    np.testing.assert_equal(memory_of(resumed).sample_batch_by_index(range(30)), newest)
    assert resumed.train()["timesteps_total"] == 128


class Slow(envs.Endless):
    def step(self, action):
        time.sleep(0.01)
        return super().step(action)


def test_seconds_bound_an_evaluation(make, monkeypatch, caplog):
    """Whole, it would take 10,000 s."""
    monkeypatch.setattr(loop, "_LEAST_EVALUATION", 0)
    result = make("a2c", envs.Cue, {**SMALL, "eval_every": 32}, eval_env=Slow).fit(seconds=0.05)
    assert result["evaluation/episodes"] == 4 and "evaluation was cut" in caplog.text


def nim_player(make, takes, **config):
    """A trainer whose policy takes `takes(stones)` stones."""
    trainer = make("dqn", envs.Nim, {"model_config.hidden": [], "dueling": False, **config})
    weights = trainer.get_policy().get_weights()
    weights["model.layers.1.weight"] = np.eye(2, dtype="f")[[takes(n) - 1 for n in range(8)]].T
    weights["model.layers.1.weight"] = np.pad(weights["model.layers.1.weight"], [(0, 0), (2, 0)])
    weights["model.layers.1.bias"] *= 0
    trainer.get_policy().set_weights(weights)
    return trainer


@pytest.mark.slow
def test_rivals_give_a_zero_sum_game_a_score(make, tmp_path):
    """The first player wins by leaving a multiple of 3. Each policy plays both sides."""
    perfect, timid = (lambda stones: stones % 3 or 1), (lambda stones: 1)
    assert score(nim_player(make, perfect), 20) == 0
    assert 0.5 < score(nim_player(make, perfect, eval_against="random"), 200) < 1
    weak = nim_player(make, timid).save(tmp_path / "weak")
    assert score(nim_player(make, perfect, eval_against=weak, num_workers=1), 20) == 1
    strong = nim_player(make, perfect).save(tmp_path / "strong")
    assert score(nim_player(make, timid, eval_against=tmp_path / "strong"), 20) == -1
    for env, against, message in [
        (envs.Nim, "randon", "nothing at 'randon'"),
        (envs.Cue, "random", "needs a PettingZoo game"),
        (envs.TwoStep, strong, "cannot play in place of"),
    ]:
        with pytest.raises(ValueError, match=message):
            make("dqn", env, {"eval_against": against})


def test_rival_can_be_one_of_the_runs_policies(make):
    parts = {"policies": {"main": {}, "old": {"train": False}}, "policy_for": lambda *_: "main"}
    trainer = make("a2c", envs.Nim, {"eval_against": "old"}, **parts)
    for name, bias in [("main", [0, 9]), ("old", [9, 0])]:  # always two stones; always one
        policy = trainer.get_policy(name)
        policy.set_weights({**policy.get_weights(), "model.actor.4.bias": np.float32(bias)})
    result = trainer.evaluate(2)  # 7, 5, 4, 2, 1 and main takes the last; 7, 6, 4, 3, 1 and old
    assert (result["episode_reward_min"], result["episode_reward_max"]) == (-1, 1)
    assert "policy/old/reward_mean" not in result


def test_rivals_checkpoint_is_read_once_for_all_policies(make, tmp_path, files_read):
    parts = {"policies": {"a": {}, "b": {}}, "policy_for": lambda _, episode: "ab"[episode % 2]}
    earlier = make("a2c", envs.Nim, {"seed": 1234}, **parts)
    trainer = make("a2c", envs.Nim, {"eval_against": earlier.save(tmp_path)}, **parts)
    assert files_read.count("policies.pt") == 1
    for name in "ab":
        rival = trainer._training.spec.rival.nets[f"rival of {name}"]
        assert same(rival.get_weights(), earlier.get_policy(name).get_weights())


class Counted(recipes.PPO):
    def after_update(self, batch, stats):
        self.config.env_config["seen"].append((vars(batch), stats))


def test_ppos_diagnostics_and_target_kl(make):
    config = {**SMALL, "lr": 0.05, "epochs": 20, "compile": False, "log_std_init": -1}
    config |= {"clip": [[0, 0.1], [64, 0]], "env_config": {"seen": (seen := [])}}
    trainer = make(Counted, lambda seen: envs.Aim(), config)
    assert trainer.get_policy().model.log_std.tolist() == [-1]
    trainer.train()
    (batch, first), (_, last) = seen[0], seen[-1]
    assert len(seen) == 20 and first["clip_fraction"] == 0 and first["approx_kl"] < 1e-6
    assert last["clip_fraction"] > 0 and last["approx_kl"] > 0.015
    returns, error = batch["returns"].cpu().numpy(), batch["advantage"].cpu().numpy()
    assert float(first["explained_variance"]) == pytest.approx(
        1 - error.var() / returns.var(), 1e-3
    )
    assert trainer._training.recipes["default"].scheduled["clip"].item() == pytest.approx(0.05)
    seen.clear()
    make(Counted, lambda seen: envs.Aim(), {**config, "target_kl": 0.01}).train()
    assert [bool(stats["approx_kl"] > 0.015) for _, stats in seen] == [False] * (len(seen) - 1) + [
        1
    ]
