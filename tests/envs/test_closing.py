import os
import signal

import pytest
from gymnasium.error import ClosedEnvironmentError

import xrl
from tests.envs.checks import idle
from tests.envs.sims import Walker, walkers
from tests.support import eventually, is_alive


def assert_all_end(pids):
    eventually(lambda: not any(map(is_alive, pids)))


def test_close_reaches_every_env_even_if_one_raises(cluster, tmp_path):
    with xrl.make_vec(walkers(4, folder=tmp_path), num_actors=2) as envs:
        pids = envs.get_attr("pid")
        envs.call("arm", [0], "raise", "close")
    assert sorted(path.name for path in tmp_path.iterdir()) == [f"closed-{i}" for i in (1, 2, 3)]
    assert_all_end(pids)


def test_close_reaches_the_neighbours_of_an_env_that_could_not_be_rebuilt(cluster, tmp_path):
    def only_once():
        (tmp_path / "built").touch(exist_ok=False)
        return Walker()

    factories = [only_once, *walkers(3, folder=tmp_path)[1:]]
    with xrl.make_vec(factories, num_actors=1, max_restarts=1) as envs:
        envs.reset()
        envs.call("arm", [0], "raise")
        with pytest.raises(xrl.env.EnvError, match="FileExistsError"):
            envs.step(idle(envs))
    assert sorted(path.name for path in tmp_path.glob("closed-*")) == ["closed-1", "closed-2"]


def test_close_returns_when_envs_hang_crash_or_are_dead(cluster):
    envs = xrl.make_vec(walkers(4), num_actors=4, max_restarts=-1)
    envs.reset()
    pids = envs.get_attr("pid")
    envs.call("arm", [0], "hang")
    envs.call("arm", [1], "hang", "close")
    envs.call("arm", [2], "segfault", "close")
    envs.send(idle(envs))
    os.kill(pids[3], signal.SIGKILL)
    envs.close(timeout=0.1)
    assert envs.closed and envs.restarts == 0
    assert_all_end(pids)


def test_use_after_close_is_an_error(cluster):
    with xrl.make_vec(walkers(1)) as envs:
        envs.reset()
    envs.close()
    for use in (
        *(envs.reset, envs.recv, envs.render),
        *(lambda: envs.step([0]), lambda: envs.send([0])),
        *(lambda: envs.get_attr("pay"), lambda: envs.set_attr("pay", 2)),
    ):
        with pytest.raises(ClosedEnvironmentError, match="is closed"):
            use()


def test_dropped_vector_env_ends_its_actors(cluster):
    envs = xrl.make_vec(walkers(2), num_actors=2)
    envs.reset()
    pids = envs.get_attr("pid")
    del envs
    assert_all_end(pids)


def test_close_returns_after_disconnect(cluster):
    envs = xrl.make_vec(walkers(1))
    envs.reset()
    envs.send([0])
    xrl.disconnect()
    try:
        envs.close()
    finally:
        xrl.connect()
    assert envs.closed
