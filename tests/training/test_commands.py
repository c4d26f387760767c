"""`xrl train` and `xrl eval`."""

import json
import os
import sys

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

from tests.support import ROOT
from tests.training.helpers import metrics
from xrl.cli import main


@pytest.fixture
def xrl(shared_box, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return lambda line, **options: CliRunner().invoke(main, line, catch_exceptions=False, **options)


def test_train_then_eval_with_a_video(xrl, tmp_path):
    (tmp_path / "c.yaml").write_text("lr: 1\nmodel_config:\n  activation: relu\neval_episodes: 2")
    line = "train A2C CartPole-v1 --steps 2e2 --config c.yaml --run-dir 'é run'"
    line += " --set lr=3e-4 --set model_config.hidden=[8] --set max_episode_len=12"
    trained = xrl(line, env={"FORCE_COLOR": "1"})
    assert trained.exit_code == 0 and "step 256" in trained.stdout and "━" in trained.stderr
    config = json.loads((tmp_path / "é run/config.json").read_text())["config"]
    assert config["lr"] == 3e-4
    assert config["model_config"] == {"hidden": [8], "activation": "relu", "lstm": 0}
    assert "already holds a run" in xrl(line).stderr and xrl(line + " --resume").exit_code == 0
    shown = xrl("eval 'é run' --checkpoint best --episodes 3 --video out.gif --json")
    assert json.loads(shown.stdout)["episodes"] == 3
    with Image.open(tmp_path / "out.gif") as film:
        assert 1 < film.n_frames <= 12


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train ppo CartPole-v1", "Say when to stop"),
        ("train ppo CartPole-v1 --steps -1", "steps cannot be -1"),
        ("train ppo Nothing-v1 --steps 1", "There is no env"),
        ("train ppo CartPole-v1 --steps 1 --set lr", "takes KEY=VALUE"),
        ("train ppo CartPole-v1 --steps 1 --set gama=1", "Did you mean 'gamma'"),
        ("train ppo CartPole-v1 --steps 1 --config absent.yaml", "absent.yaml"),
        ("train sac CartPole-v1 --steps 1 --grid lr=1,2", "sac needs Box"),
        ("eval .", "There is no checkpoint"),
    ],
)
def test_mistake_gives_a_message_and_leaves_nothing(xrl, tmp_path, line, message):
    result = xrl(line)
    assert result.exit_code and message in result.stderr and not [*tmp_path.iterdir()]


@pytest.mark.slow
def test_sweep_prints_a_table(xrl, tmp_path):
    result = xrl("train a2c CartPole-v1 --steps 100 --grid lr=1e-4,3e-4 --run-dir out")
    assert result.exit_code == 0 and "0.0001" in result.stdout and "0.0003" in result.stdout
    assert len((tmp_path / "out/results.csv").read_text().splitlines()) == 3


@pytest.mark.slow
def test_run_that_is_killed_20_times_finishes_and_a_new_process_loads_its_policy(
    shared_box, make, tmp_path
):
    line = f"train a2c tests.training.envs:FarOff --steps 38400 --run-dir {tmp_path} --resume"
    line += " --set checkpoint_every_s=0 --set steps_per_iteration=1 --set normalize_obs=yes"
    source = f"""
        import os, random, signal, time
        import matplotlib.figure, tensorboard.summary, torch._dynamo  # once, for all the forks
        import numpy as np
        from xrl.cli import main
        from xrl.train import load_policy

        def start():
            return os.fork() or main({line.split()})

        def latest():
            return os.path.realpath("{tmp_path}/checkpoints/latest")

        random.seed({os.environ.get("TEST_SEED", 0)})
        for kill in range(20):
            before, run = latest(), start()
            while kill % 4 and latest() == before:  # every fourth is killed as it starts
                time.sleep(0.001)
            time.sleep(random.uniform(0, 0.03))
            os.kill(run, signal.SIGKILL)
            assert os.waitpid(run, 0)[1] == signal.SIGKILL
        assert os.waitpid(start(), 0)[1] == 0
        policy = load_policy("{tmp_path}")
        print([policy.act(obs)[0] for obs in 1000 + np.random.default_rng(0).random((50, 3))])
    """
    output = shared_box.script(source, env={"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1"})
    rows = metrics(tmp_path)
    assert [row["timesteps_total"] for row in rows] == [*range(128, 38_401, 128)]
    assert rows[-1]["evaluation/episode_reward_mean"] == 4 and rows[-1]["episode_reward_mean"] > 3
    trainer = make("a2c", "tests.training.envs:FarOff", {"normalize_obs": True})
    trainer.restore(tmp_path)
    actions = [*map(trainer.compute_action, 1000 + np.random.default_rng(0).random((50, 3)))]
    assert output.stdout.splitlines()[-1] == str(actions) and len(set(actions)) == 3
