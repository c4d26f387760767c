"""A whole run from the command line. It is short enough to repeat on each Python."""

import json

import pytest

pytestmark = pytest.mark.slow


def test_ppo_learns_with_workers_and_its_checkpoint_loads(box):
    line = "train ppo CartPole-v1 --steps 1e5 --reward 150 --run-dir run"
    box.xrl(*line.split(), "--set", "num_workers=2", "--set", "seed=0", "--set", "compile=false")
    result = json.loads(box.xrl("eval", "run", "--episodes", 20, "--json").stdout)
    assert result["episode_reward_mean"] > 75  # a random policy gets about 22
