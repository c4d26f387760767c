"""`make_vec(caller_steps=True)`: the last share of the envs runs in the caller's own process."""

import os
from functools import partial

import pytest

import xrl
from tests.envs.checks import MODES, assert_same_run, idle, restarted, twins
from tests.envs.sims import Sampler, walkers
from tests.envs.test_restarts import check_fault, step_by_halves, step_whole
from tests.envs.test_same_as_sync import EVERY_SPACE, LEAVES
from tests.support import eventually
from xrl.env import EnvError


@pytest.mark.parametrize("mode", MODES)
def test_results_are_syncs(cluster, mode):
    for space in (LEAVES[0], EVERY_SPACE):
        with twins([partial(Sampler, space)] * 5, 1, mode, caller_steps=True) as (envs, sync):
            assert_same_run(envs, sync, seed=3, steps=25)


def test_caller_takes_the_place_of_one_actor_and_the_last_envs(cluster):
    cores = int(xrl.cluster_status()["total_vacant_cpus"])
    for count, options, actors in [(cores, {}, cores - 1), (6, {"num_actors": 2}, 2), (1, {}, 0)]:
        with xrl.make_vec(walkers(count), caller_steps=True, **options) as envs:
            pids = envs.get_attr("pid")
            assert envs.num_actors == actors == len(set(pids)) - 1
            assert pids[-1] == os.getpid() and pids.count(os.getpid()) == count // (actors + 1)
            envs.reset(seed=0)
            assert envs.step(idle(envs))[0][:, 1].tolist() == [1] * count


@pytest.mark.parametrize("step", [step_whole, step_by_halves])
def test_callers_env_that_raises_is_rebuilt_alone(cluster, step):
    with twins(walkers(6, length=9), 1, max_restarts=1, caller_steps=True) as (envs, sync):
        check_fault(envs, sync, "next_step", step, "raise", [4])


def test_actors_crash_spares_the_callers_envs(cluster):
    with twins(walkers(9, length=9), 2, max_restarts=1, caller_steps=True) as (envs, sync):
        check_fault(envs, sync, "next_step", step_whole, "exit", [3, 4, 5])


def test_error_names_the_callers_env_and_a_reset_mends_it(cluster, tmp_path):
    with xrl.make_vec(walkers(4, folder=tmp_path), num_actors=1, caller_steps=True) as envs:
        envs.reset(seed=0)
        envs.call("arm", [2], "raise")
        with pytest.raises(EnvError, match=r"(?s)Env 2 failed.*contact buffer overflow") as caught:
            envs.step(idle(envs))
        assert caught.value.index == 2 and "_trip" in caught.value.remote_traceback
        assert restarted(envs.reset()[1]) == [2]
        assert envs.step(idle(envs))[0][:, 1].tolist() == [1] * 4
    assert len([*tmp_path.glob("closed-*")]) == 4


@pytest.mark.parametrize("options", [{}, {"max_concurrency": 2}])
def test_in_an_actor_its_own_progress_and_statistics_stay_its_own(cluster, options):
    @xrl.remote_class(**options)
    class Sampling:
        def play(self):
            xrl.progress(77)
            with xrl.make_vec(walkers(2), num_actors=1, max_restarts=1, caller_steps=True) as envs:
                envs.reset(seed=0)
                envs.call("arm", [1], "raise")
                raise ValueError(restarted(envs.step([0, 0])[4]))

    actor = Sampling()
    with pytest.raises(ValueError, match=r"\[1\]") as caught:
        actor.play()
    assert caught.value.progress == 77
    eventually(lambda: xrl.cluster_status()["actors"][0]["calls"] == 2)  # with `__init__`
