import threading
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import xrl
from tests.envs.checks import idle
from tests.envs.sims import Sampler, Walker, walkers
from xrl.env import EnvError


def test_bad_arguments_are_named(cluster):
    for kind, message, args, kwargs in [
        (gym.error.Error, "no env 'CartPol-v1'.*CartPole", ("CartPol-v1", 2), {}),
        (gym.error.Error, "no env 'CartPole-v9'", ("CartPole-v9", 2), {}),
        (TypeError, "needs num_envs", ("CartPole-v1",), {}),
        (TypeError, "lambda", (Walker(), 2), {}),
        (TypeError, "num_envs", (Walker, 2.0), {}),
        (ValueError, "num_envs", (Walker, 0), {}),
        (ValueError, "3 factories, for num_envs=2", (walkers(3), 2), {}),
        (ValueError, "num_actors", (Walker, 2), {"num_actors": 0}),
        (ValueError, "max_restarts", (Walker, 2), {"max_restarts": -2}),
        (ValueError, "step_timeout", (Walker, 2), {"step_timeout": 0}),
        (TypeError, "caller_steps must be True or False", (Walker, 2), {"caller_steps": "no"}),
        (ValueError, "Leave out either", (Walker, 2), {"caller_steps": True, "step_timeout": 1}),
        (ValueError, "autoreset_mode", (Walker, 2), {"autoreset_mode": "never"}),
        (TypeError, "wrappers", (Walker, 2), {"wrappers": gym.wrappers.Autoreset}),
        (ValueError, "cannot set max_rest", (Walker, 2), {"actor_options": {"max_restarts": 1}}),
        (TypeError, "lock", (Walker, 1), {"env_kwargs": {"folder": threading.Lock()}}),
        (EnvError, "(?s)Env 0 failed.*colour", (Walker, 1), {"env_kwargs": {"colour": 1}}),
        (EnvError, "(?s)Env 1 failed.*not a gymnasium.Env", ([Walker, dict],), {}),
    ]:
        with pytest.raises(kind, match=message):
            xrl.make_vec(*args, **kwargs)


@pytest.mark.parametrize("num_actors", [1, 2])
def test_factories_whose_spaces_differ_are_named(cluster, num_actors):
    factories = [partial(Sampler, spaces.Discrete(n)) for n in (2, 3)]
    with pytest.raises(ValueError, match=r"Env 1 .*Discrete\(3\), but env 0 has Discrete\(2\)"):
        xrl.make_vec(factories, num_actors=num_actors)


def test_bad_actions_seeds_and_masks_are_refused_before_any_env_moves(cluster):
    space = spaces.Dict(arm=spaces.Box(-1, 1, (2,)), say=spaces.Text(3))
    with xrl.make_vec(partial(Sampler, space), 3, num_actors=1, max_restarts=1) as envs:
        good = envs.action_space.sample()
        with pytest.raises(gym.error.ResetNeeded):
            envs.step(good)
        envs.reset(seed=0)
        for message, actions in [
            (r"\['arm'\] has the shape \(2, 2\).*need \(3, 2\)", {**good, "arm": np.ones((2, 2))}),
            (r"\['arm'\] has the shape \(3,\)", {**good, "arm": np.ones(3)}),
            (r"\['arm'\] is missing or ragged", {**good, "arm": [[0, 0], [0], [0, 0]]}),
            (r"\['arm'\] must be numbers", {**good, "arm": np.full((3, 2), "a")}),
            (r"\['say'\] has the shape \(1,\)", {**good, "say": ("a",)}),
            (r"\['say'\] is missing", {"arm": good["arm"]}),
            ("is missing", None),
        ]:
            with pytest.raises(ValueError, match=message):
                envs.step(actions)
        for message, misuse in [
            ("2 seeds for 3 envs", lambda: envs.reset(seed=[1, 2])),
            ("negative", lambda: envs.reset(seed=-1)),
            ("3 booleans", lambda: envs.reset(options={"reset_mask": np.ones(2, bool)})),
            ("3 booleans", lambda: envs.reset(options={"reset_mask": np.ones(3)})),
            ("2 values of x for 3 envs", lambda: envs.set_attr("x", [1, 2])),
        ]:
            with pytest.raises(ValueError, match=message):
                misuse()
        assert envs.step(good)[4]["_got"].all()
        assert envs.restarts == 0


def test_result_that_does_not_fit_names_the_env_and_is_never_restarted(cluster):
    obs = np.zeros(3)
    with xrl.make_vec(walkers(4), num_actors=2, max_restarts=5) as envs:
        for message, result in [
            (r"shape \(2,\), but its space has \(3,\)", (obs[:2], 0, False, False, {})),
            ("dtype complex128, but its space has float64", (obs + 1j, 0, False, False, {})),
            ("two booleans and a dict", (obs, 0, False, {})),
            (r"shape \(\)", (None, 0, False, False, {})),
            ("two booleans and a dict", (obs, "much", False, False, {})),
            ("two booleans and a dict", (obs, 0, obs, False, {})),
            ("two booleans and a dict", (obs, 0, False, False, ["info"])),
        ]:
            assert envs.reset(seed=0)[1] == {}
            envs.call("arm", [3], result)
            with pytest.raises(EnvError, match=f"(?s)Env 3 failed.*{message}"):
                envs.step(idle(envs))
        envs.reset()
        envs.call("arm", [3], "lock")
        with pytest.raises(EnvError, match=r"(?s)One of envs 2 to 3 failed.*guard"):
            envs.step(idle(envs))
        assert envs.restarts == 0


def test_stepping_a_finished_env_without_autoreset_is_an_error(cluster):
    with xrl.make_vec(walkers(1, length=1), autoreset_mode="disabled", max_restarts=1) as envs:
        envs.reset()
        envs.step([0])
        with pytest.raises(EnvError, match=r"(?s)Env 0 failed.*reset_mask"):
            envs.step([0])
