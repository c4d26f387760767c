from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import vector as vector_wrappers
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

import xrl
from tests.envs.checks import MODES, assert_same, assert_same_run, idle, serial, twins
from tests.envs.sims import Sampler, Walker, walkers

LEAVES = [
    spaces.Box(-1, 1, (2, 3), np.float32),
    spaces.Box(-1, 1, (), np.float64),
    spaces.Box(0, 255, (3,), np.uint8),
    spaces.Box(0, 1, (2,), np.bool_),
    spaces.Box(0, 1, (0,), np.float16),
    spaces.Discrete(5, start=-2),
    spaces.MultiDiscrete([[2, 3], [4, 5]], dtype=np.int32),
    spaces.MultiBinary([2, 2]),
    spaces.Text(4),
    spaces.Sequence(spaces.Discrete(3)),
    spaces.Sequence(spaces.Box(0, 1, (2,)), stack=True),
    spaces.Graph(spaces.Box(0, 1, (2,)), spaces.Discrete(3)),
    spaces.OneOf([spaces.Discrete(2), spaces.Box(0, 1, (2,))]),
]
EVERY_SPACE = spaces.Dict(
    fixed=spaces.Tuple(LEAVES[:8]), free=spaces.Dict(inner=spaces.Tuple(LEAVES[8:]))
)
any_space = st.recursive(
    st.sampled_from(LEAVES),
    lambda inner: (
        st.lists(inner, min_size=1, max_size=3).map(spaces.Tuple)
        | st.dictionaries(st.sampled_from("abc"), inner, min_size=1).map(spaces.Dict)
    ),
    max_leaves=4,
)
seeds = st.integers(0, 2**31)


@pytest.mark.parametrize("mode", MODES)
def test_every_space_at_once_gives_syncs_results_from_unevenly_loaded_actors(cluster, mode):
    with twins([partial(Sampler, EVERY_SPACE)] * 5, 2, mode) as (envs, sync):
        for name in ("observation_space", "action_space", "metadata", "num_envs", "render_mode"):
            assert getattr(envs, name) == getattr(sync, name)
        assert envs.single_observation_space == envs.single_action_space == EVERY_SPACE
        assert_same_run(envs, sync, seed=1, steps=15)


@pytest.mark.parametrize("mode", MODES)
def test_infos_have_syncs_masks_and_dtypes(cluster, mode):
    with twins([partial(Sampler, spaces.Discrete(3))] * 7, 2, mode) as (envs, sync):

        @settings(max_examples=10)
        @given(seeds)
        def check(seed):
            assert_same_run(envs, sync, seed, steps=10)

        check()


@settings(max_examples=4, suppress_health_check=[HealthCheck.function_scoped_fixture])
@example(LEAVES[11], "same_step", 2, 3, 0)
@given(any_space, st.sampled_from(MODES), st.integers(1, 5), st.integers(1, 3), seeds)
def test_any_nesting_and_sharing_gives_syncs_results(cluster, space, mode, count, actors, seed):
    with twins([partial(Sampler, space)] * count, actors, mode) as (envs, sync):
        assert envs.num_actors == min(count, actors)
        assert_same_run(envs, sync, seed, steps=10)


def test_id_with_wrappers_and_kwargs_gives_syncs_results(cluster):
    wrappers = [gym.wrappers.TimeAwareObservation, gym.wrappers.FlattenObservation]
    kwargs = {"g": 3.0, "max_episode_steps": 4}
    sync = gym.make_vec("Pendulum-v1", 3, "sync", wrappers=wrappers, **kwargs)
    with xrl.make_vec("Pendulum-v1", 3, wrappers=wrappers, env_kwargs=kwargs) as envs:
        assert isinstance(envs, gym.vector.VectorEnv)
        assert_same_run(envs, sync, seed=0, steps=20)


def test_call_attributes_and_render_match_sync(cluster):
    with twins(walkers(3), 2) as both:
        results = []
        for envs in both:
            envs.reset(seed=[5, 3, 4])
            envs.set_attr("pay", [1.0, 2.0, 3.0])
            envs.set_attr("new", {"for": "all"})
            reads = envs.get_attr("new"), envs.call("add", 10, b=100), envs.call("index")
            draws = [rng.random() for rng in envs.np_random]
            results.append((reads, envs.step([0, 1, 0]), envs.render(), envs.np_random_seed, draws))
        assert_same(*results)


def test_gymnasiums_vector_wrappers_work_on_top(cluster):
    def wrap(envs):
        envs = vector_wrappers.RecordEpisodeStatistics(envs)
        envs = vector_wrappers.NormalizeReward(vector_wrappers.NormalizeObservation(envs))
        return vector_wrappers.DictInfoToList(vector_wrappers.ClipReward(envs, -1, 1))

    with twins([partial(gym.make, "CartPole-v1")] * 3, 2) as both:
        runs = []
        for envs in map(wrap, both):
            runs.append([envs.reset(seed=0), *(envs.step(idle(envs)) for _ in range(25))])
            episodes = [i["episode"] for step in runs[-1] for i in step[-1] if "episode" in i]
            assert len(episodes) >= 3
            for episode in episodes:
                del episode["t"]  # wall-clock time
        assert_same(*runs)


def test_observation_is_not_changed_by_the_next_step(cluster):
    image = spaces.Box(0, 255, (300, 300, 3), np.uint8)  # large enough for shared memory
    with twins([partial(Sampler, spaces.Dict(image=image, x=LEAVES[0]))] * 2, 1) as (envs, sync):
        actions = sync.action_space.sample()
        found, wanted = (
            [each.reset(seed=0), *(each.step(actions) for _ in range(5))] for each in (envs, sync)
        )
        assert_same(found, wanted)
        assert all(a.flags.writeable for a in (*found[1][0].values(), *found[1][1:4]))


@pytest.mark.parametrize("mode", MODES)
def test_each_array_space_alone_gives_syncs_results_that_stay_unchanged(cluster, mode):
    image = spaces.Box(0, 255, (100, 100, 3), np.uint8)
    for space in [*LEAVES[:8], image][MODES.index(mode) :: len(MODES)]:
        with twins([partial(Sampler, space)] * 3, 2, mode) as (envs, sync):
            assert_same_run(envs, sync, seed=0, steps=10)
            if mode != "disabled":
                actions = [sync.action_space.sample() for _ in range(5)]
                assert_same(*([*map(each.step, actions)] for each in (envs, sync)))


def test_results_are_the_callers_own_to_keep_and_to_change(cluster):
    with twins(walkers(3, length=99), 2) as (envs, sync):
        envs.reset(seed=0), sync.reset(seed=0)
        *arrays, infos = envs.step(idle(envs))
        sync.step(idle(sync))
        for array in (*arrays, *infos.values()):
            array[...] = 0
        actions = [[0, 1, 0], [1, 1, 0], [0, 0, 1], [1, 0, 1]]
        assert_same(*([*map(each.step, actions)] for each in (envs, sync)))


def test_actions_keep_their_dtype_whatever_their_layout(cluster):
    with twins([partial(Sampler, LEAVES[0])] * 3, 2) as (envs, sync):
        envs.reset(seed=0), sync.reset(seed=0)
        actions = np.arange(18).reshape(3, 2, 3)
        for dtype in (np.float32, ">f8", np.int8, np.bool_, np.float16, np.float32):
            given = actions.astype(dtype, order="F")[::-1]
            assert_same(envs.step(given), sync.step(given))


def test_time_limit_truncates_and_keeps_the_last_observation_of_a_reused_array(cluster):
    limit = partial(gym.wrappers.TimeLimit, max_episode_steps=2)
    with xrl.make_vec(Walker, 2, num_actors=1, autoreset_mode="same_step", wrappers=[limit]) as e:
        e.reset(seed=0)
        e.step(idle(e))
        obs, _, terminated, truncated, infos = e.step(idle(e))
    assert truncated.all() and not terminated.any()
    assert [last[1] for last in infos["final_obs"]] == [2, 2]
    assert obs[:, 1].tolist() == [0, 0]


def test_mask_with_no_env_chosen_resets_nothing(cluster):
    sync = serial(walkers(2))
    with xrl.make_vec(walkers(2), num_actors=1) as envs:
        envs.reset(seed=0), sync.reset(seed=0)
        obs = envs.step(idle(envs))[0]
        assert_same(envs.reset(options={"reset_mask": [False, False]}), (obs, {}))
        sync.step(idle(sync))
        assert_same(envs.step(idle(envs)), sync.step(idle(sync)))
