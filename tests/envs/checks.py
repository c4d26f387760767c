"""Comparisons that the vector env tests share."""

from contextlib import contextmanager

import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import xrl

MODES = ["next_step", "same_step", "disabled"]


def assert_same(found, wanted, path="result"):
    """Equal in type, dtype, shape and value, all the way down."""
    assert type(found) is type(wanted), path
    if isinstance(wanted, dict):
        assert found.keys() == wanted.keys(), path
        for key in wanted:
            assert_same(found[key], wanted[key], f"{path}[{key!r}]")
    elif isinstance(wanted, np.ndarray) and wanted.dtype != object:
        assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape), path
        assert found.tobytes() == wanted.tobytes(), f"{path}: {found} != {wanted}"
    elif isinstance(wanted, (tuple, list, np.ndarray)):
        assert len(found) == len(wanted), path
        for index, pair in enumerate(zip(found, wanted, strict=True)):
            assert_same(*pair, f"{path}[{index}]")
    else:
        assert found == wanted, path


def serial(factories, mode="next_step"):
    return SyncVectorEnv(factories, autoreset_mode=AutoresetMode[mode.upper()])


@contextmanager
def twins(factories, num_actors, mode="next_step", **options):
    with xrl.make_vec(factories, num_actors=num_actors, autoreset_mode=mode, **options) as envs:
        yield envs, serial(factories, mode)


def assert_same_run(envs, sync, seed, steps):
    """Random actions, with partial resets now and then, and wherever the mode needs them."""
    rng = np.random.default_rng(seed)
    sync.action_space.seed(seed)
    assert_same(envs.reset(seed=seed), sync.reset(seed=seed))
    for _ in range(steps):
        actions = sync.action_space.sample()
        wanted = sync.step(actions)
        assert_same(envs.step(actions), wanted)
        mask = rng.random(sync.num_envs) < 0.05
        if sync.autoreset_mode is AutoresetMode.DISABLED:
            mask |= wanted[2] | wanted[3]
        if mask.any():
            seeds = [None, seed + 1, [None, *range(1, sync.num_envs)]][rng.integers(3)]
            options = {"reset_mask": mask, "level": 2}
            assert_same(
                envs.reset(seed=seeds, options=options), sync.reset(seed=seeds, options=options)
            )


def idle(envs):
    return np.zeros(envs.num_envs, np.int64)


def restarted(infos):
    return np.flatnonzero(infos.get("restarted", [])).tolist()
