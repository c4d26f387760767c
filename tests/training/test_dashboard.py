"""What `Trainer`, `sweep`, `train_agent` and `xrl train` show on the dashboard."""

import re
import sys
import time

import pytest

import xrl
from tests.monitor.conftest import Dashboard, start
from tests.support import eventually
from tests.training import envs
from tests.training.helpers import SMALL
from tests.training.test_train_agent import Tabular
from xrl.train import sweep, train_agent

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def dashboard(shared_box):
    return Dashboard(xrl.connect(cpu_num=2, monitor=True).monitor_url)


def details(dashboard, words, state):
    return dashboard.json(f"/api/runs/{dashboard.run(words, state=state)['id']}")


def test_trainer_shows_its_results_settings_samplers_and_a_hooks_reports(dashboard, make, tmp_path):
    class Hook:
        def on_iteration(self, trainer, result):
            results.append(result)
            xrl.report(result["timesteps_total"], own=3)

    results, settings = [], {**SMALL, "num_workers": 1, "steps_per_iteration": 64}
    trainer = make("ppo", envs.Cue, settings, hooks=[Hook()], run_dir=tmp_path / "first try")
    trainer.train()
    assert details(dashboard, "first try", "running")["progress"] is None
    trainer.fit(steps=256)
    run = details(dashboard, "first try", "finished")
    assert (run["algorithm"], run["progress"], run["metric"]) == ("ppo", 1, "episode_reward_mean")
    assert "Cue" in run["env"] and run["settings"]["num_workers"] == "1"
    assert [actor["class"] for actor in run["actors"]] == ["Sampler"]
    assert all(run["time"][phase] > 0 for phase in ("sampling", "learning", "waiting"))
    metrics = dashboard.json(f"/api/runs/{run['id']}/metrics")
    assert metrics["own"]["step"] == [result["timesteps_total"] for result in results]
    assert metrics[run["metric"]]["value"] == [result[run["metric"]] for result in results]


def test_train_agent_divides_its_time_and_shows_the_error_that_ends_it(dashboard):
    class Slow(Tabular):
        def observe(self, *outcome):
            time.sleep(0.004)
            super().observe(*outcome)

    def hook(env, agent, step):
        time.sleep(0.002)
        assert step < 100, "the simulator is tired"

    with pytest.raises(AssertionError):
        train_agent(Slow(), envs.Cue(), 1000, eval_every=50, eval_episodes=1, step_hooks=[hook])
    run = details(dashboard, "Slow", "failed")
    assert "the simulator is tired" in run["error"] and run["progress"] == 0.05
    assert run["time"]["learning"] >= 99 * 0.004 and run["time"]["sampling"] >= 99 * 0.002
    assert run["time"]["evaluating"] > 0 == run["time"]["waiting"]


def test_each_trial_of_a_sweep_is_a_run_with_its_own_actors(dashboard):
    settings = {**SMALL, "num_workers": 1, "preset": "plain", "compile": False}
    sweep("ppo", envs.Cue, settings, grid={"lr": [0.01, 0.02]}, steps=64)
    runs = [details(dashboard, f"lr={lr}", "finished") for lr in (0.01, 0.02)]
    for run in runs:
        assert sorted(actor["class"] for actor in run["actors"]) == ["Sampler", "Trial"]
    compared = dashboard.json(f"/api/compare?run={runs[0]['id']}&run={runs[1]['id']}")
    assert compared["differing_settings"] == ["lr"]


def test_command_prints_a_link_to_its_run(shared_box):
    arguments = "train pg CartPole-v1 --seconds 60 --monitor --set compile=false"
    command = shared_box.popen("-m", "xrl", *arguments.split())
    board = Dashboard(next(filter(None, (re.search(r"http\S+", x) for x in command.stderr)))[0])
    run = eventually(lambda: (found := board.run("CartPole", 60))["value"] and found)
    command.kill()
    assert (run["algorithm"], run["env"]) == ("pg", "CartPole-v1")
    assert run["program"].startswith("xrl train on ")
    assert board.json("/cluster")["clients"][0]["file_path"] == "xrl train"
    assert 0 < run["progress"] < 1


def test_submitted_trainer_is_shown_although_it_makes_no_actor(shared_box):
    board = start(shared_box, "--cpu-num", 1)
    command = "-m xrl train pg CartPole-v1 --steps 1 --set compile=false"
    flags = "--address", board.address, "--name", "night"
    shared_box.xrl("submit", *flags, "--", sys.executable, *command.split())
    assert "night" in board.run("CartPole", 90, state="finished")["program"]
