"""`xrl train`, `eval`, `export` and `compare`."""

import json
import os
import sys
from types import SimpleNamespace

import imageio_ffmpeg
import numpy as np
import pytest
import torch
from click.testing import CliRunner
from PIL import Image

from tests.support import ROOT
from tests.training import envs
from tests.training.helpers import metrics
from xrl.cli import main

SCORE = "evaluation/episode_reward_mean"


@pytest.fixture
def xrl(shared_box, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DISPLAY", "")  # or a video would set MUJOCO_GL for the later tests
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
    assert config["model_config"].items() >= {"hidden": [8], "activation": "relu"}.items()
    assert "already holds a run" in xrl(line).stderr and xrl(line + " --resume").exit_code == 0
    shown = xrl("eval 'é run' --checkpoint best --episodes 3 --video out.gif --json")
    assert json.loads(shown.stdout)["episodes"] == 3
    with Image.open(tmp_path / "out.gif") as film:
        assert 1 < film.n_frames <= 12
    assert xrl("eval 'é run' --episodes 1 --video 'é film.mp4'").exit_code == 0
    about, *frames = imageio_ffmpeg.read_frames(tmp_path / "é film.mp4")
    captions = {frame[-30 * 600 * 3 :] for frame in frames}
    assert about["size"] == (600, 430) and 1 < len(frames) == len(captions) <= 12


@pytest.mark.slow
def test_wrap_fine_tune_and_export(xrl, tmp_path):
    line = "train a2c CartPole-v1 --steps 1 --wrapper gymnasium.wrappers:TimeAwareObservation"
    assert "The preset is classic" in xrl(f"{line} --run-dir first").stderr
    assert "has other shapes" in xrl("train a2c CartPole-v1 --steps 1 --init-from first").stderr
    assert xrl(f"{line} --init-from first --run-dir second").exit_code == 0
    assert xrl("eval second --episodes 1").exit_code == 0
    assert xrl("export second policy.pt2 --checkpoint best").exit_code == 0
    obs = torch.zeros(3, 5, dtype=torch.float64)
    assert torch.export.load(tmp_path / "policy.pt2").module()(obs).shape == (3,)


@pytest.mark.parametrize("policies", [None, {"main": {"memory_size": 200_000}}])
def test_run_whose_memory_does_not_fit_is_evaluated_but_not_trained(
    xrl, make, tmp_path, monkeypatch, policies
):
    with make("dqn", envs.Cue, policies=policies, run_dir=tmp_path / "run") as trainer:
        trainer.save()
    monkeypatch.setattr("xrl.train.sizes.Memory", lambda: SimpleNamespace(total=2**20))
    assert json.loads(xrl("eval run --episodes 2 --json").stdout)["episodes"] == 2
    resumed = xrl("train dqn tests.training.envs:Cue --steps 1 --run-dir run --resume")
    assert resumed.exit_code and "memory_size=100,000 needs at least" in resumed.stderr


def write_run(path, seed, scores, every=100, env="Maze-v0", **config):
    path.mkdir(parents=True)
    about = {"algo": "ppo", "env": env, "config": {"seed": seed, "device": str(seed), **config}}
    (path / "config.json").write_text(json.dumps(about))
    rows = [{"timesteps_total": every * i, SCORE: x} for i, x in enumerate(scores, 1)]
    (path / "metrics.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))


def test_compare_groups_seeds_and_ends_at_the_steps_that_all_have(xrl, tmp_path):
    for seed, last in enumerate([0, 10, 20, 1000]):
        write_run(tmp_path / f"a/{seed}", seed, [0, last, -5][: 2 + seed % 2], note="$x|$", lr=1)
    write_run(tmp_path / "b", 0, [1, 2], note="b", lr=1)
    write_run(tmp_path / "c", 0, [3], env="Other-v0")
    result = xrl("compare a b c a/0 --out 'é plot.pdf'")
    rows = [[cell.strip() for cell in line.split(" | ")] for line in result.stdout.split("\n")[2:5]]
    assert [row[1:4] for row in rows] == [
        ["ppo note=$x\\|$", "4", "200"],
        ["ppo note=b", "1", "200"],
        ["ppo", "1", "100"],
    ]
    assert rows[0][4].startswith("15.0 (0 to 1,000.0)") and rows[0][5].startswith("257.5 (5 to 7")
    assert (tmp_path / "é plot.pdf").read_bytes().startswith(b"%PDF")

    write_run(tmp_path / "late", 1, [1], every=500, note="b", lr=1)
    write_run(tmp_path / "copy", 0, [1], note="b", lr=1)
    for line, message in [
        ("compare b late", "b ends at step 200"),
        ("compare b copy", "the same seed"),
        ("compare b --metric evaluation/episode_reward", f"Did you mean '{SCORE}'"),
        ("compare b absent", "There is no run in absent"),
        ("compare b --out plot.doc", ".pdf, .svg or .png"),
    ]:
        result = xrl(line)
        assert result.exit_code and message in result.stderr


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
    line += " --set steps_per_iteration=1 --set normalize_obs=yes"
    source = f"""
        import os, random, signal, time
        import matplotlib.figure, tensorboard.summary, torch._dynamo  # once, for all the forks
        import numpy as np
        from xrl.cli import main
        from xrl.train import load_policy

        def start(every=0):
            return os.fork() or main([*{line.split()}, "--set", f"checkpoint_every_s={{every}}"])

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
        assert os.waitpid(start(every=1), 0)[1] == 0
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


def test_advisor_is_named_for_training_and_not_needed_for_evaluating(xrl, tmp_path):
    (tmp_path / "teacher.py").write_text("def advise(obs):\n    return int(obs.argmax()) + 1\n")
    line = "train dqn tests.training.envs:Cue --steps 1 --run-dir run --set advice=1"
    assert xrl(f"{line} --set advisor=teacher:advise --set eval_episodes=1").exit_code == 0
    assert metrics(tmp_path / "run")[-1]["episode_reward_mean"] == 4
    assert xrl("eval run --episodes 1").exit_code == 0
