"""Compiled code gives what eager code gives, or is refused with the reason.

Each graph takes a C++ compiler up to half a minute, so most of them wait for `make test-compiler`.
"""

import os
import random
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch

from tests.support import DEVICE, eventually, is_alive
from tests.training import envs
from tests.training.datasets import RANDOM_AIMS, RANDOM_CUES
from tests.training.helpers import SMALL, same
from tests.training.pair_envs import Pair
from xrl.train import catalog, parts, recipes
from xrl.train.learning import compiled

pytestmark = pytest.mark.timeout(600)  # a compiler on a busy machine
on_cpu = pytest.mark.skipif(DEVICE != "cpu", reason="only a CPU needs a C++ compiler")
TINY = {**SMALL, "num_workers": 0, "model_config.hidden": [8], "compile": "auto"}
REPLAY = {"learning_starts": 0, "updates_per_step": 0.25}
COPIES = {**REPLAY, "target_update_every": 16}
FALLING = {"lr": [[0, 0.01], [100, 0.001]]}
#: Between them, these also have each kind of action, a schedule, a mask and an LSTM.
RUNS = {
    "pg": (envs.TwoCues, {}),
    "a2c": (envs.Masked, {"entropy_coeff": [[0, 0.5], [100, 0]]}),
    "a3c": (envs.Cue, {}),
    "ppo": (envs.Aim, {"epochs": 2, "batch_size": 16, "normalize_obs": True, **FALLING}),
    "impala": (envs.Recall, {"model_config.lstm": 4, "sequence_length": 2}),
    "appo": (envs.Cue, {"sequence_length": 2}),
    "dqn": (envs.Cue, {**COPIES, **FALLING}),
    "rainbow": (envs.Cue, COPIES),
    "apex": (envs.Cue, COPIES),
    "ddpg": (envs.Aim, REPLAY),
    "td3": (envs.Aim, REPLAY),
    "sac": (envs.Aim, REPLAY),
    "qmix": (envs.TwoStep, {**COPIES, "mixer_width": 4}),
    "mappo": (Pair, {"epochs": 2}),
    "maddpg": (envs.Opposites, REPLAY),
    "lin_ucb": (envs.Cue, {}),
    "lin_ts": (envs.Masked, {}),
    "pcl": (envs.TwoCues, {**REPLAY, "path_length": 3}),
    "hiro": (envs.Walk, {**REPLAY, "goal_dims": [0], "goal_every": 3}),
    **dict.fromkeys(["bc", "marwil"], (envs.Cue, {"dataset": RANDOM_CUES})),
    **dict.fromkeys(["iql", "cql"], (envs.Aim, {"dataset": RANDOM_AIMS})),
    "dqfd": (envs.Cue, {**COPIES, "dataset": RANDOM_CUES, "pretrain_updates": 16}),
    "es": (envs.Cue, {"batch_size": 4}),
    "ars": (envs.Cue, {"batch_size": 4}),
}


@pytest.fixture(autouse=True)
def _quick_compiler(monkeypatch):
    """Only the code between the kernels is then unoptimised."""
    monkeypatch.setenv("AOT_INDUCTOR_COMPILE_WRAPPER_OPT_LEVEL", "O0")


@pytest.fixture
def short_counts(monkeypatch):
    """With compile="auto", compiling starts at the 2nd update, and is used from the 6th."""
    monkeypatch.setitem(compiled.UPDATE_COUNTS, ("auto", DEVICE), (1, 5))


@pytest.fixture
def without_compiler(monkeypatch):
    """Run the graph that xrl would give to the compiler, one operation at a time."""

    class Interpreted:
        def __init__(self, trace, batch):
            self.close = lambda: None

        def load(self, trace, batch):
            self.trace = trace

        @torch.no_grad()
        def __call__(self, batch):
            return self.trace.graph(*batch, *self.trace.captured)

    monkeypatch.setattr(compiled, "CpuProgram", Interpreted)


def weights(trainer):
    return torch.cat([w.detach().flatten() for w in trainer.get_policy().model.parameters()])


def assert_agree(make, algo, env, config, steps=160):
    """The two differ by far less than the weights moved."""
    eager, fast = (make(algo, env, {**TINY, **config, "compile": each}) for each in (False, True))
    start, (expected, result) = weights(eager), (each.fit(steps) for each in (eager, fast))
    assert (expected["learner/compiled"], result.pop("learner/compiled")) == (0, 1)
    assert (weights(fast) - weights(eager)).norm() < 1e-3 * (weights(eager) - start).norm()
    for key in filter(lambda key: key.startswith("learner/"), result):
        assert result[key] == pytest.approx(expected[key], rel=1e-3, abs=1e-5), key


@pytest.mark.compiler
@pytest.mark.parametrize("algo", catalog.RECIPES)
def test_compiled_and_eager_updates_agree(make, algo):
    assert_agree(make, algo, *RUNS[algo])


@on_cpu
@pytest.mark.slow
@pytest.mark.parametrize("algo", catalog.RECIPES)
def test_traced_and_eager_updates_agree(make, without_compiler, algo):
    assert_agree(make, algo, *RUNS[algo])


@pytest.fixture(params=["traced", pytest.param("compiled", marks=pytest.mark.compiler)])
def traced_and_compiled(request):
    if request.param == "traced":
        request.getfixturevalue("without_compiler")


def test_acting_explores_as_eager_acting_does(make, monkeypatch, traced_and_compiled):
    monkeypatch.delitem(compiled.UPDATE_COUNTS, (True, DEVICE))
    config = {**TINY, **REPLAY, "epsilon": [[0, 1], [1000, 0]], "normalize_obs": True}
    eager, fast = (make("dqn", envs.Cue, {**config, "compile": each}) for each in (False, True))
    eager.fit(1000)
    fast.fit(500)
    choose = []
    monkeypatch.setattr(parts.QNet, "choose", lambda *args: choose.append(args))
    fast.fit(1000)
    assert same(eager, fast) and not choose


@pytest.mark.slow
def test_run_repeats_exactly_with_a_cold_cache_a_warm_one_and_after_a_restore(
    make, short_counts, monkeypatch, tmp_path
):
    monkeypatch.setenv("XRL_HOME", str(tmp_path / "é home"))
    cold = make("a2c", envs.Cue, TINY)
    assert [cold.train()["learner/compiled"] for _ in range(7)] == [0] * 5 + [1] * 2
    monkeypatch.setenv("CXX", "none")  # so the cache has to serve
    warm = make("a2c", envs.Cue, TINY)
    assert [warm.train()["learner/compiled"] for _ in range(7)] == [0] * 5 + [1] * 2
    assert same(cold, warm)

    saved, fresh = cold.save_to_object(), make("a2c", envs.Cue, TINY)
    for trainer in (cold, fresh):
        trainer.restore_from_object(saved)
        assert [trainer.train()["learner/compiled"] for _ in range(7)] == [0] * 5 + [1] * 2
    assert same(cold, fresh) and not same(cold, warm)

    # Compiled code sees weights that the program sets, and gives way when it changes a module.
    fresh.get_policy().set_weights(warm.get_policy().get_weights())
    assert fresh.train()["learner/compiled"] == 1
    assert (weights(fresh) - weights(warm)).abs().max() < 2 * fresh.config.lr
    warm.get_policy().model.critic.eval()
    assert warm.train()["learner/compiled"] == 0


def test_short_run_starts_no_compiler(make, monkeypatch, tmp_path):
    monkeypatch.setenv("XRL_HOME", str(tmp_path))
    assert make("ppo", envs.Cue, TINY).fit(320)["learner/compiled"] == 0
    assert not (tmp_path / "compiled").exists()


@on_cpu
@pytest.mark.parametrize(
    ("compiler", "reason"),
    [
        ("no-such-c++", "there is no C++ compiler (no-such-c++). Install g++"),
        pytest.param("false", "the compiler failed", marks=pytest.mark.compiler),
    ],
)
def test_without_a_working_compiler_it_says_so_once_and_trains(
    make, monkeypatch, tmp_path, caplog, compiler, reason
):
    monkeypatch.setenv("CXX", compiler)
    monkeypatch.setenv("XRL_HOME", str(tmp_path))
    eager, asked = (make("a2c", envs.Cue, {**TINY, "compile": each}) for each in (False, True))
    assert eager.fit(128)["learner/compiled"] == asked.fit(128)["learner/compiled"] == 0
    assert same(eager, asked) and caplog.text.count(reason) == 1
    assert not list(tmp_path.glob("compiled/*"))


@on_cpu
def test_closing_ends_the_compiler_and_leaves_nothing(make, short_counts, monkeypatch, tmp_path):
    monkeypatch.setenv("XRL_HOME", str(tmp_path))
    trainer = make("a2c", envs.Cue, TINY)
    trainer.fit(96)
    (pid,) = (p.pid for p in psutil.Process().children() if p.cwd().startswith(str(tmp_path)))
    eventually(lambda: os.listdir(tmp_path / "compiled"))
    trainer.close()
    assert not is_alive(pid) and not os.listdir(tmp_path / "compiled")


class Changed(recipes.A2C):
    def loss(self, batch):
        loss, stats = super().loss(batch)
        return loss * self.factor(batch), stats


class Branches(Changed):
    def factor(self, batch):
        return 2 if batch.advantage.mean() > 0 else 1


class ReadsItem(Changed):
    def factor(self, batch):
        return batch.returns.max().item()


class Selects(Changed):
    def factor(self, batch):
        return 1 + batch.returns[batch.returns > 1].sum()


class Counts(Changed):
    count = 0

    def factor(self, batch):
        self.count += 1
        return self.count


class CountsElsewhere(Changed):
    count = 1

    def factor(self, batch):
        return self.count

    def after_update(self, batch, stats):
        self.count += 1


class DrawsFromNumpy(Changed):
    def factor(self, batch):
        return 1 + (np.random.random() > 1)


class DrawsFromPython(Changed):
    def factor(self, batch):
        return 1 + (random.random() > 1)


class TorchAdam(recipes.A2C):
    def setup(self):
        self.optimizer = torch.optim.Adam(self.net.parameters())


@pytest.mark.parametrize(
    ("recipe", "reason"),
    [
        (Branches, f"{Path(__file__).name}, line {Branches.factor.__code__.co_firstlineno + 1},"),
        (ReadsItem, "in place of .item() or numpy keep the tensor"),
        (Selects, "Multiply by the mask instead"),
        (Counts, "changes between updates. Keep it in a tensor"),
        (CountsElsewhere, "changes between updates. Keep it in a tensor"),
        (DrawsFromNumpy, "numpy's or Python's random numbers. Use torch's"),
        (DrawsFromPython, "numpy's or Python's random numbers. Use torch's"),
        (TorchAdam, "Use one from xrl.train.parts"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_update_that_compiling_would_change_runs_eagerly(
    make, short_counts, caplog, recipe, reason
):
    eager, asked = (make(recipe, envs.Cue, {**TINY, "compile": each}) for each in (False, "auto"))
    assert eager.fit(256)["learner/compiled"] == asked.fit(256)["learner/compiled"] == 0
    assert same(eager, asked)
    (warning,) = (record.getMessage() for record in caplog.records if record.levelname == "WARNING")
    assert f"The update of {recipe.__name__} runs without" in warning and reason in warning


class FollowsTheAdvice(Changed):
    """Each cure that those warnings give."""

    @dataclass(frozen=True, kw_only=True)
    class Config(recipes.A2C.Config):
        boost: parts.Schedule = ((0, 1.0), (160, 3.0))

    def setup(self):
        super().setup()
        self.count = torch.zeros((), device=self.device)

    def factor(self, batch):
        self.count += 1
        sign = torch.where(batch.advantage.mean() > 0, 2, 1)
        large = (batch.returns * (batch.returns > 1)).mean()
        return sign * self.count * self.scheduled["boost"] + large + torch.rand_like(large)


@pytest.mark.slow
def test_update_that_follows_the_advice_is_compiled_and_a_nan_in_it_is_not_saved(
    make, tmp_path, traced_and_compiled
):
    assert_agree(make, FollowsTheAdvice, envs.Cue, {})
    config = {**TINY, "compile": True, "checkpoint_every_s": 0}
    trainer = make(FollowsTheAdvice, envs.Cue, config, run_dir=tmp_path)
    assert trainer.fit(64)["learner/compiled"] == 1
    trainer._training.recipes["default"].count.fill_(torch.nan)
    with pytest.raises(FloatingPointError):
        trainer.fit(128)
    assert os.readlink(tmp_path / "checkpoints" / "latest") == "step_64"
