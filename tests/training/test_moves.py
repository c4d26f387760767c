"""Samplers and shards that are moved off a stopped worker while a run goes on."""

import os
import signal
from functools import cache

import numpy as np
import pytest

import xrl
from tests.support import eventually, is_alive
from tests.training.arithmetic_envs import PushedPendulum
from tests.training.helpers import Recorder, same
from xrl.train import recipes

pytestmark = pytest.mark.slow
ONE = {"num_workers": 1, "num_envs": 4, "rollout_length": 8, "steps_per_iteration": 1}
simulator = cache(PushedPendulum)


def check_transitions(obs, actions, next_obs):
    """A pickled MuJoCo env loses its state, so its next step would not follow from `obs`."""
    expected = [simulator().outcome(*row) for row in zip(obs, actions, strict=True)]
    np.testing.assert_allclose(next_obs, expected, atol=1e-3)


class ChecksRollouts:
    """In the learner, or for A3C in the sampler, whose errors reach the trainer."""

    def batches(self, rollout, steps):
        check_transitions(rollout.obs, rollout.action, rollout.next_obs)
        return super().batches(rollout, steps)


class PPO(ChecksRollouts, recipes.PPO):
    pass


class IMPALA(ChecksRollouts, recipes.IMPALA):
    pass


class A3C(ChecksRollouts, recipes.A3C):
    pass


class Apex(recipes.Apex):
    """Checks what goes into a shard, and what comes out."""

    def first_priorities(self, batch):
        self.check(batch)
        return super().first_priorities(batch)

    def errors(self, batch):
        self.check(batch)
        return super().errors(batch)

    def check(self, batch):
        check_transitions(*(x.cpu().numpy() for x in (batch.obs, batch.action, batch.next_obs)))


@pytest.fixture(scope="module")
def address(shared_box):
    address = shared_box.start("--cpu-num", 2)
    xrl.connect(address)
    return address


@pytest.fixture
def move(shared_box, address, caplog):
    """Stops the only worker once another has joined, and trains until its actors have moved."""
    eventually(lambda: not xrl.cluster_status()["actors"])

    def move(trainer):
        (worker,), before = (xrl.cluster_status()[key] for key in ("workers", "actors"))
        shared_box.join(address, "--cpu-num", 2)
        os.kill(worker["pid"], signal.SIGTERM)
        eventually(lambda: trainer.train() and not is_alive(worker["pid"]), 60)
        results = [trainer.train() for _ in range(3)]
        after = xrl.cluster_status()["actors"]
        assert before and not any(is_alive(actor["pid"]) for actor in before)
        assert [actor["restarts"] for actor in after] == [0] * len(before)
        # A death, or a state that could not be moved, would be logged too.
        assert ["was moved" in message for message in caplog.messages] == [True] * len(before)
        assert results[-1]["restarts"] == 0
        return results[-1]

    return move


@pytest.mark.parametrize("recipe", [PPO, IMPALA, A3C])
def test_moved_sampler_goes_on_with_true_transitions(make, move, recipe):
    trainer = make(recipe, PushedPendulum, ONE)
    trainer.fit(64)
    assert "learner/policy_loss" in move(trainer)


def test_moved_shards_keep_their_transitions(make, move, tmp_path):
    config = {**ONE, "n_step": 1, "learning_starts": 0, "batch_size": 8, "compile": False}
    trainer = make(Apex, PushedPendulum, config)
    trainer.fit(320)
    result = move(trainer)
    assert "learner/loss" in result
    trainer.save(tmp_path / "saved")
    stored = []
    for path in tmp_path.rglob("shard-*.npz"):
        memory = xrl.utils.PrioritizedMemory(trainer.config.memory_size, 4, 0)
        memory.load(path)
        stored.append(len(memory))
    # The rollout that is in flight may have reached its shard.
    assert len(stored) == 2 and sum(stored) - result["timesteps_total"] in (0, 32)


def test_move_does_not_change_a_run_of_es_and_a_later_death_is_one_restart(make, move):
    heard = Recorder()
    trainer = make("es", PushedPendulum, {**ONE, "batch_size": 4, "lr": 0.001}, hooks=[heard])
    trainer.train()
    saved = trainer.save_to_object()
    heard.episodes.clear()
    steps = move(trainer)["timesteps_total"]
    weights, episodes, heard.episodes = trainer.get_policy().get_weights(), heard.episodes, []
    trainer.restore_from_object(saved)
    assert trainer.fit(steps)["restarts"] == 0
    assert same(trainer, weights) and heard.episodes == episodes

    (sampler,) = xrl.cluster_status()["actors"]
    os.kill(sampler["pid"], signal.SIGKILL)
    eventually(lambda: not is_alive(sampler["pid"]))
    assert trainer.train()["restarts"] == 1
