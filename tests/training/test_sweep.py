import csv
import os
import signal

import pytest

import xrl
from tests.support import eventually
from tests.training import envs
from tests.training.helpers import SMALL, metrics, same, saved_steps
from xrl.train import Trainer, load_policy, sweep

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", autouse=True)
def _three_cpus(shared_box):
    xrl.connect(cpu_num=3, resources={"licence": 1}, placement_timeout=20)


class Picky(envs.Cue):
    def __init__(self, mood):
        super().__init__()
        self.mood = mood

    def pay(self, action):
        assert self.mood == "../fine", self.mood
        return super().pay(action)


def test_trials_take_turns_and_one_that_fails_is_reported(make, tmp_path, files_read):
    source = make("a2c", envs.Cue, {"seed": 1234}).save(tmp_path / "source")
    config = {**SMALL, "num_workers": 2, "eval_every": 64}  # so each trial needs all three CPUs
    options = {"grid": {"env_config.mood": ["=1+1", "../fine"]}, "steps": 64, "run_dir": tmp_path}
    bad, good = sweep("a2c", Picky, config, **options, init_from=source)
    assert files_read.count("policies.pt") == 1
    assert "AssertionError: =1+1" in bad["error"] and good["error"] is None
    with (tmp_path / "results.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [row["env_config.mood"] for row in rows] == ["'=1+1", "../fine"]
    assert (
        float(rows[1]["evaluation/episode_reward_mean"]) == good["evaluation/episode_reward_mean"]
    )
    fine = {**config, "env_config": {"mood": "../fine"}}
    with Trainer("a2c", Picky, fine, init_from=source) as alone:
        alone.fit(64)
        assert same(alone, load_policy(tmp_path / good["trial"]).get_weights())
    with pytest.raises(FileExistsError, match="already holds a sweep"):
        sweep("a2c", Picky, config, **options)
    eventually(lambda: not xrl.cluster_status()["actors"])


def test_interrupted_sweep_saves_and_resuming_skips_what_is_finished(tmp_path):
    def interrupt(trial, result):
        if trial == "seed=1" and result["timesteps_total"] == 32:
            os.kill(os.getpid(), signal.SIGINT)

    config = {**SMALL, "num_workers": 1, "eval_every": None}
    options = {"seeds": 2, "steps": 3200, "run_dir": tmp_path, "resume": True}
    with pytest.raises(KeyboardInterrupt):
        sweep("a2c", envs.Cue, config, on_result=interrupt, **options)
    (stopped,) = saved_steps(tmp_path / "seed=1")
    heard = []
    rows = sweep("a2c", envs.Cue, config, on_result=lambda *each: heard.append(each), **options)
    assert {trial for trial, _ in heard} == {"seed=1"}
    assert heard[0][1]["timesteps_total"] == stopped + 32
    assert [row["timesteps_total"] for row in rows] == [3200, 3200]
    assert len(metrics(tmp_path / "seed=0")) == 100


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({"lr": 0.1}, "a list"),
        ({"lr": [0.1, -1]}, "lr cannot be -1"),
        ({"lr": range(10**9)}, "10,000"),
    ],
)
def test_bad_grid_is_refused_before_any_trial(tmp_path, grid, message):
    with pytest.raises((TypeError, ValueError), match=message):
        sweep("a2c", envs.Cue, grid=grid, steps=1, run_dir=tmp_path)
    assert not [*tmp_path.iterdir()]


def test_trials_take_turns_for_their_samplers_resources(tmp_path, caplog):
    options = {"n_cpu": 0, "resources": {"licence": 1}}
    config = {**SMALL, "num_workers": 1, "worker_options": options}
    rows = sweep("a2c", envs.Cue, config, seeds=[0, 1], steps=64, run_dir=tmp_path)
    assert [row["error"] for row in rows] == [None, None] and "is waiting" not in caplog.text


def test_more_samplers_than_the_private_cluster_holds_are_refused_at_once(make):
    with pytest.raises(xrl.ResourceError, match=r"can hold only 3.*num_workers"):
        make("a2c", envs.Cue, {"num_workers": 4, "num_envs": 4})
