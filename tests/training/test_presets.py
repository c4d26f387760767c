"""Presets, and the settings that a stored run keeps in spite of them."""

import json
import re
import shutil
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import ClassVar

import gymnasium as gym
import pytest
from omegaconf import OmegaConf

from tests.support import ROOT
from tests.training import envs
from tests.training.helpers import SMALL, same
from xrl.train import PPOConfig, Trainer, load_policy, recipes, sweep
from xrl.train.catalog import RECIPES
from xrl.train.config.checks import make_config
from xrl.train.config.files import read_config
from xrl.train.config.other_names import ROWS
from xrl.train.learning.recipe import preset_of

SAVED = Path(__file__).parent / "saved"
ONE = {"num_envs": 1}


def config_of(algo, env, config=ONE):
    with Trainer(algo, env, config) as trainer:
        return trainer.config


@pytest.mark.parametrize(
    ("env", "preset"),
    [
        ("Pendulum-v1", "classic"),
        (lambda: gym.make("Pendulum-v1"), "classic"),
        (lambda: gym.make_vec("Pendulum-v1", 2), "classic"),
        (partial(gym.make, "Hopper-v5"), "mujoco"),
        (envs.Aim, "mujoco"),
        (envs.Cue, "classic"),
        (envs.Picture, "classic"),
    ],
)
def test_preset_follows_the_family_or_else_the_spaces(env, preset):
    assert config_of("ppo", env).preset == preset


@pytest.mark.parametrize("preset", ["classic", "box2d", "mujoco", "atari"])
@pytest.mark.parametrize("algo", RECIPES)
def test_each_preset_has_only_valid_settings(algo, preset):
    settings = preset_of(RECIPES[algo], preset)
    config = make_config(RECIPES[algo].Config, None, settings)
    assert all(getattr(config, key) == value for key, value in settings.items() if "." not in key)


@pytest.mark.parametrize("kind", [dict, PPOConfig, lambda **given: OmegaConf.create(given)])
def test_users_settings_win_even_where_they_equal_the_default(kind):
    config = config_of("ppo", envs.Aim, kind(lr=PPOConfig().lr, normalize_obs=False, **ONE))
    assert (config.lr, config.normalize_obs) == (PPOConfig().lr, False)
    assert config.normalize_reward and config.log_std_init < 0
    assert not config_of("ppo", envs.Aim, kind(preset="plain", **ONE)).normalize_reward


def test_recipe_inherits_presets_but_not_over_its_own_defaults():
    class Own(recipes.PPO):
        @dataclass(frozen=True, kw_only=True)
        class Config(recipes.PPO.Config):
            log_std_init: float = 0.5

        presets: ClassVar = {"mujoco": {"epochs": 3}}

    config = config_of(Own, envs.Aim)
    assert (config.log_std_init, config.epochs, config.normalize_obs) == (0.5, 3, True)


@pytest.mark.parametrize("how", ["resume", "load", "restore"])
def test_first_releases_run_keeps_its_settings_where_a_preset_now_applies(how, tmp_path):
    run = shutil.copytree(SAVED / "v1-ppo-cheetah", tmp_path / "run", symlinks=True)
    stored = json.loads((run / "config.json").read_text())["config"]
    if how == "load":
        trainer = Trainer.load(run)
    else:
        options = {"run_dir": run, "resume": True} if how == "resume" else {}
        trainer = Trainer("ppo", "HalfCheetah-v5", {"eval_every": None}, **options)
    with trainer:
        policy = trainer.get_policy()
        if how == "restore":
            trainer.restore(run)
        config = trainer.config
        assert (config.preset, config.normalize_obs, config.normalize_reward) == ("plain", 0, 0)
        assert (config.lr, config.num_envs) == (stored["lr"], stored["num_envs"])
        assert same(policy.get_weights(), load_policy(run).get_weights())
        assert trainer.fit(17)["timesteps_total"] == 32


@pytest.mark.slow
def test_failed_restore_with_other_settings_leaves_the_trainer_as_it_was(make, tmp_path):
    other = make("a2c", envs.Picture, {**SMALL, "lr": 0.5}).save(tmp_path / "other")
    trainer = make("a2c", envs.Cue, {**SMALL, "num_workers": 1})
    before = trainer.config, trainer.get_policy().get_weights()
    with pytest.raises(ValueError, match="does not fit"):
        trainer.restore(other)
    assert trainer.config == before[0] and same(trainer, before[1])
    assert trainer.train()["timesteps_total"] == 32


@pytest.mark.slow
def test_resumed_sweep_keeps_each_trials_settings(shared_box, tmp_path):
    sweep("a2c", envs.Cue, {**SMALL, "gamma": 0.5}, steps=32, run_dir=tmp_path)
    (row,) = sweep("a2c", envs.Cue, steps=64, run_dir=tmp_path, resume=True)
    assert row["timesteps_total"] == 64
    assert json.loads((tmp_path / "seed=0/config.json").read_text())["config"]["gamma"] == 0.5


@pytest.mark.parametrize(
    ("algo", "config", "message"),
    [
        ("ppo", {"preset": "mujuco"}, "Choose from auto, classic, box2d, mujoco, atari"),
        ("ppo", {"n_steps": 64}, "Use rollout_length"),
        ("ppo", {"learning_rate": 1}, "Use lr"),
        ("ppo", {"ent_coef": 1}, "Use entropy_coeff"),
        ("sac", {"ent_coef": 1}, "Use alpha"),
        ("sac", {"memory_size": 1e13}, r"memory_size=10,000,000,000,000 needs at least [\d,.]+ .B"),
        ("sac", {"batch_size": 1e13}, "batch_size=10,000,000,000,000 needs"),
        ("ppo", {"rollout_length": 1e12}, "rollout_length=1,000,000,000,000 with num_envs"),
        ("ppo", {"model_config.hidden": [1e7, 1e7]}, "model_config needs"),
        ("ppo", {"threads": 1e6}, "threads cannot be"),
        ("ppo", {"eval_episodes": 1e9}, "eval_episodes cannot be"),
    ],
)
def test_mistaken_setting_is_refused_by_name(algo, config, message):
    with pytest.raises(ValueError, match=message):
        Trainer(algo, envs.Aim, config)


def test_settings_that_evolution_ignores_are_named(make, caplog):
    make("es", envs.Cue, {"gamma": 0.5})
    assert "ignores gamma" in caplog.text and "reward_scale" not in caplog.text


def test_manual_has_the_names_that_the_hints_use():
    lines = (ROOT / "docs/migrating.md").read_text().splitlines()
    for theirs, ours, _ in ROWS:
        wanted = {*theirs.split(), ours}
        assert any(wanted <= {*re.findall(r"`([\w.]+)`", line)} for line in lines), theirs
        assert any(hasattr(recipe.Config(), ours.split(".")[0]) for recipe in RECIPES.values())


@pytest.mark.parametrize(
    "level", ["{{<<: [{}]}}", "[{}]"], ids=["merge keys", "aliases of a long string"]
)
def test_file_that_expands_is_refused(tmp_path, level):
    first, depth = ("{x: 1}", 9) if "<<" in level else ("x" * 50_000, 2)
    lines = [f"a0: &a0 {first}"]
    lines += [f"a{i + 1}: &a{i + 1} " + level.format(f"*a{i}, " * 10) for i in range(depth)]
    (tmp_path / "c.yaml").write_text("\n".join(lines))
    with pytest.raises(ValueError, match="expand to over"):
        read_config(tmp_path / "c.yaml")
