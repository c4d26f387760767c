"""Without max_restarts, a fault is an error that names the env, and a full reset mends it."""

import os
import signal

import pytest

import xrl
from tests.envs.checks import MODES, assert_same, idle, restarted, twins
from tests.envs.sims import walkers
from tests.support import eventually, is_alive
from xrl.env import EnvError

CAUSES = {"raise": "contact buffer overflow", "segfault": "SIGSEGV", "exit": r"code 7"}


def assert_reset_mends(envs, sync):
    assert_same(envs.reset(seed=0)[0], sync.reset(seed=0)[0])
    assert_same(envs.step(idle(envs)), sync.step(idle(sync)))


@pytest.mark.parametrize(("mode", "use"), list(zip(MODES, ["step", "recv", "reset"], strict=True)))
def test_one_failing_env_in_64_is_named_with_its_cause(cluster, mode, use):
    with twins(walkers(64), 2, mode) as (envs, sync):
        envs.reset(seed=0)
        for fault, cause in CAUSES.items():
            envs.call("arm", [37], fault, "reset" if use == "reset" else "step")
            with pytest.raises(EnvError, match=f"(?s)Env 37 failed.*{cause}.*max_restarts") as info:
                if use == "recv":
                    envs.send(idle(envs))
                    envs.recv(64)
                else:
                    envs.step(idle(envs)) if use == "step" else envs.reset()
            assert info.value.index == 37 and str(info.value).count("set max_restarts") == 1
            assert fault == "exit" or "in _trip" in str(info.value)
            with pytest.raises(Exception, match=r"Call reset\(\)"):
                envs.step(idle(envs))
            assert_reset_mends(envs, sync)
        assert envs.restarts == 0


@pytest.mark.parametrize("where", ["step", "reset"])
def test_env_that_hangs_holding_the_gil_is_named_with_its_stack(cluster, where):
    with twins(walkers(4), 1, step_timeout=0.5) as (envs, sync):
        envs.reset(seed=0)
        envs.call("arm", [2], "hang", where)
        with pytest.raises(EnvError, match=r"(?s)Env 2 failed.*0\.5 s.*in _trip"):
            envs.step(idle(envs)) if where == "step" else envs.reset()
        assert_reset_mends(envs, sync)


def test_one_reset_mends_faults_in_several_actors(cluster):
    with twins(walkers(6), 3) as (envs, sync):
        envs.reset(seed=0)
        envs.call("arm", [0, 5], "raise")
        envs.call("arm", [2], "exit")
        with pytest.raises(EnvError, match="Env 0 failed"):
            envs.step(idle(envs))
        assert restarted(envs.reset()[1]) == [0, 2, 3, 5]
        assert_reset_mends(envs, sync)


def test_actor_killed_between_steps_names_its_envs(cluster):
    with twins(walkers(4), 2) as (envs, sync):
        envs.reset(seed=0)
        os.kill(pid := envs.get_attr("pid")[2], signal.SIGKILL)
        eventually(lambda: not is_alive(pid))
        with pytest.raises(EnvError, match=r"(?s)Envs 2 to 3 were lost.*SIGKILL") as info:
            envs.step(idle(envs))
        assert info.value.index is None
        assert_reset_mends(envs, sync)


def test_reset_mends_an_actor_that_died_after_its_env_raised(cluster):
    with twins(walkers(2), 1) as (envs, sync):
        envs.reset(seed=0)
        envs.call("arm", [1], "raise")
        envs.call("arm", [1], "exit", "close")
        with pytest.raises(EnvError, match="Env 1 failed"):
            envs.step(idle(envs))
        assert_reset_mends(envs, sync)


def test_error_in_a_called_method_is_no_fault_of_the_env(cluster):
    with xrl.make_vec(walkers(3), num_actors=2, max_restarts=1) as envs:
        envs.reset(seed=0)
        with pytest.raises(EnvError, match=r"(?s)Env 2 failed.*no such joint"):
            envs.call("fail", 2)
        with pytest.raises(AttributeError, match="gravity"):
            envs.get_attr("gravity")
        assert envs.step(idle(envs))[0][:, 1].tolist() == [1, 1, 1]
        assert envs.restarts == 0
