"""The runs in `saved/` stand for users' runs. They open whole, and are never regenerated.

The expected actions and scores are what the release that wrote each run got from it.
"""

import dataclasses
import json
import pkgutil
import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch

from tests.training import saved_envs
from tests.training.helpers import metrics, same
from xrl.train import Trainer, load_policy, train_agent

SAVED = Path(__file__).parent / "saved"
#: An entry without an observation is for the env's first, after `reset(seed=0)`.
EXPECTED = {
    name: entry
    for path in SAVED.glob("expected*.json")
    for name, entry in json.loads(path.read_text()).items()
}


def copy_of(name, tmp_path):
    return shutil.copytree(SAVED / name, tmp_path / "run", symlinks=True)


def first_observation(env):
    """With several agents it is that of `a`, whose policy has the same name."""
    obs, _ = (pkgutil.resolve_name(env)() if ":" in env else gym.make(env)).reset(seed=0)
    return obs.get("a", obs) if isinstance(obs, dict) else obs


def arrays_in(checkpoint):
    """The bytes of each array, so that a later format may name and arrange them otherwise."""

    def walk(value):
        if torch.is_tensor(value):
            yield value.numpy().tobytes()
        elif isinstance(value, (dict, list, tuple)):
            for inner in value.values() if isinstance(value, dict) else value:
                yield from walk(inner)

    found = set()
    for path in Path(checkpoint).rglob("*.pt"):
        found.update(walk(torch.load(path, map_location="cpu", weights_only=True)))
    for path in Path(checkpoint).rglob("*.npz"):
        with np.load(path) as arrays:
            found.update(arrays[name].tobytes() for name in arrays if name != "header")
    return found


def settings_of(trainer, stored):
    """Those of the trainer's settings that `stored` has, as JSON gives them."""

    def pick(present, old):
        if not (isinstance(old, dict) and old):
            return present
        return {key: pick(present[key], old[key]) for key in old}

    return pick(json.loads(json.dumps(dataclasses.asdict(trainer.config))), stored)


@pytest.mark.parametrize("name", sorted(path.name for path in SAVED.glob("v*-*")))
def test_run_from_an_earlier_release_opens_whole(shared_box, tmp_path, name):
    run, expected = copy_of(name, tmp_path), EXPECTED[name]
    about, (before,) = json.loads((run / "config.json").read_text()), metrics(run)
    obs = expected["obs"] if "obs" in expected else first_observation(about["env"])
    action = load_policy(run, "a" if about["policies"] else None).act(obs)[0]
    assert action == pytest.approx(expected["action"], abs=1e-5)
    stored = arrays_in((run / "checkpoints" / "latest").resolve())
    with Trainer.load(run) as trainer:
        assert settings_of(trainer, about["config"]) == about["config"]
        lost = stored - arrays_in(trainer.save(tmp_path / "again"))
        assert stored and not len(lost), "weights, optimizers, normalisers or memories were lost"
        assert trainer.evaluate(2)["episode_reward_mean"] == pytest.approx(expected["score"], 1e-4)
        assert trainer.train()["timesteps_total"] > before["timesteps_total"]
    assert [row["training_iteration"] for row in metrics(run)] == [1, 2]
    assert metrics(run)[0] == before


def test_each_released_algorithm_has_a_run():
    stored = {json.loads(path.read_text())["algo"] for path in SAVED.glob("v1-*/config.json")}
    released = "pg a2c ppo dqn rainbow ddpg td3 sac qmix impala appo a3c apex es ars"
    assert stored == set(released.split())


def test_each_policy_keeps_its_own_settings(shared_box, tmp_path):
    run = copy_of("v1-ppo-two-policies", tmp_path)
    with Trainer.load(run) as trainer:
        trainer.train()
        assert not same(trainer.get_policy("a").get_weights(), load_policy(run, "a").get_weights())
        assert same(trainer.get_policy("b").get_weights(), load_policy(run, "b").get_weights())
    policies = json.loads((run / "config.json").read_text())["policies"]
    assert policies["a"]["lr"] == 0.01


def test_repeating_the_call_resumes(shared_box, tmp_path, caplog):
    run = copy_of("v1-td3", tmp_path)
    config = json.loads((run / "config.json").read_text())["config"]
    with Trainer("td3", "Pendulum-v1", config, run_dir=run, resume=True) as trainer:
        assert same(trainer, load_policy(SAVED / "v1-td3").get_weights())
        assert trainer.fit(32)["training_iteration"] == 2
    assert "had other values" not in caplog.text


def test_checkpoint_as_bytes_opens_whole(shared_box, tmp_path):
    """It was saved at the same step as the run."""
    run = SAVED / "v1-td3"
    config = json.loads((run / "config.json").read_text())["config"]
    with Trainer("td3", "Pendulum-v1", config) as trainer:
        trainer.restore_from_object((SAVED / "td3-v1.bytes").read_bytes())
        lost = arrays_in(run / "checkpoints" / "step_16") - arrays_in(
            trainer.save(tmp_path / "new")
        )
        assert not len(lost)
        assert trainer.train()["timesteps_total"] == 32


def test_run_of_a_users_own_agent_resumes(tmp_path):
    run, agent = copy_of("agent-v1", tmp_path), saved_envs.CountingAgent()
    seen = []
    hooks = [lambda env, agent, step: seen.append((step, agent.seen))]
    train_agent(agent, saved_envs.Noise(), 8, run, eval_episodes=1, step_hooks=hooks, resume=True)
    assert seen == [(7, 7), (8, 8)]
    assert [row["timesteps_total"] for row in metrics(run)] == [6, 8]
