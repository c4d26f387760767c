"""A large batch of observations is lent, not copied. It must still be the caller's own."""

import gymnasium as gym
import numpy as np
import pytest

import xrl
from tests.envs.checks import assert_same_run, idle, restarted, twins


class Frames(gym.Env):
    """Each frame is filled with the number of its step."""

    observation_space = gym.spaces.Box(0, 255, (256, 256), np.uint8)
    action_space = gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return np.zeros((256, 256), np.uint8), {}

    def step(self, action):
        if action == 2 and self.steps == 77:
            raise RuntimeError("no frame")
        self.steps += 1
        return np.full((256, 256), self.steps, np.uint8), 1.0, self.steps == 200, False, {}


@pytest.mark.parametrize("caller_steps", [False, True])
def test_no_step_changes_an_earlier_batch_or_a_view_of_one(box, caller_steps):
    rng, kept = np.random.default_rng(0), {}
    views = [lambda obs: obs, lambda obs: obs[1, ::2].T, lambda obs: memoryview(obs[2])]
    with xrl.make_vec(Frames, 4, num_actors=2, caller_steps=caller_steps) as envs:
        envs.reset(seed=0)
        assert not envs.step(idle(envs))[0].flags.owndata
        for step in range(2, 150):
            kept[step] = views[rng.integers(3)](envs.step(idle(envs))[0])
            assert all((np.asarray(view) == number).all() for number, view in kept.items())
            kept = {number: view for number, view in kept.items() if rng.random() < 0.75}
        last = envs.step(idle(envs))[0]
    assert (last == 150).all()


def test_results_are_syncs(box):
    with twins([Frames] * 3, 2) as (envs, sync):
        assert_same_run(envs, sync, seed=0, steps=30)


def test_lost_episode_ends_at_its_true_observation_although_the_caller_changed_it(box):
    with xrl.make_vec(Frames, 2, max_restarts=1) as envs:
        envs.reset(seed=0)
        for _ in range(77):
            envs.step([0, 0])[0].fill(255)
        obs, *_, infos = envs.step([0, 2])
        assert restarted(infos) == [1] and obs[:, 0, 0].tolist() == [78, 77]


def test_child_of_a_fork_keeps_the_batch_that_it_inherited(box):
    result = box.script("""
        import os
        import xrl
        from gymnasium.wrappers import TransformObservation
        import gymnasium as gym, numpy as np

        def enlarged(env):
            space = gym.spaces.Box(-9, 9, (40_000,))
            return TransformObservation(env, lambda obs: obs.repeat(10_000), space)

        with xrl.make_vec("CartPole-v1", 2, wrappers=[enlarged]) as envs:
            envs.reset(seed=0)
            obs = envs.step([0, 0])[0]
            before, (wait, go) = obs.copy(), os.pipe()
            if not (child := os.fork()):
                os.read(wait, 1)
                os._exit(0 if (obs == before).all() else 1)
            del obs
            for _ in range(5):
                envs.step([1, 1])
            os.write(go, b".")
            print(os.waitpid(child, 0)[1])
    """)
    assert result.stdout == "0\n"
