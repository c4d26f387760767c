import os
from functools import partial

import pytest

import xrl
from tests.envs.checks import MODES, assert_same_run, idle, restarted, twins
from tests.envs.sims import Sampler, walkers
from tests.envs.test_same_as_sync import LEAVES
from xrl.env import EnvError


@pytest.fixture(autouse=True)
def _inline(box):
    xrl.connect(inline=True)


@pytest.mark.parametrize("mode", MODES)
def test_each_space_alone_gives_syncs_results(mode):
    for seed, space in enumerate(LEAVES):
        with twins([partial(Sampler, space)] * 3, 2, mode) as (envs, sync):
            assert_same_run(envs, sync, seed, steps=8)


def test_envs_run_in_this_process_and_are_rebuilt_there():
    with xrl.make_vec(walkers(3), max_restarts=1) as envs:
        assert envs.get_attr("pid") == (os.getpid(),) * 3
        envs.reset(seed=0)
        envs.call("arm", [1], "raise")
        envs.send(idle(envs))
        obs, *_, infos, _ = envs.recv(3)
        assert restarted(infos) == [1] and obs[:, 1].tolist() == [1, 0, 1]


def test_step_that_returns_late_is_a_fault():
    # Inline, no worker can end the step first.
    with xrl.make_vec(walkers(1), step_timeout=0.2, max_restarts=1) as envs:
        envs.reset(seed=0)
        envs.call("arm", [0], 0.21)
        assert restarted(envs.step([0])[4]) == [0]
        envs.reset()
        envs.call("arm", [0], 0.21, "reset")
        with pytest.raises(EnvError, match=r"(?s)Env 0 failed.*reset took.*step_timeout=0\.2"):
            envs.reset()
