import os
import signal
import threading
from functools import partial

import gymnasium as gym
import numpy as np
import pytest

import xrl
from tests.envs.checks import MODES, assert_same, idle, restarted, serial, twins
from tests.envs.sims import walkers
from tests.support import eventually, is_alive
from xrl.env import EnvError


def step_whole(envs):
    return envs.step(idle(envs))


def step_by_halves(envs):
    """A step by `send` and `recv`, with two calls in flight to each actor."""
    order = np.arange(envs.num_envs)
    for ids in (order[::2], order[1::2]):
        envs.send(np.zeros_like(ids), ids)
    *step, infos, ids = envs.recv(envs.num_envs)
    rows = ids.argsort()
    kept = {key: infos[key][rows] for key in ("restarted", "final_obs") if key in infos}
    return *(part[rows] for part in step), kept


def check_fault(envs, sync, mode, step, fault, lost):
    """Env 4 fails in its second step. The envs in `lost` are rebuilt, and no other is touched."""
    rest = [index for index in range(envs.num_envs) if index not in lost]
    envs.reset(seed=0), sync.reset(seed=0)
    before, _ = step(envs)[0], sync.step(idle(sync))
    envs.call("arm", [4], fault)
    obs, rewards, terminated, truncated, infos = found = step(envs)
    assert_same([a[rest] for a in found[:4]], [a[rest] for a in sync.step(idle(sync))[:4]])
    assert restarted(infos) == np.flatnonzero(truncated).tolist() == lost
    assert not terminated.any() and not rewards[lost].any()
    last = np.stack(infos["final_obs"][lost]) if mode == "same_step" else obs[lost]
    assert_same(last, before[lost])

    if mode == "next_step":
        obs, _, _, truncated, infos = step(envs)
        sync.step(idle(sync))
        assert not truncated.any() and not restarted(infos)
    elif mode == "disabled":
        obs, _ = envs.reset(options={"reset_mask": truncated})
    assert not obs[lost, 1].any()
    assert len({*obs[lost, 2], *before[:, 2]}) == len(lost) + envs.num_envs, "a seed was reused"
    obs = step(envs)[0]
    assert (obs[lost, 1] == 1).all()
    assert_same(obs[rest], sync.step(idle(sync))[0][rest])


@pytest.mark.parametrize("mode", MODES)
def test_lost_episodes_end_truncated_and_other_envs_are_untouched(cluster, mode):
    with twins(walkers(6, length=9), 2, mode, max_restarts=4) as (envs, sync):
        for step, crash in [(step_whole, "segfault"), (step_by_halves, "exit")]:
            check_fault(envs, sync, mode, step, "raise", [4])
            check_fault(envs, sync, mode, step, crash, [3, 4, 5])
        assert envs.restarts == 4
        envs.call("arm", [1], "raise")
        with pytest.raises(EnvError, match=r"(?s)Env 1 failed.*All 4 restarts are used up"):
            envs.step(idle(envs))


@pytest.mark.parametrize(
    ("mode", "fault", "step"),
    [
        ("next_step", "hang", step_by_halves),
        ("same_step", "late", step_whole),
        ("disabled", "hang", step_whole),
    ],
)
def test_timeout_rebuilds_the_actor_and_is_one_fault(cluster, mode, fault, step):
    with twins(walkers(6, length=9), 2, mode, max_restarts=1, step_timeout=0.5) as (envs, sync):
        check_fault(envs, sync, mode, step, fault, [3, 4, 5])


@pytest.mark.parametrize("mode", MODES)
def test_env_that_fails_in_reset_is_reset_again_and_its_neighbours_only_once(cluster, mode):
    with twins(walkers(4), 1, mode, max_restarts=3) as (envs, sync):
        envs.reset(seed=0), sync.reset(seed=0)
        envs.call("arm", [1, 2], "raise", "reset")
        obs, infos = envs.reset()
        assert restarted(infos) == [1, 2]
        assert_same(obs[[0, 3]], sync.reset()[0][[0, 3]])

        before = envs.step(idle(envs))[0]
        envs.call("arm", [0], "segfault", "reset")
        obs, infos = envs.reset(options={"reset_mask": np.arange(4) == 0})
        assert restarted(infos) == [0] and obs[0, 1] == 0
        assert_same(obs[1:], before[1:])
        _, _, _, truncated, infos = envs.step(idle(envs))
        assert restarted(infos) == np.flatnonzero(truncated).tolist() == [1, 2, 3]


@pytest.mark.parametrize("mode", ["next_step", "same_step"])
def test_finished_episode_is_kept_when_its_autoreset_raises(cluster, mode):
    with xrl.make_vec(walkers(2, length=1), num_actors=1, autoreset_mode=mode, max_restarts=1) as e:
        e.reset(seed=0)
        e.call("arm", [1], "raise", "reset")
        obs, rewards, terminated, truncated, infos = e.step(idle(e))
        assert rewards.all() and terminated.all() and not truncated.any()
        assert (infos["final_obs"] if mode == "same_step" else obs)[1][1] == 1
        if mode == "next_step":
            obs, _, _, truncated, infos = e.step(idle(e))
        assert restarted(infos) == [1] and not obs[:, 1].any() and not truncated.any()


def test_rebuilt_env_keeps_its_attributes_and_a_seeded_run_repeats(cluster):
    runs = []
    for _ in range(2):
        with xrl.make_vec(walkers(2), num_actors=1, max_restarts=1) as envs:
            envs.set_attr("pay", [2.0, 3.0])
            envs.reset(seed=0)
            envs.call("arm", [1], "exit")
            runs.append([envs.step(idle(envs)) for _ in range(3)])
    assert_same(*runs)
    assert runs[0][-1][1].tolist() == [2.0, 3.0]


def test_fresh_seeds_do_not_depend_on_which_fault_is_heard_first(cluster):
    runs = []
    for order in ([0, 1], [1, 0]):
        with xrl.make_vec(walkers(2), num_actors=2, max_restarts=2) as envs:
            envs.reset(seed=0)
            envs.call("arm", order, "raise")
            for index in order:
                envs.send([0], [index]), envs.recv()
            runs.append(envs.step(idle(envs))[0])
    assert_same(*runs)


def test_rebuilt_env_gets_an_attribute_as_it_was_when_set(cluster):
    with xrl.make_vec(walkers(2), num_actors=1, max_restarts=1) as envs:
        envs.set_attr("goal", goal := np.zeros(2))
        goal += 7
        envs.reset(seed=0)
        envs.call("arm", [1], "raise")
        envs.step(idle(envs))
        assert not np.any(envs.get_attr("goal"))


def test_rebuilt_env_can_be_rendered_and_that_changes_no_result(cluster):
    runs = []
    for renders in (False, True):
        ordered = {"wrappers": [gym.wrappers.OrderEnforcing], "num_actors": 1, "max_restarts": 1}
        with xrl.make_vec(walkers(2), **ordered) as envs:
            envs.reset(seed=0)
            envs.call("arm", [1], "raise")
            envs.step(idle(envs))
            assert not renders or [frame.max() for frame in envs.render()] == [1, 1]
            runs.append([envs.step(idle(envs)) for _ in range(2)])
    assert_same(*runs)


def test_call_that_always_crashes_its_env_is_an_error_after_one_restart(cluster):
    with xrl.make_vec(walkers(2), num_actors=1, max_restarts=-1) as envs:
        envs.set_attr("crash", [int, partial(os._exit, 7)])
        with pytest.raises(EnvError, match="Env 1 failed"):
            envs.call("crash")
        assert envs.restarts == 1
        assert envs.reset()[0][:, 0].tolist() == [0, 1]


def test_step_works_on_an_actor_that_was_replaced_between_two_steps(cluster):
    with xrl.make_vec(walkers(4, length=9), num_actors=2, max_restarts=1) as envs:
        envs.reset(seed=0)
        before = step_whole(envs)[0]
        envs.call("arm", [3], "exit")
        assert_same(step_by_halves(envs)[0][3], before[3])
        for count in (3, 4):
            assert step_whole(envs)[0][[0, 1, 3], 1].tolist() == [count, count, count - 3]
        assert envs.restarts == 1


def test_seed_that_breaks_an_env_is_replaced(cluster):
    with xrl.make_vec(walkers(3, bad_seed=11), num_actors=1, max_restarts=1) as envs:
        obs, infos = envs.reset(seed=10)
    assert restarted(infos) == [1]
    assert_same(obs[[0, 2]], serial(walkers(3)).reset(seed=10)[0][[0, 2]])


def test_env_that_can_never_start_is_an_error_even_with_endless_restarts(cluster):
    with xrl.make_vec(walkers(2), num_actors=1, max_restarts=-1) as envs:
        envs.set_attr("cursed", [False, True])
        with pytest.raises(EnvError, match=r"(?s)Env 1 failed.*no level.*times in a row"):
            envs.reset()


@pytest.mark.slow
def test_twenty_sigkills_in_100_000_steps_lose_only_the_episodes_in_flight(cluster):
    count, length, per_actor = 60, 13, 20
    factories, rng = walkers(count, length=length), np.random.default_rng(0)
    spared = serial(factories[-per_actor:], "same_step")
    with xrl.make_vec(factories, num_actors=3, autoreset_mode="same_step", max_restarts=20) as envs:
        last, _ = envs.reset(seed=0)
        spared.reset(seed=count - per_actor)
        starts, paid = list(last[:, 2]), 0
        for _ in range(20):
            first = per_actor * rng.integers(2)
            victims, pid = list(range(first, first + per_actor)), envs.get_attr("pid")[first]
            # From another thread, so that the signal lands at any point of a step.
            killer = threading.Timer(rng.random() * 0.01, os.kill, (pid, signal.SIGKILL))
            killer.start()
            losses = []
            for tick in range(85):
                if tick == 84:
                    killer.join()
                    eventually(lambda pid=pid: not is_alive(pid))
                actions = rng.integers(2, size=count)
                obs, rewards, terminated, truncated, infos = step = envs.step(actions)
                assert_same(
                    [a[-per_actor:] for a in step[:4]], [*spared.step(actions[-per_actor:])[:4]]
                )
                assert restarted(infos) == np.flatnonzero(truncated).tolist()
                losses += restarted(infos)
                done, reached = terminated | truncated, obs.copy()
                if done.any():
                    reached[done] = np.stack(infos["final_obs"][done])
                assert_same(reached, last + np.outer(~truncated, [0, 1, 0]))
                assert (rewards == ~truncated).all() and not obs[done, 1].any()
                assert (terminated == (reached[:, 1] == length)).all()
                starts += list(obs[done, 2])
                last, paid = obs, paid + rewards.sum()
            assert losses == victims
        assert envs.restarts == 20
    assert paid >= 100_000
    assert len(set(starts)) == len(starts), "an episode was played twice"
