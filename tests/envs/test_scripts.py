"""Programs as a user writes them: their own ids, their own cluster, and the example."""

import re

import pytest

import xrl
from tests.envs.sims import walkers
from tests.support import ROOT

ENV = """
import gymnasium as gym

class Dial(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(9)

    def __init__(self, value):
        self.value = value

    def reset(self, *, seed=None, options=None):
        return self.value, {}
"""
MAIN = """
import sys
import plugin
import xrl

gym.register("ByClass-v0", Dial, kwargs={"value": 1})
gym.register("ByName-v0", "__main__:Dial", kwargs={"value": 2})
gym.register("Short-v0", "gymnasium.envs.classic_control:CartPoleEnv", max_episode_steps=7)

ids = ["ByClass-v0", "ByName", "lab/Imported-v0", "late:Late-v0"]
for given in (ids, [lambda name=name: gym.make(name) for name in ids]):
    with xrl.make_vec(given, num_actors=1) as envs:
        print(envs.reset()[0])

def short():
    env = gym.make("Short-v0")
    env.unwrapped.has_torch = lambda: "torch" in sys.modules
    return env

with xrl.make_vec(short, 1) as envs:
    print(envs.get_attr("spec")[0].max_episode_steps, *envs.call("has_torch"))

gym.register("CartPole-v1", "gymnasium.envs.classic_control:CartPoleEnv", max_episode_steps=3)
with xrl.make_vec(lambda: gym.make("CartPole-v1"), 1) as envs:
    print(envs.get_attr("spec")[0].max_episode_steps)
print("torch" in sys.modules)
"""


def test_ids_registered_in_main_or_by_an_import_work_without_torch(each_box):
    each_box.write("plugin.py", ENV + 'gym.register("lab/Imported-v0", Dial, kwargs={"value": 3})')
    each_box.write("late.py", ENV + 'gym.register("Late-v0", "late:Dial", kwargs={"value": 4})')
    lines = each_box.script(ENV + MAIN).stdout.splitlines()
    assert lines == ["[1 2 3 4]", "[1 2 3 4]", "7 False", "3", "False"]


def test_actors_are_sized_to_the_free_cores(box):
    xrl.connect(cpu_num=2, placement_timeout=10)
    for options, wanted in [
        ({}, 2),
        ({"num_actors": 3}, 3),
        ({"actor_options": {"n_cpu": 2}}, 1),
    ]:
        with xrl.make_vec(walkers(4), **options) as envs:
            assert envs.num_actors == len(set(envs.get_attr("pid"))) == wanted


def test_actors_are_sized_to_the_gpus_and_the_host_that_they_ask_for(box):
    address = box.start("--cpu-num", 4, "--gpu", "0")
    box.join(address, "--cpu-num", 1, "--gpu", "", "--advertise", "localhost")
    xrl.connect(address, placement_timeout=10)
    for options, wanted in [({"n_gpu": 0.4}, 2), ({"n_gpu": 1}, 1), ({"host": "localhost"}, 1)]:
        with xrl.make_vec(walkers(8), actor_options=options) as envs:
            assert envs.num_actors == wanted


def test_actors_are_sized_to_their_resources_and_too_many_are_refused(box):
    xrl.connect(cpu_num=4, resources={"licence": 3}, placement_timeout=10)
    options = {"resources": {"licence": 1}}
    with pytest.raises(xrl.ResourceError, match=r"lack of 'licence'.* at most 3.*num_actors"):
        xrl.make_vec(walkers(8), num_actors=4, actor_options=options)
    with xrl.make_vec(walkers(8), actor_options=options) as envs:
        assert envs.num_actors == 3


@pytest.mark.slow
def test_example_learns_acrobot(box):
    output = box.python(ROOT / "examples/vector_envs.py").stdout
    assert int(re.search(r"Mean return over \d+ episodes: (-?\d+)", output)[1]) >= -100


@pytest.mark.parametrize("caller_steps", [False, True])
def test_vector_env_works_again_after_ctrl_c_at_any_moment(each_box, caller_steps):
    result = each_box.script(f"""
        import random, signal
        import xrl

        signal.signal(signal.SIGALRM, signal.default_int_handler)
        rng, actions = random.Random(0), [0, 1, 0, 1]
        with xrl.make_vec("CartPole-v1", 4, num_actors=2, caller_steps={caller_steps}) as envs:
            envs.reset(seed=0)
            expected = envs.step(actions)[0]
            for _ in range(200):
                try:
                    signal.setitimer(signal.ITIMER_REAL, rng.uniform(0.0001, 0.002))
                    while True:
                        envs.step(actions)
                except KeyboardInterrupt:
                    envs.reset(seed=0)
                    assert (envs.step(actions)[0] == expected).all()
        print("done")
    """)
    assert result.stdout == "done\n"
