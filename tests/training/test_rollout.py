"""The arithmetic on rollouts and observations, against definitions."""

import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from xrl.train.nets.distributions import Choices, Gaussian
from xrl.train.nets.layout import ObsLayout
from xrl.train.nets.spaces import describe, rebuild
from xrl.train.rollout import Rollout

TRAJECTORIES = st.lists(
    st.lists(st.integers(-3, 3), min_size=1, max_size=6), min_size=1, max_size=4
)


def rollout_of(trajectories):
    def row(t, reward, trajectory):
        return [t], [t], 0, 0.0, float(reward), [t + 1], [t + 1], t == len(trajectory) - 1

    return Rollout.of(
        [[row(t, r, trajectory) for t, r in enumerate(trajectory)] for trajectory in trajectories]
    )


def total(rewards):
    return sum(reward * 0.5**k for k, reward in enumerate(rewards))


@given(TRAJECTORIES, st.integers(1, 4))
def test_returns_stop_at_the_end_of_each_trajectory(trajectories, n):
    rollout, tails = rollout_of(trajectories), [t[i:] for t in trajectories for i in range(len(t))]
    assert rollout.discounted(rollout.reward, 0.5) == approx([total(tail) for tail in tails])
    obs, _, reward, next_obs, terminal, steps = rollout.n_step(n, 0.5)
    assert reward == approx([total(tail[:n]) for tail in tails])
    assert [*steps] == [*(next_obs - obs)[:, 0]] == [len(tail[:n]) for tail in tails]
    assert [*terminal] == [len(tail) <= n for tail in tails]


@given(TRAJECTORIES, st.integers(1, 8))
def test_sequences_cover_every_row_and_carry_state_only_within_a_trajectory(trajectories, length):
    rollout = rollout_of(trajectories)
    grid = rollout.grid(length)
    assert {*grid.ravel()} == {*range(len(rollout.last))}
    follows = rollout.follows(grid)
    assert not follows[0].any()
    assert (follows[1:] == (rollout.obs[grid][1:, :, 0] > 0)).all()


LEAVES = [
    spaces.Box(-1, 1, (2, 3)),
    spaces.Box(-1, 1, (), np.float64),
    spaces.Box(0, 255, (3, 3), np.uint8),
    spaces.Discrete(3, start=-1),
    spaces.MultiDiscrete([2, 3], start=[1, 0]),
    spaces.MultiBinary(2),
]
SPACES = st.recursive(
    st.sampled_from(LEAVES),
    lambda inner: (
        st.lists(inner, min_size=1, max_size=3).map(spaces.Tuple)
        | st.dictionaries(st.sampled_from("abc"), inner, min_size=1).map(spaces.Dict)
    ),
    max_leaves=5,
)


def flat(batch):
    if torch.is_tensor(batch):
        return batch.flatten(1).float()
    return torch.cat([*map(flat, batch.values() if isinstance(batch, dict) else batch)], 1)


@given(SPACES)
def test_observations_and_spaces_come_back_as_they_went(space):
    space.seed(0)
    layout, samples = ObsLayout(space), [space.sample() for _ in range(3)]
    rows = torch.tensor(np.array([*map(layout.pack, samples)]))
    found = flat(layout.unpack(rows, layout.float_part(rows)))
    assert found.numpy() == approx(np.array([spaces.flatten(space, s) for s in samples]), abs=1e-6)
    batch = concatenate(space, samples, create_empty_array(space, 3))
    assert np.array_equal(layout.pack_batch(batch, 3), rows)
    assert rebuild(describe(space)) == space


@given(st.sampled_from([(), (1,), (4,), (5, 1), (5, 4)]))
def test_distributions_agree_with_torchs(shape):
    kinds, logits = torch.distributions, torch.randn(5, 2, 3)
    mean, std = torch.randn(5, 4), torch.rand(shape) + 0.1
    for ours, theirs in [
        (Gaussian(mean, std), kinds.Independent(kinds.Normal(mean, std), 1)),
        (Choices(logits), kinds.Independent(kinds.Categorical(logits=logits), 1)),
        (Choices(logits[:, 0]), kinds.Categorical(logits=logits[:, 0])),
    ]:
        action = ours.sample()
        torch.testing.assert_close(ours.log_prob(action), theirs.log_prob(action))
        torch.testing.assert_close(ours.entropy(), theirs.entropy())
        torch.testing.assert_close(ours.mode, theirs.mode)
