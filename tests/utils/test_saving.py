"""Saved memories. The files in `saved/` stand for users' files: never regenerate them."""

import json
import os
import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

from tests.utils.test_memories import episode, fill
from xrl.utils import EpisodeMemory, PrioritizedMemory, ReplayMemory
from xrl.utils._atomic_write import atomic_write
from xrl.utils._frame_memory import FrameMemory

SAVED = Path(__file__).parent / "saved"
EMPTY = {
    "uniform": lambda size=4: ReplayMemory(size, 2, 0, seed=0),
    "prioritized": lambda size=4: PrioritizedMemory(size, 2, 0, alpha=1, seed=0),
    "episodes": lambda size=4: EpisodeMemory(size, seed=0),
}
each_kind = pytest.mark.parametrize("kind", EMPTY)


def grow(memory, ids):
    if not isinstance(memory, EpisodeMemory):
        return fill(memory, ids)
    for i in ids:
        memory.append(**episode(1 + i % 3, i))
    return memory


def used(kind):
    memory = grow(EMPTY[kind](), range(6))
    if kind == "prioritized":
        memory.update_priorities(range(4), [1, 2, 4, 8])
    return memory


def draw(memory):
    return tuple(getattr(memory, "sample", memory.sample_batch)(32))


def refused(memory, path, message):
    before = pickle.dumps(memory)
    with pytest.raises(ValueError, match=message) as caught:
        memory.load(path)
    assert str(path) in str(caught.value)
    assert pickle.dumps(memory) == before


def rewrite(kind, path, header=(), **changes):
    with np.load(SAVED / f"{kind}-v1.npz") as saved:
        text = json.dumps(json.loads(saved["header"].tobytes()) | dict(header))
        np.savez(path, **{**saved, "header": np.frombuffer(text.encode(), np.uint8), **changes})
    return path


@each_kind
def test_loaded_memory_goes_on_exactly_as_the_saved_one(kind, tmp_path):
    memory, loaded, path = used(kind), EMPTY[kind](), tmp_path / "new" / "memory"
    draw(memory)
    memory.save(path)
    loaded.load(path)
    assert_equal(draw(grow(loaded, [9])), draw(grow(memory, [9])))
    EMPTY[kind]().save(path)
    loaded.load(path)
    assert len(loaded) == 0
    assert len(grow(loaded, [1])) == 1


@each_kind
def test_version_1_still_loads(kind):
    memory = EMPTY[kind]()
    memory.load(SAVED / f"{kind}-v1.npz")
    assert len(memory) == 4
    assert_equal(draw(grow(memory, [9])), draw(grow(used(kind), [9])))


def test_version_1_keeps_images_box_actions_and_steps():
    memory = ReplayMemory(4, (2, 2), 2)
    memory.load(SAVED / "images-v1.npz")
    batch = memory.sample(32)
    rows = batch.indices
    assert len(memory) == 3 and set(rows) == {0, 1, 2}
    assert batch.obs.dtype == batch.next_obs.dtype == np.uint8
    assert_equal(batch.obs, 250 + rows[:, None, None] * np.ones((2, 2)))
    assert_equal(batch.next_obs, batch.obs + 1)
    assert_equal(batch.action, np.stack([rows, np.full(32, -0.5)], 1))
    assert_equal((batch.reward, batch.terminal, batch.steps), (rows, rows == 2, rows + 1))


def test_version_1_without_episodes_loads():
    memory = used("episodes")
    memory.load(SAVED / "no-episodes-v1.npz")
    assert len(memory) == 0
    assert_equal(draw(grow(memory, [9])), draw(grow(EMPTY["episodes"](), [9])))


def test_larger_memory_keeps_ages_and_priorities():
    memory = EMPTY["prioritized"](5)
    memory.load(SAVED / "prioritized-v1.npz")
    batch = fill(memory, [6, 7]).sample(270)
    assert_allclose(np.bincount(batch.reward.astype(int)), [0, 0, 0, 80, 10, 20, 80, 80], atol=2)
    assert 2 not in batch.reward


@each_kind
def test_damage_is_reported_or_harmless(kind, tmp_path):
    data, path = (SAVED / f"{kind}-v1.npz").read_bytes(), tmp_path / "memory"
    for end in 0, 100, len(data) - 1:
        path.write_bytes(data[:end])
        refused(used(kind), path, "damaged")
    expected = draw(used(kind))
    for at in range(0, len(data), 37):
        path.write_bytes(data[:at] + bytes([data[at] ^ 4]) + data[at + 1 :])
        memory = EMPTY[kind]()
        try:
            memory.load(path)
        except ValueError as error:
            assert str(path) in str(error) and len(memory) == 0
        else:  # a byte such as a timestamp's
            assert_equal(draw(memory), expected)


def test_mismatch_is_named():
    uniform, episodes, narrow = (
        SAVED / "uniform-v1.npz",
        SAVED / "episodes-v1.npz",
        EpisodeMemory(9),
    )
    narrow.append(**episode(1, width=2))
    refused(ReplayMemory(4, 3, 0), uniform, r"obs has shape \(2,\), this memory's \(3,\)")
    refused(ReplayMemory(4, 2, 1), uniform, "action has shape")
    refused(ReplayMemory(4, 2, 0, obs_dtype="uint8"), uniform, "float32, this memory's uint8")
    refused(ReplayMemory(3, 2, 0), uniform, "4 transitions, and max_size is 3")
    refused(used("prioritized"), uniform, "'uniform', and this one's 'prioritized'")
    refused(EpisodeMemory(3), episodes, "4 episodes")
    refused(narrow, episodes, r"obs has shape \(2, 3\)")


def test_newer_or_senseless_file_is_refused(tmp_path):
    memory, path = used("prioritized"), tmp_path / "memory.npz"
    refused(memory, rewrite("prioritized", path, {"version": 3}), "version is 3.*Upgrade")
    refused(memory, rewrite("prioritized", path, {"next": 5}), "next index")
    refused(memory, rewrite("prioritized", path, priority=np.full(4, np.nan)), "priorities")


def test_loading_runs_no_code(tmp_path):
    class Marker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    path = rewrite("uniform", tmp_path / "memory.npz", obs=np.array([Marker()]))
    refused(used("uniform"), path, "damaged")
    assert not (tmp_path / "ran").exists()


def test_atomic_write_replaces_only_on_success(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(b"old")
    path.chmod(0o600)
    with pytest.raises(KeyboardInterrupt), atomic_write(path) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert (os.listdir(tmp_path), path.read_bytes()) == (["file"], b"old")
    with atomic_write(path) as file:
        file.write(b"new")
    assert (os.listdir(tmp_path), path.read_bytes()) == (["file"], b"new")
    assert path.stat().st_mode & 0o777 == 0o600


def test_version_2_of_frames_still_loads():
    memory = FrameMemory(4, 4, 0, obs_dtype="uint8", frames=2)
    memory.load(SAVED / "frames-v2.npz")
    obs, action, _, next_obs, _ = memory.sample_batch_by_index(range(4))
    assert action.tolist() == [4, 5, 2, 3]
    assert obs.tolist() == [[i, i, i + 1, i + 1] for i in action] == (next_obs - 1).tolist()
