"""What the memories keep and how they sample, against plain lists."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from xrl.utils import EpisodeMemory, NStep, PrioritizedMemory, ReplayMemory
from xrl.utils._sum_tree import SumTree

KINDS = [ReplayMemory, PrioritizedMemory]


def fill(memory, ids):
    for i in ids:
        memory.append([i, -i], i % 3, i, [i + 1, 0], i % 2, 1 + i % 3)
    return memory


def episode(steps, mark=0, width=3):
    rows = mark + np.arange(steps + 1)
    return {
        "state": np.tile(rows[:, None], (1, 4)),
        "actions": np.ones((steps, 2), int),
        "reward": rows[:-1] + 0.5,
        "terminated": np.arange(steps) == steps - 1,
        "obs": np.full((steps + 1, 2, width), mark, np.uint8),
        "available_actions": np.tile([0, 1], (steps + 1, 2, 1)),
    }


@given(st.sampled_from(KINDS), st.integers(1, 9), st.lists(st.integers(1, 20), min_size=1))
def test_memory_holds_the_latest_transitions_whole(kind, capacity, chunks):
    memory, total = kind(capacity, 2, 0, seed=0), 0
    for n in chunks:
        i, total = np.arange(total, total + n), total + n
        if n < 4:
            fill(memory, i)
        else:
            obs, next_obs = np.stack([i, -i], 1), np.stack([i + 1, 0 * i], 1)
            kept = memory.extend(obs, i % 3, i, next_obs, i % 2, 1 + i % 3)
            assert_array_equal(memory.sample_batch_by_index(kept)[2], i[-capacity:])
    assert len(memory) == memory.size() == min(total, capacity)
    rewards = memory.sample_batch_by_index(range(len(memory)))[2]
    assert sorted(rewards) == list(range(total))[-capacity:]
    obs, action, i, next_obs, terminal, steps, weights, _ = memory.sample(16)
    assert_array_equal(
        [obs[:, 1], action, next_obs[:, 0], terminal, steps], [-i, i % 3, i + 1, i % 2, 1 + i % 3]
    )
    assert_array_equal(weights, 1)


@pytest.mark.parametrize(
    ("dtype", "asked", "stored"),
    [("uint8", None, "uint8"), ("float64", None, "float32"), ("int64", "int16", "int16")],
)
def test_shapes_and_dtypes(dtype, asked, stored):
    memory, image = ReplayMemory(1e1, (3, 4, 5), 2, obs_dtype=asked), np.ones((3, 4, 5), dtype)
    memory.append(image, [0.5, 1], 1, image, False)
    obs, *_ = batch = memory.sample_batch(7)
    assert [x.shape for x in batch] == [(7, 3, 4, 5), (7, 2), (7,), (7, 3, 4, 5), (7,)]
    assert obs.dtype == stored


@pytest.mark.parametrize(
    ("transition", "message"),
    [
        ((1, 0, 9, [0, 0], 0), r"obs has shape \(\)"),
        (([0, 0], 0.5, 9, [0, 0], 0), "action has values"),
        (([0, 0], 0, 9, [0, 0, 0], 0), "next_obs has shape"),
        (([0, 0], 0, None, [0, 0], 0), "reward must hold numbers"),
        (([0, 0], 0, 9, [0, 0], 0, 0), "steps must be"),
    ],
)
def test_bad_transition_changes_nothing(transition, message):
    memory = fill(ReplayMemory(1, 2, 0), [4])
    with pytest.raises((TypeError, ValueError), match=message):
        memory.append(*transition)
    assert [x.tolist() for x in memory.sample_batch(1)] == [[[4, -4]], [1], [4], [[5, 0]], [False]]


@pytest.mark.parametrize("memory", [*(kind(4, 2, 0) for kind in KINDS), EpisodeMemory(4)])
def test_empty_memory_says_so(memory):
    with pytest.raises(ValueError, match="empty"):
        memory.sample_batch(1)


def test_global_seed_repeats_the_samples():
    before, draws = np.random.get_state(), []
    for seed in 1, 1, 2:
        np.random.seed(seed)
        draws.append(fill(ReplayMemory(9, 2, 0), range(9)).make_index(50).tolist())
    np.random.set_state(before)
    assert draws[0] == draws[1] != draws[2]


@given(st.sampled_from([1, 31, 32, 33, 1024, 1025]), st.integers(0, 2**32))
def test_tree_finds_what_a_running_sum_finds(size, seed):
    rng, tree, weights = np.random.default_rng(seed), SumTree(size), np.zeros(size)
    for n in size, 1, 5:
        indices = rng.permutation(size)[:n]
        weights[indices] = rng.integers(0, 3, len(indices))
        weights[indices[0]] += 1
        tree.set(indices, weights[indices])
    mass = np.arange(weights.sum())
    assert tree.total == weights.sum()
    assert_array_equal(tree.find(mass), np.searchsorted(weights.cumsum(), mass, "right"))
    assert tree.find(np.array([tree.total * 1.001])) == np.flatnonzero(weights)[-1]


def test_priorities_set_frequencies_and_weights():
    memory = fill(PrioritizedMemory(50, 2, 0, alpha=0.5), range(3))
    memory.update_priorities([0, 1, 2], [[1], [-4], [9]])
    fill(memory, [3])  # gets the highest so far
    batch = memory.sample(900, beta=0.5)
    # Stratified, so a count can be off by only one at each end, for any seed.
    assert_allclose(np.bincount(batch.indices), [100, 200, 300, 300], atol=2)
    assert_allclose(batch.weights, np.array([1, 2, 3, 3])[batch.indices] ** -0.5, rtol=1e-5)


def test_bad_priorities_change_nothing():
    memory = fill(PrioritizedMemory(9, 2, 0), range(2))
    for indices, errors, message in [
        ([0, 1], [50, np.nan], "NaN"),
        ([0, 1], [50], "2 indices but 1"),
        ([0, 2], [50, 1], "outside"),
    ]:
        with pytest.raises((ValueError, IndexError), match=message):
            memory.update_priorities(indices, errors)
    assert_array_equal(memory.sample(8).weights, 1)


@given(st.integers(1, 5), st.lists(st.tuples(st.integers(1, 8), st.booleans()), min_size=1))
def test_n_step_returns_stop_at_each_end_and_time_limits_bootstrap(n, episodes):
    window, found, expected, start = NStep(n, 0.5), [], [], 0
    for length, terminal in episodes:
        end, buffer = start + length, np.zeros((), int)
        for t in range(start, end):
            last, reached = t + 1 == end, min(t + n, end)
            buffer[...] = t
            found += window.push(buffer, -t, t, t + 1, last and terminal, last and not terminal)
            total = sum(k / 2 ** (k - t) for k in range(t, reached))
            expected.append((t, -t, total, reached, terminal and reached == end, reached - t))
        start = end
    assert found == expected


@given(st.integers(1, 4), st.lists(st.integers(1, 6), min_size=1, max_size=8))
def test_latest_episodes_come_back_padded(capacity, lengths):
    memory = EpisodeMemory(capacity, seed=0)
    for mark, steps in enumerate(lengths):
        memory.append(**episode(steps, mark))
    *fields, filled = memory.sample_batch(4)
    assert len(memory) == min(capacity, len(lengths))
    assert fields[4].dtype == np.uint8
    for row, mark in enumerate(fields[4][:, 0, 0, 0].tolist()):
        steps = lengths[mark]
        assert mark >= len(lengths) - capacity
        assert filled[row, :, 0].tolist() == [0] * steps + [1] * (filled.shape[1] - steps)
        for field, (name, stored) in zip(fields, episode(steps, mark).items(), strict=True):
            assert_array_equal(field[row, : len(stored)].reshape(stored.shape), stored)
            assert_array_equal(field[row, len(stored) :], name == "available_actions")


def test_episode_that_does_not_fit_is_refused():
    memory = EpisodeMemory(3)
    memory.append(**episode(2))
    with pytest.raises(ValueError, match=r"obs has shape .* need 3 rows"):
        memory.append(**episode(2) | {"obs": np.zeros((2, 2, 3))})
    with pytest.raises(ValueError, match=r"obs has shape \(3, 2, 5\)"):
        memory.append(**episode(2, width=5))
    assert len(memory) == 1
