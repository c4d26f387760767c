"""A simulator that runs its own loop, in another process, behaves as an env and never hangs one."""

import os
import signal
import sys
import time
from contextlib import suppress
from functools import partial

import gymnasium as gym
import pytest
from gymnasium.utils.env_checker import data_equivalence

import xrl
from tests.conftest import sandboxed
from tests.support import eventually, is_alive
from xrl.env import EnvError, ExternalEnv, external_env

SPACE = gym.spaces.Discrete(100)
FAULTS = {
    "raise": (lambda: 1 / 0, "(?s)ZeroDivisionError.*in faulty"),
    "kill": (lambda: os.kill(os.getpid(), signal.SIGKILL), "SIGKILL"),
    "exit": (lambda: sys.exit(3), r"SystemExit\(3\)"),
    "return": (lambda: None, "returned before it called agent.end_episode"),
}


@pytest.fixture(scope="module", autouse=True)
def _cluster():
    with sandboxed():
        xrl.connect()
        yield


def cartpole(agent):
    env = gym.make("CartPole-v1", max_episode_steps=12)
    obs, _ = env.reset(seed=agent.seed)
    while True:
        obs, reward, terminated, truncated, _ = env.step(agent.act(obs))
        agent.reward(reward)
        if terminated or truncated:
            agent.end_episode(obs, truncated=not terminated)
            obs, _ = env.reset()


def faulty(fault, agent):
    """Meets the fault at the action 1."""
    while not agent.act(0, {"pid": os.getpid()}):
        pass
    fault()


def test_it_gives_what_the_env_inside_gives():
    plain, ends = gym.make("CartPole-v1", max_episode_steps=12), set()
    with ExternalEnv(cartpole, plain.observation_space, plain.action_space) as env:
        for seed, period in [(1, 1), (None, 2), (2, 2), (None, 1)]:
            assert data_equivalence(env.reset(seed=seed), plain.reset(seed=seed))
            for t in range(12):
                step = env.step(t % period)
                assert data_equivalence(step, plain.step(t % period))
                if any(step[2:4]):
                    break
            ends.add(step[2:4])
        with pytest.raises(gym.error.ResetNeeded):
            env.step(0)
    assert ends == {(True, False), (False, True)}


def test_rewards_add_up_and_a_simulator_that_returns_is_called_again():
    def one_episode(agent):
        agent.reward(100)
        agent.end_episode(0)  # before the agent's turn
        agent.reward(1)
        action = agent.act(agent.seed or 0)
        agent.reward(2)
        agent.reward(action)
        agent.end_episode(9, info={"won": True})

    with ExternalEnv(one_episode, SPACE, SPACE) as env:
        for seed in (5, None):
            assert env.reset(seed=seed) == (seed or 0, {})
            assert env.step(4) == (9, 7, True, False, {"won": True})


def test_an_early_reset_and_close_let_it_clean_up(tmp_path):
    def tidy(agent):
        try:
            with suppress(Exception):
                faulty(None, agent)
        finally:
            with open(tmp_path / "log", "a") as log:
                log.write("stopped ")

    with ExternalEnv(tidy, SPACE, SPACE) as env:
        (pid,) = {env.reset()[1]["pid"] for _ in range(2)}
    assert (tmp_path / "log").read_text() == "stopped stopped "
    eventually(lambda: not is_alive(pid))


@pytest.mark.parametrize(("fault", "cause"), FAULTS.values(), ids=FAULTS)
def test_a_fault_is_an_error_and_a_reset_mends_it(fault, cause):
    with ExternalEnv(partial(faulty, fault), SPACE, SPACE) as env:
        pid = env.reset()[1]["pid"]
        with pytest.raises(EnvError, match=cause) as info:
            env.step(1)
        assert "max_restarts" not in str(info.value)  # which it does not take
        assert env.reset()[1]["pid"] != pid != os.getpid()
        assert env.step(0)[0] == 0


@pytest.mark.slow
def test_one_that_hangs_or_ignores_the_stop_is_killed(monkeypatch):
    def stubborn(agent):
        with suppress(BaseException):
            faulty(lambda: None, agent)
        time.sleep(600)

    monkeypatch.setattr(external_env, "_STOP_SECONDS", 0.1)
    with ExternalEnv(stubborn, SPACE, SPACE, timeout=3) as env:
        pids = [env.reset()[1]["pid"] for _ in range(2)]
        with pytest.raises(EnvError, match="neither asked for an action nor ended its episode"):
            env.step(1)
        eventually(lambda: not any(map(is_alive, pids)))


def test_a_vector_env_rebuilds_one_that_dies():
    make = partial(ExternalEnv, partial(faulty, FAULTS["kill"][0]), SPACE, SPACE)
    with xrl.make_vec(make, 1, max_restarts=1, autoreset_mode="same_step") as envs:
        envs.reset(seed=0)
        assert envs.step([1])[3][0] and not envs.step([0])[3][0] and envs.restarts == 1


def test_misuse_is_refused():
    with ExternalEnv(lambda agent: None, SPACE, SPACE) as env, pytest.raises(EnvError, match="act"):
        env.reset()
    with pytest.raises(TypeError, match="action_space must be a Gymnasium space"):
        ExternalEnv(cartpole, SPACE, 2)
    with pytest.raises(ValueError, match="cannot set max_restarts"):
        ExternalEnv(cartpole, SPACE, SPACE, actor_options={"max_restarts": 1})
