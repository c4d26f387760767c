import time

import numpy as np
import pytest

import xrl
from tests.envs.checks import assert_same, idle, restarted, serial, twins
from tests.envs.sims import walkers
from tests.support import eventually


def test_slow_env_holds_up_nobody(cluster, tmp_path):
    with xrl.make_vec(walkers(3, length=100), num_actors=3) as envs:
        envs.reset(seed=0)
        envs.call("arm", [1], tmp_path / "gate")
        envs.send([0], [1])
        for count in range(1, 21):
            envs.send([1, 0], [2, 0])
            obs, _, _, _, infos, ids = envs.recv(2)
            assert ids.tolist() == obs[:, 0].tolist() == [0, 2]
            assert obs[:, 1].tolist() == [count, count]
            assert infos["action"].tolist() == [0, 1]

        obs, rewards, terminated, truncated, infos, ids = envs.recv(1, timeout=0.01)
        assert obs.shape == (0, 3) and infos == {}
        assert rewards.shape == terminated.shape == truncated.shape == ids.shape == (0,)

        (tmp_path / "gate").touch()
        obs, *_, ids = envs.recv()
        assert ids.tolist() == [1] and obs[0, 1] == 1


@pytest.mark.parametrize("mode", ["next_step", "same_step"])
def test_each_env_has_its_serial_history_in_any_order_of_sends(cluster, mode):
    rng, factories = np.random.default_rng(0), walkers(7, length=3)
    alone = [serial([factory], mode) for factory in factories]
    for index, sync in enumerate(alone):
        sync.reset(seed=index)
    with xrl.make_vec(factories, num_actors=3, autoreset_mode=mode) as envs:
        envs.reset(seed=0)
        sent = {}
        for _ in range(60):
            free = [i for i in rng.permutation(7) if i not in sent]
            for group in np.array_split(free, 2):
                actions = rng.integers(2, size=len(group))
                envs.send(actions, group)
                sent.update(zip(group.tolist(), actions, strict=True))
            least = rng.integers(1, 8)
            *step, infos, ids = envs.recv(least)
            assert len(ids) >= least
            for row, index in enumerate(ids):
                *wanted, info = alone[index].step(np.array([sent.pop(index)]))
                assert_same([part[row : row + 1] for part in step], wanted)
                if "action" in info:
                    assert infos["action"][row] == info["action"][0]
                assert infos.get("_action", [False] * 7)[row] == ("action" in info)


def gated(folder):
    """Its envs can be built only while the gate exists."""

    def wrap(env):
        while not (folder / "gate").exists():
            time.sleep(0.002)
        if (folder / "trap").exists():
            (folder / "trap").unlink()
            raise RuntimeError("no licence is free")
        return env

    (folder / "gate").touch()
    return xrl.make_vec(walkers(4, length=100), num_actors=2, wrappers=[wrap], max_restarts=2)


def start_rebuilding(envs, folder, fault):
    envs.reset(seed=0)
    envs.call("arm", [0], fault)
    (folder / "gate").unlink()
    envs.send([0], [0])
    eventually(lambda: not len(envs.recv(1, timeout=0.01)[-1]) and envs.restarts)


@pytest.mark.parametrize(("fault", "lost"), [("raise", [0]), ("exit", [0, 1])])
@pytest.mark.parametrize("fails_once", [False, True])
def test_rebuilding_holds_up_no_timeout_and_no_other_actor(
    cluster, tmp_path, fault, lost, fails_once
):
    with gated(tmp_path) as envs:
        start_rebuilding(envs, tmp_path, fault)
        envs.send([0, 0], [1, 2])
        assert envs.recv(1)[-1].tolist() == [2]
        assert envs.recv(2, timeout=0.01)[-1].tolist() == []

        if fails_once:
            (tmp_path / "trap").touch()
        (tmp_path / "gate").touch()
        _, _, _, truncated, infos, ids = envs.recv(2)
        assert ids.tolist() == [0, 1]
        assert restarted(infos) == np.flatnonzero(truncated).tolist() == lost
        assert envs.restarts == 1 + fails_once


@pytest.mark.parametrize("fault", ["raise", "exit"])
def test_call_reset_and_close_work_during_a_rebuild(cluster, tmp_path, fault):
    with gated(tmp_path) as envs:
        start_rebuilding(envs, tmp_path, fault)
        (tmp_path / "gate").touch()
        assert envs.get_attr("index") == (0, 1, 2, 3)
    with gated(tmp_path) as envs:
        start_rebuilding(envs, tmp_path, fault)
        (tmp_path / "gate").touch()
        assert_same(envs.reset(seed=0)[0], serial(walkers(4)).reset(seed=0)[0])
    with gated(tmp_path) as envs:
        start_rebuilding(envs, tmp_path, fault)
        envs.close(timeout=0.1)


def test_full_reset_discards_steps_in_flight(cluster):
    with twins(walkers(4), 2) as (envs, sync):
        envs.reset(seed=1)
        envs.send([0, 0, 0], [0, 1, 3])
        assert_same(envs.reset(seed=0), sync.reset(seed=0))
        envs.send(idle(envs))
        assert_same(envs.recv(4), (*sync.step(idle(sync)), np.arange(4)))


def test_misuse_is_refused_and_loses_no_step(cluster):
    with xrl.make_vec(walkers(3), num_actors=1) as envs:
        envs.reset(seed=0)
        envs.send([0], [1])
        for message, misuse in [
            ("Env 1 has a step in flight", lambda: envs.send([0], [1])),
            ("Env 1 has a step in flight", lambda: envs.step(idle(envs))),
            ("in flight", lambda: envs.reset(options={"reset_mask": np.arange(3) == 0})),
            ("twice", lambda: envs.send([0, 0], [2, 2])),
            ("from 0 to 2", lambda: envs.send([0], [3])),
            ("from 0 to 2", lambda: envs.send([0], [-1])),
            ("from 0 to 2", lambda: envs.send([0], [True, False, False])),
            (r"shape \(2,\)", lambda: envs.send([0, 0], [0])),
            ("min_envs is 2, but 1 envs", lambda: envs.recv(2)),
        ]:
            with pytest.raises(ValueError, match=message):
                misuse()
        assert envs.recv()[-1].tolist() == [1]
        assert envs.step(idle(envs))[0][:, 1].tolist() == [1, 2, 1]
