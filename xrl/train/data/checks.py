"""Refuses data that does not fit the env, or that a net could not learn from."""

from typing import Any

import numpy as np
from gymnasium import spaces

from xrl.env.spaces import get_at, leaves
from xrl.remote.settings import format_size
from xrl.remote.system.resources import Memory
from xrl.train.data.steps import Source, Steps
from xrl.train.nets.layout import ObsLayout, squeezed
from xrl.train.nets.spaces import MASK, Space, option_counts
from xrl.utils._arrays import Array

_ROUNDING = 1e-4  # how far past its bounds an action may be, as a share of their size
_SAME_ENV = "Use the env that it was recorded in, with the same wrappers and env_config."


def check_size(steps: int, layout: ObsLayout) -> None:
    # Each observation is held as `obs` and as `next_obs`, and twice while episodes are joined.
    needed, total = 4 * steps * layout.size * layout.dtype().itemsize, Memory().total
    if needed > total:
        raise ValueError(
            f"{steps:,} steps need {format_size(needed)} of memory, and this machine has "
            f"{format_size(total)}. Use fewer episodes."
        )


def check_space(what: str, recorded: Space, wanted: Space) -> None:
    """The bounds of observations are no part of learning, so they may differ."""

    def fits(one: Any, other: Any) -> bool:
        if what == "observation" and all(isinstance(x, spaces.Box) for x in (one, other)):
            return bool(one.shape == other.shape and one.dtype.kind == other.dtype.kind)
        return bool(one == other)

    theirs, ours = dict(leaves(recorded)), dict(leaves(wanted))
    for path in ours | theirs:
        if not fits(theirs.get(path), ours.get(path)):
            raise ValueError(
                f"Its {what} space{_keys(path)} is {theirs.get(path, 'missing')}, and the env's "
                f"is {ours.get(path, 'missing')}. {_SAME_ENV}"
            )


def check_steps(steps: Steps, first: int, obs: Space, actions: Space, source: Source) -> None:
    """`first` is the number of the first episode in `steps`."""
    reward = spaces.Box(-np.inf, np.inf, ())
    columns = [
        ("observations", obs, _without_mask(steps.obs, obs)),
        ("next_observations", obs, _without_mask(steps.next_obs, obs)),
        ("actions", actions, steps.action),
        ("rewards", reward, steps.reward),
    ]
    for key, space, column in columns:
        if not source.has_spaces and isinstance(space, spaces.Dict | spaces.Tuple):
            raise ValueError(f"{key} is one array, and cannot fill {space}. Use Minari's format.")
        for path, leaf in leaves(space):
            values, shape = np.asarray(get_at(column, path)), leaf.shape or ()
            if values.dtype.kind not in "biuf" or squeezed(values.shape[1:]) != squeezed(shape):
                raise ValueError(
                    f"In episode {first}, {key}{_keys(path)} are {values.dtype} of the shape "
                    f"{values.shape[1:]}, which does not fit {leaf}. {_SAME_ENV}"
                )
            # Where the space is known to be the env's, the env took those actions, and clipped.
            is_bounded = key == "actions" and not source.has_spaces
            values = values.reshape(len(values), -1)
            if (wrong := _outside(values, leaf, is_bounded)).any():
                row = int(wrong.any(1).argmax())
                ends, value = np.flatnonzero(steps.last[:row]), values[row][wrong[row]][0]
                name = key.removeprefix("next_" * source.has_spaces) + _keys(path)
                raise ValueError(
                    f"In episode {first + len(ends)}, at step {row - 1 - ends.max(initial=-1)}, "
                    f"{name} has the value {value}"
                    + (f", which does not fit {leaf}." if np.isfinite(value) else ".")
                )


def _without_mask(obs: Any, space: Space) -> Any:
    has_own = isinstance(space, spaces.Dict) and MASK in space.spaces
    return obs["observation"] if isinstance(obs, dict) and MASK in obs and not has_own else obs


def _outside(values: Array, space: Any, is_bounded: bool) -> Array:
    """For values [steps, size]: which of them a net could not take as values of this space."""
    fits: Array
    if not isinstance(space, spaces.Box):
        start = np.ravel(getattr(space, "start", 0))
        fits = (values >= start) & (values < start + option_counts(space)) & _is_whole(values)
    elif space.dtype == values.dtype == np.uint8:  # images, which are many and always fit
        fits = np.ones(1, bool)
    elif space.dtype == np.uint8:
        fits = (values >= 0) & (values <= 255) & _is_whole(values)
    else:
        fits = abs(values) <= np.finfo(np.float32).max
        if is_bounded:
            low, high = space.low.ravel(), space.high.ravel()
            fits &= (values >= low - _ROUNDING * abs(low)) & (
                values <= high + _ROUNDING * abs(high)
            )
    return ~fits


def _is_whole(values: Array) -> Array:
    return np.asarray(values == np.floor(values))


def _keys(path: tuple[Any, ...]) -> str:
    return "".join(f"[{key!r}]" for key in path)
