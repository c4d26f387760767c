"""What the setting `dataset` reads, and what it refuses."""

import json
import pickle
import sys
import tracemalloc
import unicodedata

import gymnasium as gym
import h5py
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector.utils import batch_space

from tests.training import envs
from tests.training.datasets import EXPERT_CUES, RANDOM_AIMS, played
from xrl.train import Trainer, recipes
from xrl.train.nets.actions import ActionLayout
from xrl.train.recording import record


@pytest.fixture
def read(make):
    """The rollout that a recipe is given."""

    def read(dataset, env=envs.Cue, **settings):
        found = []

        class Reader(recipes.BC):
            def setup(self):
                super().setup()
                found.append(self.dataset)

        make(Reader, env, {"dataset": dataset, **settings})
        return found[0]

    return read


@pytest.fixture
def folder(tmp_path):
    """Three episodes of `Cue`, in Minari's format."""
    record(envs.Cue, "random", 3, tmp_path / "mes données")
    return tmp_path / "mes données"


def changed(key, row, value, arrays=EXPERT_CUES):
    values = arrays[key].astype(float)
    values[row] = value
    return {**arrays, key: values}


def without(*keys, arrays=EXPERT_CUES):
    return {key: values for key, values in arrays.items() if key not in keys}


NO_ENDS = without("timeouts", "next_observations")


def edit_metadata(folder, **changes):
    file = folder / "data/metadata.json"
    metadata = json.loads(file.read_text()) | changes
    file.write_text(json.dumps({key: x for key, x in metadata.items() if x is not None}))


def test_arrays_are_read_from_a_dict_or_a_file_on_the_nets_scale(read, tmp_path):
    np.savez_compressed(tmp_path / "é.npz", **RANDOM_AIMS)
    with h5py.File(tmp_path / "d4rl.hdf5", "w") as file:
        file.update(RANDOM_AIMS | {"infos/qpos": np.zeros(3)})
    for given in (RANDOM_AIMS, tmp_path / "é.npz", str(tmp_path / "d4rl.hdf5")):
        data = read(given, envs.Aim, reward_scale=2)
        assert np.array_equal(data.obs, RANDOM_AIMS["observations"])
        assert np.array_equal(data.next_obs, RANDOM_AIMS["next_observations"])
        assert np.allclose(data.action, (RANDOM_AIMS["actions"] - 3) / 2)
        assert np.allclose(data.reward, 2 * RANDOM_AIMS["rewards"])
        assert data.last.tolist() == data.terminal.tolist() == [False, False, False, True] * 100


def test_time_limits_are_found_with_either_timeouts_or_next_observations(read):
    arrays = {"observations": [0.0, 1, 10, 11, 12, 20, 21], "terminals": [0, 0, 0, 0, 1, 0, 0]}
    arrays |= {"actions": [0] * 7, "rewards": [0] * 7}
    data = read(arrays | {"next_observations": [1.0, 2, 11, 12, 13, 21, 22]}, None)
    assert data.last.nonzero()[0].tolist() == [1, 4, 6] and data.terminal.sum() == 1
    data = read(arrays | {"timeouts": [0, 1, 0, 0, 0, 0, 0]}, None)
    assert np.hstack([data.obs, data.next_obs]).tolist() == [
        *([0, 1], [10, 11], [11, 12], [12, 12], [20, 21])
    ]
    assert data.last.nonzero()[0].tolist() == [0, 3, 4]
    assert data.terminal.nonzero()[0].tolist() == [3]


def test_folder_id_and_list_give_the_same_steps(read, folder, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    record(envs.Cue, "random", 3, tmp_path / "minari/me/cue-v0")
    data = read(folder)
    assert data.reward.tolist() == (data.obs.argmax(1) == data.action).tolist()
    assert np.array_equal(data.next_obs[:3], data.obs[1:4]) and len(data.obs) == 12
    assert all(map(np.array_equal, data, read("me/cue-v0")))
    assert np.array_equal(read([folder, EXPERT_CUES]).obs[12:], EXPERT_CUES["observations"])
    with pytest.raises(ValueError, match="run: minari download me/other-v0"):
        read("me/other-v0")


def test_folder_is_found_by_its_data_file_and_by_either_spelling_of_an_accent(read, folder):
    steps, decomposed = read(folder).obs, unicodedata.normalize("NFD", str(folder))
    assert np.array_equal(read(folder / "data/main_data.hdf5").obs, steps)
    assert np.array_equal(read(decomposed).obs, steps)
    folder.rename(decomposed)
    assert np.array_equal(read(folder).obs, steps)


def test_folder_of_datasets_is_refused_with_their_names(read, folder):
    with pytest.raises(ValueError, match=r"holds the datasets \['mes données'\]"):
        read(folder.parent)


def test_masks_in_infos_are_recorded_and_read(read, tmp_path):
    env = next(name for name in gym.registry if name.startswith("Taxi-"))
    record(env, "random", 1, tmp_path / "taxi", {"max_episode_len": 20})
    data, taxi = read(tmp_path / "taxi", env), gym.make(env).unwrapped
    masks = [taxi.action_mask(state) for state in data.obs[:, :500].argmax(1)]
    assert np.array_equal(data.obs[:, 500:], masks)


@pytest.mark.parametrize(
    "space",
    [
        spaces.Box(np.float32([[-1, 2]]), np.float32([[3, 2]])),
        spaces.Discrete(3, start=-1),
        spaces.MultiDiscrete([3, 2], start=[0, 5]),
        spaces.MultiBinary(3),
        spaces.Dict(a=spaces.Discrete(3, start=1), b=spaces.Tuple([spaces.MultiBinary(2)])),
        spaces.Tuple([spaces.Box(0, 4, (2,)), spaces.MultiDiscrete([2, 3])]),
    ],
    ids=lambda space: type(space).__name__,
)
def test_any_recorded_action_is_the_one_that_the_net_would_play(space):
    layout, batches = ActionLayout(space), batch_space(space, 5)
    batches.seed(0)
    batch = batches.sample()
    again = layout.batch(layout.unscaled(batch, 5))
    assert np.allclose(spaces.flatten(batches, again), spaces.flatten(batches, batch))


@pytest.mark.parametrize(
    ("dataset", "env", "message"),
    [
        (None, envs.Cue, "Set dataset to a folder"),
        ("", envs.Cue, "Set dataset to a folder"),
        ([EXPERT_CUES, without("rewards")], envs.Cue, "dataset at index 1 cannot"),
        ({**NO_ENDS, "truncations": np.ones(20)}, envs.Cue, "'truncations' .* Name it timeouts"),
        ({**NO_ENDS, "next_obs": np.ones((20, 3))}, envs.Cue, "Name it next_observations"),
        ("nowhere", envs.Cue, "no folder or file /.*nowhere"),
        (__file__, envs.Cue, r"is a \.npz or"),
        (without("rewards"), envs.Cue, "lacks rewards"),
        ({key: x[:0] for key, x in EXPERT_CUES.items()}, envs.Cue, "It is empty"),
        ({**EXPERT_CUES, "actions": np.ones(19)}, envs.Cue, "actions has 19 rows, and .* 20"),
        ({**EXPERT_CUES, "actions": ["a"] * 20}, envs.Cue, "actions is not an array of numbers"),
        (changed("rewards", 9, np.nan), envs.Cue, "episode 2, at step 1, rewards .* nan"),
        (changed("terminals", 9, np.nan), envs.Cue, "terminals has a NaN, in row 9"),
        (changed("observations", 4, np.inf), None, "episode 1, at step 0, observations .* inf"),
        (changed("observations", 4, 1e300), None, "episode 1, at step 0, observations"),
        (
            changed("next_observations", 6, np.nan, without("timeouts")),
            envs.Cue,
            "episode 1, at step 2, next_observations",
        ),
        (changed("actions", 19, 0), envs.Cue, r"episode 4, at step 3, actions .* Discrete\(3"),
        (changed("actions", 0, 1.5), envs.Cue, "actions has the value 1.5"),
        (changed("actions", 0, 0.5, RANDOM_AIMS), envs.Aim, r"actions .* 0.5, .* Box\(1.0, 5.0"),
        (EXPERT_CUES, "CartPole-v1", r"observations are float32 of the shape \(3,\)"),
        (EXPERT_CUES, envs.Picture, "observations is one array"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_bad_arrays_are_refused_before_a_folder_exists(tmp_path, dataset, env, message):
    with pytest.raises(ValueError, match=message):
        Trainer("bc", env, {"dataset": dataset}, run_dir=tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (envs.Aim, r"action space is Discrete\(3, start=1\), and the env's is Box"),
        ("CartPole-v1", r"observation space is Box\(0.0, 1.0, \(3,\)"),
        (envs.Picture, r"observation space\['image'\] is missing"),
    ],
)
def test_dataset_of_other_spaces_is_refused(read, folder, env, message):
    with pytest.raises(ValueError, match=f"mes données cannot be used.*{message}"):
        read(folder, env)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda file: file.pop("episode_2"), "Episode 2 is cut off"),
        (lambda file: file["episode_1/actions"].resize((3,)), "Episode 1 .* 3 actions for 4"),
        (lambda file: file["episode_1"].pop("rewards"), "Episode 1 .*rewards"),
        (
            lambda file: file["episode_1/observations"].__setitem__(2, np.nan),
            "episode 1, at step 2, observations has the value nan",
        ),
    ],
    ids=range(4),
)
def test_damaged_episode_is_named(read, folder, damage, message):
    with h5py.File(folder / "data/main_data.hdf5", "a") as file:
        damage(file)
    with pytest.raises(ValueError, match=message):
        read(folder)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"total_episodes": 0, "total_steps": 0}, "It is empty"),
        ({"total_steps": 13}, "12 of the 13 steps"),
        ({"total_steps": 10**15}, "steps need .* of memory"),
    ],
)
def test_counts_that_cannot_be_met_are_refused(read, folder, changes, message):
    edit_metadata(folder, **changes)
    with pytest.raises(ValueError, match=message):
        read(folder)


@pytest.mark.parametrize("name", ["data/main_data.hdf5", "data/metadata.json", "a.npz", "a.hdf5"])
def test_file_that_is_cut_off_is_refused(read, folder, name):
    np.savez(folder / "a.npz", **EXPERT_CUES)
    with h5py.File(folder / "a.hdf5", "w") as arrays:
        arrays.update(EXPERT_CUES)
    whole = (folder / name).read_bytes()
    for size in (len(whole) // 2, 0):
        (folder / name).write_bytes(whole[:size])
        with pytest.raises(ValueError, match="cut off or damaged"):
            read(folder if "/" in name else folder / name)


def test_loading_runs_no_code_that_the_dataset_names(read, folder, tmp_path, monkeypatch):
    (tmp_path / "named_by_data.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    spec = gym.envs.registration.EnvSpec("Named-v0", "named_by_data:Env")
    edit_metadata(folder, env_spec=spec.to_json())
    assert len(read(folder, None).obs) == 12
    edit_metadata(folder, action_space=None)
    with pytest.raises(ValueError, match=r"no action_space.*would run the code"):
        read(folder, None)
    assert "named_by_data" not in sys.modules

    np.savez(tmp_path / "a.npz", **{**EXPERT_CUES, "rewards": np.array([{}] * 20)})
    monkeypatch.setattr(pickle, "load", lambda *_, **__: pytest.fail("it was unpickled"))
    with pytest.raises(ValueError, match="rewards is not an array of numbers"):
        read(tmp_path / "a.npz")


@pytest.mark.parametrize("form", ["minari", "arrays"])
def test_ten_times_the_data_takes_at_most_ten_times_the_calls_and_the_memory(read, tmp_path, form):
    def cost(episodes):
        dataset, calls = tmp_path / str(episodes), [0]
        if form == "minari":
            record(envs.Cue, "random", episodes, dataset, {"env_config": {"length": 20}})
        else:
            dataset = played(envs.Cue, 50 * episodes)
        tracemalloc.start()
        sys.setprofile(lambda *_: calls.append(calls.pop() + 1))
        try:
            read(dataset)
        finally:
            sys.setprofile(None)
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        return np.array([calls[0], peak])

    cost(1)  # for what is imported on first use
    assert (cost(30) <= 10 * cost(3)).all()
