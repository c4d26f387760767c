"""A forked child leaves alone the envs and pools that its parent is using, and does not hang."""

from textwrap import dedent

import pytest

PRELUDE = """
import os, sys
import gymnasium as gym
import xrl

def in_child(*actions):
    if not (child := os.fork()):
        for action in actions:
            try:
                action()
                print("done", flush=True)
            except Exception as error:
                print(type(error).__name__, flush=True)
        sys.exit()  # which leaves the `with` block of the caller
    assert os.waitpid(child, 0)[1] == 0
"""


def outcomes(box, source):
    return box.script(PRELUDE + dedent(source)).stdout.split()


@pytest.mark.parametrize("settings", ["", "max_restarts=1", "caller_steps=True"])
def test_vector_env_in_use_is_refused(box, settings):
    source = f"""
        sync = gym.make_vec("CartPole-v1", 2, "sync")
        with xrl.make_vec("CartPole-v1", 2, num_actors=1, {settings}) as envs:
            envs.reset(seed=0), sync.reset(seed=0)
            envs.step([0, 1]), sync.step([0, 1])
            in_child(
                lambda: envs.step([1, 1]),
                lambda: envs.send([1, 1]),
                envs.reset,
                lambda: envs.set_attr("gravity", 1.0),
            )
            print((envs.step([0, 0])[0] == sync.step([0, 0])[0]).all(), envs.restarts)
    """
    assert outcomes(box, source) == ["RuntimeError"] * 4 + ["True", "0"]


def test_vector_env_can_be_used_if_it_was_never_reset_or_has_no_actors(box):
    source = """
        with xrl.make_vec("CartPole-v1", 2, num_actors=1) as envs:
            in_child(envs.reset, lambda: envs.step([1, 1]))
            envs.reset()
        with xrl.make_vec("CartPole-v1", 2, num_actors=0, caller_steps=True) as envs:
            envs.reset()
            in_child(lambda: envs.step([1, 1]))
    """
    assert outcomes(box, source) == ["done"] * 3


def test_external_env_starts_another_simulator(box):
    source = """
        def count(agent):
            for number in range(9):
                agent.act(number)

        space = gym.spaces.Discrete(9)
        with xrl.env.ExternalEnv(count, space, space) as env:
            env.reset(), env.step(0)
            in_child(lambda: env.step(0), env.reset, lambda: env.step(0))
            print(env.step(0)[0])
    """
    assert outcomes(box, source) == ["ResetNeeded", "done", "done", "2"]


def test_pool_is_refused(box):
    source = """
        with xrl.Pool(1) as pool:
            in_child(lambda: pool.submit(abs, -1).result(20))
            print(pool.submit(abs, -2).result())
    """
    assert outcomes(box, source) == ["RuntimeError", "2"]
