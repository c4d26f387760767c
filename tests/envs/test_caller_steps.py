"""`make_vec(caller_steps=True)`: the last share of the envs runs in the caller's own process."""

import os
import sys
from functools import partial

import gymnasium as gym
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
    cases = [(cores, None, cores - 1), (6, 2, 2), (1, None, 0), (3, 0, 0)]
    for count, asked, actors in cases:
        with xrl.make_vec(walkers(count), num_actors=asked, caller_steps=True) as envs:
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
        assert "step of the caller's own EnvActor" in str(caught.value)
        assert caught.value.index == 2 and "_trip" in caught.value.remote_traceback
        assert restarted(envs.reset()[1]) == [2]
        assert envs.step(idle(envs))[0][:, 1].tolist() == [1] * 4
    assert len([*tmp_path.glob("closed-*")]) == 4


def test_steps_reach_the_callers_envs_after_all_of_them_were_rebuilt(cluster):
    class Fragile(gym.Wrapper):
        fails = False

        def step(self, action):
            return *self.env.step(action)[:4], {}

        def reset(self, **arguments):
            if self.fails:
                xrl.progress(None)  # so that the error names no env
                raise RuntimeError("no level could be made")
            return self.env.reset(**arguments)

        def spoil(self):
            self.fails = True

    options = {"num_actors": 0, "max_restarts": 1, "caller_steps": True}
    with xrl.make_vec(walkers(2), wrappers=[Fragile], **options) as envs:
        envs.reset(seed=0)
        envs.step([0, 0])
        envs.call("spoil")
        assert restarted(envs.reset()[1]) == [0, 1]
        assert [envs.step([0, 0])[0][0, 1] for _ in range(3)] == [1, 2, 3]


def test_infos_are_copies_as_an_actors_are(cluster):
    class History(gym.Wrapper):
        def step(self, action):
            vars(self).setdefault("actions", []).append(int(action))
            return *self.env.step(action)[:4], {"actions": self.actions}

    with xrl.make_vec(walkers(2), num_actors=1, wrappers=[History], caller_steps=True) as envs:
        envs.reset(seed=0)
        first, second = (envs.step([action, action])[4]["actions"].tolist() for action in (0, 1))
        assert (first, second) == ([[0], [0]], [[0, 1], [0, 1]])


@pytest.mark.parametrize("step", [step_whole, step_by_halves])
def test_exit_in_the_callers_env_is_the_programs_own(cluster, step):
    class Exiting(gym.Wrapper):
        def step(self, action):
            sys.exit(3)

    options = {"num_actors": 0, "max_restarts": 5, "caller_steps": True}
    with xrl.make_vec(walkers(2), wrappers=[Exiting], **options) as envs:
        envs.reset(seed=0)
        with pytest.raises(SystemExit):
            step(envs)
        assert envs.restarts == 0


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
