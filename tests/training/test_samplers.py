"""Samplers in actors: the same results, bounded lag, and replacements."""

import os
import signal
import time

import pytest

import xrl
from tests.support import eventually
from tests.training import envs
from tests.training.helpers import SMALL, After, Recorder, same, saved_steps

pytestmark = pytest.mark.slow
TWO = {**SMALL, "num_workers": 2}


def test_workers_repeat_exactly_and_evaluate_as_one_process_does(make):
    one, two, local = (make("a2c", envs.Coin, {**TWO, "num_workers": n}) for n in (2, 2, 0))
    assert one.evaluate(7) == local.evaluate(7)
    one.fit(160), two.fit(160)
    assert same(one, two) and not same(one, local)
    one.close(), two.close()
    eventually(lambda: not xrl.cluster_status()["actors"])


@pytest.mark.parametrize(
    ("algo", "how"), [("a2c", "hang"), *((a, "die") for a in ("a2c", "impala", "apex", "es"))]
)
def test_sampler_is_replaced_and_repeats_no_episode(make, tmp_path, caplog, algo, how):
    trigger, heard = tmp_path / "trigger", Recorder()
    config = {**TWO, "step_timeout": 2, "env_config": {"trigger": str(trigger), "how": how}}
    trainer = make(algo, envs.Faulty, config, hooks=[heard, After(64, trigger.touch)])
    eventually(lambda: trainer.train()["restarts"] == 1, 60)
    assert "being replaced" in caplog.text and (how == "hang" or "SIGKILL" in caplog.text)
    noises = [round(episode["episode_reward"] % 1, 13) for episode in heard.episodes]
    assert len(set(noises)) * (2 if algo == "es" else 1) == len(noises)  # es plays each seed twice


def test_sampler_that_keeps_dying_ends_the_run_with_a_checkpoint(make, tmp_path):
    trigger = tmp_path / "trigger"
    config = {
        **TWO,
        "max_restarts": 1,
        "env_config": {"trigger": str(trigger), "how": "always die"},
    }
    trainer = make("a2c", envs.Faulty, config, hooks=[After(64, trigger.touch)], run_dir=tmp_path)
    with pytest.raises(xrl.ActorDiedError):
        trainer.fit(1e6)
    assert saved_steps(tmp_path) == [64]


def test_killed_shard_is_replaced(make, caplog):
    trainer = make("apex", envs.Cue, {**TWO, "learning_starts": 0})
    trainer.fit(128)
    shard = next(a for a in xrl.cluster_status()["actors"] if "Shard" in str(a))
    os.kill(shard["pid"], signal.SIGKILL)
    assert "learner/loss" in trainer.fit(640)
    assert trainer.save_to_object()


class SlowInOneSampler(envs.Cue):
    def pay(self, action):
        time.sleep(0.01 * xrl.context().index)
        return 0


def test_lag_is_reported_and_bounded(make):
    heard = Recorder()
    trainer = make("impala", SlowInOneSampler, {**TWO, "max_lag": 2}, hooks=[heard])
    eventually(lambda: trainer.train()["steps_dropped"], 60)
    assert 1 <= max(result["policy_lag"] for result in heard.iterations) <= 2


def test_signal_does_not_wait_for_a_hung_sampler(make, tmp_path):
    def hang_and_stop():
        (tmp_path / "trigger").touch()
        signal.raise_signal(signal.SIGTERM)

    config = {**TWO, "env_config": {"trigger": str(tmp_path / "trigger"), "how": "hang"}}
    trainer = make("a2c", envs.Faulty, config, hooks=[After(64, hang_and_stop)], run_dir=tmp_path)
    with pytest.raises(SystemExit, match="143"):
        trainer.fit(1e6)
    assert saved_steps(tmp_path) == [64]
