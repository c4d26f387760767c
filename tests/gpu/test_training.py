"""What only a GPU adds. `make test-gpu` also runs the other training tests with it."""

import json

import pytest
import torch

import xrl
from tests.training import envs
from tests.training.helpers import SMALL, same
from xrl.train import Trainer, load_policy, sweep

CONFIG = {**SMALL, "device": "cuda", "eval_every": None}
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


def test_run_moves_between_a_gpu_and_a_machine_without_one(box):
    run = box.project / "run"
    config = {**CONFIG, "learning_starts": 0}
    with Trainer("sac", "Pendulum-v1", config, run_dir=run) as trainer:
        trainer.fit(32)
        assert all(weight.is_cuda for weight in trainer.get_policy().model.parameters())
    assert json.loads(box.xrl("eval", run, "--episodes", 1, "--json", env=NO_GPU).stdout)
    script = """
        import pytest
        from xrl.train import Trainer
        from xrl.train import load_policy

        load_policy("run").act([1, 0, 0])
        with pytest.raises(ValueError, match="device cannot be 'cuda'.*device='cpu'"):
            Trainer.load("run")
        with Trainer.load("run", device="cpu") as trainer:
            trainer.fit(64)
    """
    box.script(script, env=NO_GPU)
    with Trainer.load(run, device="cuda") as trainer:
        assert trainer.train()["timesteps_total"] == 96


def test_gpu_that_does_not_exist_is_refused():
    device = f"cuda:{torch.cuda.device_count()}"
    with pytest.raises(ValueError, match=f"device cannot be '{device}'"):
        Trainer("a2c", envs.Cue, {**CONFIG, "device": device})


def test_each_trial_of_a_sweep_gets_a_gpu(box, tmp_path):
    def note_gpus(trial, result):
        held.extend(actor["n_gpu"] for actor in xrl.cluster_status()["actors"])

    held = []
    rows = sweep("a2c", envs.Cue, CONFIG, seeds=2, steps=64, run_dir=tmp_path, on_result=note_gpus)
    assert [row["error"] for row in rows] == [None, None] and set(held) == {1}
    with Trainer("a2c", envs.Cue, {**CONFIG, "seed": 1}) as alone:
        alone.fit(64)
        assert same(alone, load_policy(tmp_path / "seed=1").get_weights())
