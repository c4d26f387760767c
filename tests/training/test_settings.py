"""Settings as people write them, and errors that come before any actor starts."""

import dataclasses
import re

import gymnasium as gym
import numpy as np
import pytest

from tests.support import ROOT
from tests.training import envs
from xrl.train import DQNConfig, PPOConfig, Trainer
from xrl.train.catalog import RECIPES
from xrl.train.config.files import read_config

YAML = "# é\nlr: 3e-4\nmemory_size: 1e6\nlearning_starts: 100_000\ndueling: no\nenv_config:\n"
JSON = '{\n\t"lr": 3e-4,\n\t"memory_size": 1e6, "learning_starts": "100_000", "dueling": false}\n'


@pytest.mark.parametrize("text", [YAML, JSON], ids=["yaml", "json"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_file_works_as_it_was_saved(tmp_path, text, encoding):
    path = tmp_path / "mes réglages.txt"
    path.write_bytes(text.replace("\n", "\r\n").encode(encoding))
    with Trainer(" DQN", envs.Cue, read_config(path)) as trainer:
        wanted = DQNConfig(lr=3e-4, memory_size=10**6, learning_starts=10**5, dueling=False)
        with Trainer("dqn", envs.Cue, wanted) as other:
            assert trainer.config == other.config
        assert trainer.config.lr == 3e-4 and type(trainer.config.memory_size) is int


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lr: 1\ngamma: 1\nlr: 2", 'line 3: found duplicate key "lr"'),
        ('{"lr": 1, "lr": 2}', 'duplicate key "lr"'),
        ("lr: [1", "line 1"),
        ("lr:\xa01\ngamma: 1", "no-break space"),
        ('// mine\n{"lr": 1, "gamma": 1}', "comment starts with #"),
        ("- lr", "must hold settings"),
        ("a: !!python/object/apply:print [1]", "constructor"),
        ("a: &a [*a, *a]", "expand to over 500 KB"),
        ("[" * 5000, "nested too deeply"),
        ("#" * 200_000, "over 100 KB"),
    ],
    ids=lambda text: text[:12],
)
def test_bad_file_is_refused_by_name(tmp_path, text, message):
    (tmp_path / "c.yaml").write_text(text, "utf-8")
    with pytest.raises(ValueError, match=f"c.yaml.*{message}"):
        read_config(tmp_path / "c.yaml")


def text_env():
    env = envs.Cue()
    env.observation_space = gym.spaces.Text(3)
    return env


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"algo": "pppo"}, "Did you mean 'ppo'"),
        ({"algo": "sac"}, r"sac needs Box actions.*Discrete\(3"),
        ({"algo": "dqn", "env": envs.Aim}, "dqn needs Discrete"),
        ({"algo": "qmix"}, "parallel PettingZoo env"),
        ({"algo": "dqn", "config": {"model_config": {"lstm": True}}}, "dqn has no LSTM"),
        ({"algo": "bc", "env": None, "config": {"her": True}}, "'her' in bc.*such as dqn or sac"),
        ({"config": {"dataset": "demos"}}, "'dataset' in ppo.*another algorithm, such as bc"),
        ({"policies": {"a": {"goal_dims": [0]}}}, "'goal_dims' in ppo.*such as hiro"),
        ({"config": {"num_worker": 2}}, "Did you mean 'num_workers'"),
        ({"config": {"model_config": {"hiden": [3]}}}, "Did you mean 'hidden'"),
        ({"config": {"model_config": {"activation": "tan"}}}, "Choose from tanh, relu"),
        ({"config": {"epochs": 2.5}}, "epochs cannot be 2.5"),
        ({"config": {"epochs": True}}, "epochs cannot be True"),
        ({"config": {"gamma": "high"}}, "gamma cannot be 'high'"),
        ({"config": {"gamma": 1.5}}, "gamma cannot be 1.5"),
        ({"config": {"lr": float("nan")}}, "finite"),
        ({"config": {"lr": [(5, 1), (5, 0)]}}, "must rise"),
        ({"config": {"clip": 0}}, "clip cannot be 0.* > 0"),
        ({"config": {"clip": [(0, 0), (9, 0.2)]}}, "clip cannot be"),
        ({"algo": "appo", "config": {"clip": [(0, 0)]}}, "clip cannot be"),
        ({"algo": "dqn", "config": {"priority_beta": 1.5}}, "priority_beta cannot be 1.5.* <= 1"),
        ({"algo": "apex", "config": {"priority_beta": [(0, 1), (9, 2)]}}, "priority_beta cannot"),
        ({"config": {"num_envs": 1}}, "at least num_workers"),
        ({"config": {"num_workers": 0, "step_timeout": 1}}, "step_timeout needs num_workers"),
        ({"config": {"device": "abacus"}}, "device cannot be 'abacus'"),
        ({"config": DQNConfig()}, "takes a PPO.Config"),
        ({"env": "CartPol-v1"}, "Did you mean"),
        ({"env": envs.Cue()}, "Each sampler builds its own"),
        ({"env": text_env}, "cannot use the space Text"),
        ({"eval_env": envs.Aim}, "same agents and spaces"),
        ({"model": "nowhere:Net"}, "Cannot find nowhere:Net"),
        ({"model": lambda *_: 3}, "must give a torch.nn.Module"),
        ({"hooks": [print]}, "has none of on_episode"),
        ({"policies": {"a": {"train": False}}}, "at least one policy"),
        ({"policies": {"a": {"num_envs": 3}}}, "for the whole run"),
        ({"policies": {"main": {}}, "policy_for": lambda *_: "mian"}, "Did you mean 'main'"),
    ],
)
def test_mistake_is_named_before_any_actor_or_folder_exists(shared_box, tmp_path, changes, message):
    given = {"algo": "ppo", "env": envs.Cue, "config": {}, **changes}
    if isinstance(given["config"], dict):
        given["config"] = {"num_workers": 2, **given["config"]}
    with pytest.raises((ValueError, TypeError, gym.error.Error), match=message):
        Trainer(**given, run_dir=tmp_path / "run")
    assert not [*shared_box.tmp.glob("xrl-*"), *tmp_path.iterdir()]


def test_another_algorithms_setting_is_named_when_a_run_is_loaded(make, tmp_path):
    with pytest.raises(ValueError, match="'her' in ppo"):
        Trainer.load(make("ppo", envs.Cue).save(tmp_path / "saved"), her=True)


def test_dataclass_dict_and_dotted_keys_agree():
    given = {"lr": np.float32(0.5), "model_config.hidden": [8], "env_config.length": 2}
    with Trainer("ppo", envs.Cue, given) as one, Trainer("ppo", envs.Cue, one.config) as two:
        assert one.config == two.config and isinstance(two.config, PPOConfig)
        assert (two.config.model_config.hidden, two.evaluate(1)["episode_len_mean"]) == ((8,), 2)


def test_readme_counts_the_algorithms_and_the_guide_offers_each():
    assert re.search(rf"\b{len(RECIPES)}\sbuilt-in algorithms", (ROOT / "README.md").read_text())
    table = (ROOT / "docs/algorithms.md").read_text().partition("\n## ")[0]
    assert RECIPES.keys() <= set(re.findall(r"`(\w+)`", table))


def test_guide_names_every_setting():
    named = set(re.findall(r"`(\w+)`", (ROOT / "docs/training-settings.md").read_text()))
    for name, recipe in RECIPES.items():
        assert {name, *(field.name for field in dataclasses.fields(recipe.Config))} <= named
