"""A user's own algorithm gets all that a built-in one has."""

import ast
import json
import re
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from torch import nn

from tests.support import ROOT, eventually
from tests.training import envs
from tests.training.helpers import SMALL, metrics, same
from tests.training.saved_recipes import ShrunkPPO
from xrl.train import Trainer, load_policy, parts, recipes, sweep

ONE_UPDATE = {**SMALL, "epochs": 1}


def test_subclass_has_its_own_setting_loss_and_stat(make):
    plain, free = (make(algo, envs.Cue, SMALL) for algo in ("ppo", ShrunkPPO))
    shrunk = make(ShrunkPPO, envs.Cue, {**SMALL, "penalty": "1e0"})
    plain.fit(96)
    assert shrunk.fit(96)["learner/size"] < 0.9 * free.fit(96)["learner/size"]
    assert same(plain, free)
    with pytest.raises(ValueError, match="penalty"):
        make(ShrunkPPO, envs.Cue, {"penalti": 1})


@pytest.mark.slow
def test_it_runs_with_workers_and_resumes_with_its_own_state(make, tmp_path):
    trainer = make(ShrunkPPO, envs.Cue, {**ONE_UPDATE, "num_workers": 2, "penalty": 0.5})
    assert trainer.fit(96)["learner/updates"] == 3
    path = trainer.save(tmp_path / "saved")
    assert same(trainer, load_policy(path).get_weights())
    with Trainer.load(path) as loaded:
        assert loaded.config.penalty == 0.5 and loaded.train()["learner/updates"] == 4
    with pytest.raises(ValueError, match="it is from ShrunkPPO, and this is ppo"):
        make("ppo", envs.Cue).restore(path)


@pytest.mark.slow
def test_it_is_swept_over_its_own_setting(shared_box, tmp_path):
    config, grid = {**SMALL, "eval_every": None}, {"penalty": [0, 1]}
    rows = sweep(ShrunkPPO, envs.Cue, config, grid=grid, steps=96, run_dir=tmp_path)
    assert [row["error"] for row in rows] == [None, None]
    free, shrunk = (metrics(run)[-1]["learner/size"] for run in sorted(tmp_path.glob("penalty=*")))
    assert shrunk < 0.9 * free


def test_recipe_that_cannot_be_imported_is_passed_again(make, tmp_path):
    class Local(ShrunkPPO):
        @dataclass(frozen=True, kw_only=True)
        class Config(ShrunkPPO.Config):
            warm_up: parts.Schedule = 0.5

    trainer = make(Local, envs.Cue, {**SMALL, "num_workers": 1}, run_dir=tmp_path)
    trainer.fit(32)
    trainer.close()
    for load in (load_policy, Trainer.load):
        with pytest.raises(ValueError, match="Pass it again, with algo="):
            load(tmp_path)
    assert same(trainer, load_policy(tmp_path, algo=Local).get_weights())
    with Trainer.load(tmp_path, algo=Local) as loaded:
        assert loaded.train()["timesteps_total"] == 64


def test_torchs_own_optimizer_follows_a_schedule_across_a_restore(make):
    class WithTorch(recipes.A2C):
        def setup(self):
            self.optimizer = torch.optim.Adam(self.net.parameters(), self.scheduled["lr"])

    trainer = make(WithTorch, envs.Cue, {**SMALL, "lr": [[0, 0.01], [64, 0]], "compile": False})
    trainer.fit(32)
    trainer.restore_from_object(trainer.save_to_object())
    seen = []
    for _ in range(3):
        seen.append(trainer.get_policy().get_weights())
        trainer.train()
    assert not same(seen[0], seen[1]) and same(seen[1], seen[2])


def test_shared_layers_run_once_in_an_update(make):
    class Shared(nn.Module):
        passes = 0

        def __init__(self, obs, actions):
            super().__init__()
            self.layer = nn.Linear(3, 4)

        def policy_and_value(self, obs):
            Shared.passes += torch.is_grad_enabled()
            return self.layer(obs).split([3, 1], 1)

        def policy(self, obs):
            return self.policy_and_value(obs)[0]

        def value(self, obs):
            return self.policy_and_value(obs)[1]

    make("ppo", envs.Cue, ONE_UPDATE, model=Shared).fit(64)
    assert Shared.passes == 2


def with_loss(change):
    return type("Mine", (recipes.A2C,), {"loss": lambda *args: change(*recipes.A2C.loss(*args))})


def with_config(decorate, namespace):
    config = decorate(type("Config", (recipes.A2C.Config,), namespace))
    return type("Mine", (recipes.A2C,), {"Config": config})


FROZEN = dataclass(frozen=True, kw_only=True)
LOSS = {"loss": recipes.A2C.loss}


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        (type("Mine", (parts.OnPolicy,), {}), "Mine lacks a part. Define loss(self, batch)"),
        (type("Mine", (parts.OffPolicy,), LOSS), "Mine lacks a part. Define Net"),
        (
            type("Mine", (parts.OffPolicy,), {**LOSS, "Net": parts.QNet}),
            "Mine lacks a part. Define make_model(self)",
        ),
        (
            type("Mine", (recipes.PPO,), {"flow": "gradients"}),
            "Mine lacks a part. Define the setting max_lag and the method gradient",
        ),
        (type("Mine", (recipes.PPO,), {"flow": "async"}), "In Mine: "),
        (with_loss(lambda loss, _: loss), "Mine.loss must give (loss, stats)"),
        (
            with_loss(lambda loss, s: (loss.repeat(3), s)),
            "Mine has shape [3], and must be a scalar",
        ),
        (with_loss(lambda loss, s: (loss.detach(), s)), "has no gradient. Give the tensor itself"),
        (with_loss(lambda loss, _: (loss, {"a": "b"})), "stats of Mine must be a dict of tensors"),
        (with_config(lambda c: c, {}), "Write @dataclass(frozen=True, kw_only=True) above"),
        (with_config(FROZEN, {"lr": 0.1}), "The default of lr in Mine would be ignored"),
        (with_config(FROZEN, {"__annotations__": {"x": int}}), "x of Mine needs a default"),
        (nn.Linear, "or a subclass of a recipe such as xrl.train.recipes.PPO"),
    ],
)
def test_faulty_recipe_is_named_with_the_cure(make, recipe, message):
    with pytest.raises((TypeError, ValueError), match=re.escape(message)):
        make(recipe, envs.Cue, SMALL).train()


def test_built_in_recipes_use_only_what_is_public():
    public = r"xrl\.train\.(parts|recipes\.\w+)\.\w+|xrl\.(algorithms\.|utils\.)?[a-zA-Z]\w*"
    for path in Path(recipes.__file__).parent.glob("[a-z]*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("xrl"):
                assert all(re.fullmatch(public, f"{node.module}.{x.name}") for x in node.names), (
                    path
                )
            if isinstance(node, ast.Attribute):
                assert not re.match("_(?!_|replace$)", node.attr), path


@pytest.mark.learning
@pytest.mark.timeout(500)
def test_crossq_learns_pendulum_with_workers_and_resumes_after_a_kill(box):
    example = box.write("crossq.py", (ROOT / "examples/crossq.py").read_text())
    box.env["CXX"] = "none"  # it learns before a compiler would have finished
    first, run = box.popen(example), box.project / "runs" / "crossq"
    eventually(lambda: (run / "checkpoints" / "latest").exists(), timeout=100)
    first.kill()
    first.wait()
    assert "the mean return is" in box.python(example).stdout
    rows, starts = metrics(run), re.findall(r"from step (\d+)", (run / "log.log").read_text())
    assert starts[0] == "0" and int(starts[1]) >= 1000
    assert [row["training_iteration"] for row in rows] == [*range(1, len(rows) + 1)]
    assert rows[-1]["evaluation/episode_reward_mean"] >= -200
    played = box.xrl("eval", run, "--algo", "crossq:CrossQ", "--episodes", 20, "--json").stdout
    assert json.loads(played)["episode_reward_mean"] > -400  # random actions get about -1200
