"""A run is never lost."""

import errno
import json
import os
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.training import envs
from tests.training.helpers import SMALL, After, metrics, same, saved_steps
from xrl.core import files
from xrl.train import Trainer, load_policy
from xrl.train.parts import Adam

OFTEN = {**SMALL, "checkpoint_every_s": 0}
DQN = {**SMALL, "learning_starts": 0, "prioritized": True, "normalize_obs": True}


def data_file(checkpoint, name):
    (path,) = Path(checkpoint).glob(f"data-*/{name}")
    return path


def test_restored_trainers_go_on_alike_with_the_saved_optimizer_and_memory(make, tmp_path):
    trainer = make("dqn", envs.Cue, DQN)
    trainer.fit(96)
    path, data = trainer.save(tmp_path / "é x"), trainer.save_to_object()
    used = make("dqn", envs.Cue, DQN)
    used.fit(320)
    used.restore_from_object(data)
    with Trainer.load(path) as loaded:
        trainer.restore(path)
        results = [each.train() for each in (trainer, used, loaded)]
        assert same(trainer, used) and same(trainer, loaded)
        assert {(r["timesteps_total"], r["training_iteration"]) for r in results} == {(128, 4)}
        assert len(np.load(data_file(loaded.save(path), "memory-0.npz"))["reward"]) == 128


def test_run_folder_keeps_the_latest_few_and_the_best(make, tmp_path, draws):
    scores = iter([1, 9, 2, 3, 4, 5])

    class Scripted(envs.Cue):
        def pay(self, action):
            return next(scores)

    config = {**OFTEN, "keep_checkpoints": 2, "eval_every": 32, "eval_episodes": 1}
    make("a2c", envs.Cue, config, eval_env=lambda: Scripted(1), run_dir=tmp_path).fit(192)
    assert saved_steps(tmp_path) == [64, 160, 192]
    links = [os.readlink(tmp_path / "checkpoints" / name) for name in ("best", "latest")]
    assert links == ["step_64", "step_192"]
    assert json.loads((tmp_path / "config.json").read_text())["config"]["keep_checkpoints"] == 2
    assert (tmp_path / "curve.png").read_bytes().startswith(b"\x89PNG")
    assert "Saved step_192" in (tmp_path / "log.log").read_text()


def test_resume_cuts_metrics_back_to_the_checkpoint(make, tmp_path):
    with make("a2c", envs.Cue, SMALL, run_dir=tmp_path, resume=True) as first:
        first.fit(64), first.train(), first.train()
    with (tmp_path / "metrics.jsonl").open("a") as file:
        file.write('{"training_iter')
    with Trainer.load(tmp_path) as looking:
        looking.evaluate(1)
    assert (tmp_path / "metrics.jsonl").read_text().count("\n") == 4
    make("a2c", envs.Cue, SMALL, run_dir=tmp_path, resume=True).fit(96)
    assert [row["timesteps_total"] for row in metrics(tmp_path)] == [32, 64, 96]
    events = EventAccumulator(str(tmp_path / "tb")).Reload().Scalars("episode_len_mean")
    assert [(event.step, event.value) for event in events] == [(32, 4), (64, 4), (96, 4)]


def test_folder_that_is_used_or_holds_other_files_is_refused(make, tmp_path):
    make("a2c", envs.Cue, SMALL, run_dir=tmp_path / "run").fit(32)
    with pytest.raises(FileExistsError, match="already holds a run"):
        make("a2c", envs.Cue, run_dir=tmp_path / "run")
    with pytest.raises(FileExistsError, match="Another trainer"):
        make("a2c", envs.Cue, run_dir=tmp_path / "run", resume=True).train()
    (tmp_path / "config.json").write_text("mine")
    with pytest.raises(FileExistsError, match="not from a run"):
        make("a2c", envs.Cue, run_dir=tmp_path, resume=True)
    with pytest.raises(FileExistsError, match="holds other files"):
        make("a2c", envs.Cue).save(tmp_path)
    assert (tmp_path / "config.json").read_text() == "mine" and len(metrics(tmp_path / "run")) == 1


@pytest.mark.parametrize(
    "name", ["../checkpoint.json", "run.pt", "policies.pt", "learners.pt", "memory-0.npz"]
)
def test_damaged_checkpoint_changes_nothing_and_the_one_before_serves(make, tmp_path, caplog, name):
    with make("dqn", envs.Cue, {**DQN, **OFTEN}, run_dir=tmp_path) as first:
        first.fit(64)
    damaged = data_file(tmp_path / "checkpoints/step_64", name)
    damaged.write_bytes(damaged.read_bytes()[:-30])
    trainer, untouched = make("dqn", envs.Cue, DQN), make("dqn", envs.Cue, DQN)
    with pytest.raises(ValueError, match="step_64 cannot be loaded"):
        trainer.restore(tmp_path / "checkpoints/latest/../step_64")
    assert same(trainer, untouched)
    resumed = make("dqn", envs.Cue, DQN, run_dir=tmp_path, resume=True)
    assert (
        resumed.train()["timesteps_total"] == 64 and "Trying the checkpoint before" in caplog.text
    )


def test_checkpoint_of_another_kind_is_refused(make, tmp_path):
    path = make("a2c", envs.Cue).save(tmp_path / "saved")
    with pytest.raises(ValueError, match="from a2c, and this is ppo"):
        make("ppo", envs.Cue).restore(path)
    with pytest.raises(ValueError, match="does not fit this trainer"):
        make("a2c", "CartPole-v1").restore(path)
    manifest = Path(path, "checkpoint.json")
    manifest.write_text(manifest.read_text().replace('"version": 2', '"version": 3'))
    with pytest.raises(ValueError, match="needs a newer xrl"):
        load_policy(path)
    with pytest.raises(FileNotFoundError, match="no checkpoint"):
        load_policy(tmp_path)


@pytest.mark.parametrize("writes", range(4))
def test_full_disk_costs_no_earlier_checkpoint(make, tmp_path, monkeypatch, writes):
    trainer = make("a2c", envs.Cue, SMALL)
    path, before = trainer.save(tmp_path / "saved"), trainer.get_policy().get_weights()
    trainer.train()
    room, replace = iter(range(writes)), os.replace

    def fill_up(*names):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")
        replace(*names)

    monkeypatch.setattr(os, "replace", fill_up)
    with pytest.raises(OSError, match=r"No space left on device\. Earlier checkpoints are whole"):
        trainer.save(path)
    assert same(load_policy(path).get_weights(), before) and len(os.listdir(path)) == 2


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_loading_runs_no_code_from_a_checkpoint(make, tmp_path, monkeypatch):
    path, proof = Path(make("a2c", envs.Cue).save(tmp_path / "saved")), tmp_path / "ran"
    (path / "shipped.py").write_text(f"open({str(proof)!r}, 'w')")
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    run = files.read(data_file(path, "run.pt"))
    for name, kwargs in [("io:open", {"file": str(proof), "mode": "w"}), ("saved.shipped:E", {})]:
        run["about"] |= {"env": name, "config": {"env_config": kwargs}}
        files.write(data_file(path, "run.pt"), run)
        with pytest.raises(ValueError, match="Pass it again, with env="):
            Trainer.load(path)
    torch.save(Touches(proof), data_file(path, "policies.pt"))
    with pytest.raises(ValueError, match="could run code"):
        load_policy(path)
    assert not proof.exists()


def test_what_cannot_be_stored_is_asked_for_again(make, tmp_path):
    config = {"env_config": {"length": np.int64(3)}}
    path = make("a2c", lambda length: envs.Cue(length), config).save(tmp_path / "saved")
    with pytest.raises(ValueError, match="env_config held objects"):
        Trainer.load(path)
    with pytest.raises(ValueError, match="Pass it again, with env="):
        Trainer.load(path, env_config={})
    with Trainer.load(path, env="tests.training.envs:Cue", env_config={}, lr=0.5) as loaded:
        assert loaded.config.lr == 0.5


@pytest.mark.parametrize(
    ("number", "error"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)]
)
def test_fit_saves_and_stops_on_a_signal(make, tmp_path, number, error):
    before, hook = signal.getsignal(number), After(64, lambda: signal.raise_signal(number))
    trainer = make("a2c", envs.Cue, SMALL, hooks=[hook], run_dir=tmp_path)
    with pytest.raises(error):
        trainer.fit(1e6)
    assert saved_steps(tmp_path) == [96] and same(trainer, load_policy(tmp_path).get_weights())
    assert signal.getsignal(number) == before


def test_fit_saves_and_goes_on_after_sigusr1(make, tmp_path):
    hook = After(64, lambda: signal.raise_signal(signal.SIGUSR1))
    make("a2c", envs.Cue, SMALL, hooks=[hook], run_dir=tmp_path).fit(160)
    assert saved_steps(tmp_path) == [96, 160]


def faulty(make, tmp_path, algo, how, config):
    trigger = tmp_path / "trigger"
    config = {**config, "env_config": {"trigger": str(trigger), "how": how}}
    return make(algo, envs.Faulty, config, hooks=[After(64, trigger.touch)], run_dir=tmp_path)


def test_fit_saves_on_an_exception_and_can_go_on(make, tmp_path):
    trainer = faulty(make, tmp_path, "a2c", "raise", SMALL)
    with pytest.raises(KeyError, match="simulator broke"):
        trainer.fit(1e6)
    assert saved_steps(tmp_path) == [64] and trainer.fit(96)["timesteps_total"] == 96


@pytest.mark.parametrize("algo", ["ppo", "pg", "dqn", "a3c", "apex", "es"])
def test_nan_stops_the_run_and_the_last_good_checkpoint_stays(make, tmp_path, algo):
    config = {**OFTEN, "num_workers": 0} | ({**DQN, "prioritized": False} if algo == "dqn" else {})
    trainer = faulty(make, tmp_path, algo, "nan", config)
    with pytest.raises(FloatingPointError, match=r"diverged after step \d+: .*nan"):
        trainer.fit(1e4)
    assert saved_steps(tmp_path)[-1] == {"es": 256}.get(algo, 64)
    assert all(np.isfinite(each).all() for each in load_policy(tmp_path).get_weights().values())


def test_half_an_update_does_not_replace_a_checkpoint(make, tmp_path, monkeypatch):
    trainer = make("ppo", envs.Cue, SMALL, run_dir=tmp_path)
    trainer.fit(32)
    before, apply_gradient = trainer.get_policy().get_weights(), Adam.apply_gradient
    monkeypatch.setattr(Adam, "apply_gradient", lambda *args: apply_gradient(*args) or 1 / 0)
    with pytest.raises(ZeroDivisionError):
        trainer.fit(64)
    assert same(load_policy(tmp_path).get_weights(), before) and not same(trainer, before)


def test_run_stopped_in_its_last_round_gets_its_last_result_on_resuming(make, tmp_path):
    config, hook = {**SMALL, "eval_every": 999}, After(32, lambda: signal.raise_signal(2))
    first = make("a2c", envs.Cue, config, hooks=[hook], run_dir=tmp_path)
    with first, pytest.raises(KeyboardInterrupt):
        first.fit(64)
    result = make("a2c", envs.Cue, config, run_dir=tmp_path, resume=True).fit(64)
    assert (result["timesteps_total"], result["evaluation/episodes"]) == (64, 10)


def test_resuming_as_something_else_is_refused_and_a_branch_has_its_own_best(make, tmp_path):
    config, run = {**DQN, **OFTEN, "eval_every": 64}, tmp_path / "run"
    with make("dqn", envs.Cue, config, run_dir=run) as first:
        first.fit(64)
    with pytest.raises(ValueError, match="a run with the env"):
        make("dqn", envs.Recall, config, run_dir=run, resume=True)
    with pytest.raises(ValueError, match=r"step_64.*needs prioritized=True"):
        make("dqn", envs.Cue, {**config, "prioritized": False}, run_dir=run, resume=True)
    with Trainer.load(run, run_dir=tmp_path / "new", eval_env=Unpaid) as branch:
        branch.fit(96)
    assert os.readlink(tmp_path / "new/checkpoints/best") == "step_96"


class Unpaid(envs.Cue):
    def pay(self, action):
        return -1


def test_process_that_an_env_forks_still_ends_on_sigterm(make):
    def fork():
        child = os.fork()
        if not child:
            signal.raise_signal(signal.SIGTERM)
            os._exit(0)
        endings.append(os.waitpid(child, 0)[1])

    endings = []
    make("a2c", envs.Cue, SMALL, hooks=[After(32, fork)]).fit(32)
    assert endings == [signal.SIGTERM]
