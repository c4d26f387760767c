"""D4RL's arrays, with a row for each step: in a dict, a `.npz` file or an HDF5 file."""

import re
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from xrl.train.data.steps import Source, Steps
from xrl.train.extras import need
from xrl.train.nets.spaces import Space
from xrl.utils._arrays import Array

SUFFIXES = ".npz", ".hdf5", ".h5"
_NEEDED = "observations", "actions", "rewards", "terminals"
_KEYS = *_NEEDED, "next_observations", "timeouts"
_OTHER_NAMES = {"timeouts": "trunc|time.?out", "next_observations": "next.?(obs|state)"}


def read_file(path: Path) -> Source:
    try:
        if path.suffix.lower() == ".npz":
            with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
                return read(arrays)
        with need("h5py", "minari").File(path, "r") as arrays:
            return read(arrays)
    except (OSError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        if isinstance(error, OSError) and error.errno:
            raise
        raise ValueError(f"The file is cut off or damaged: {error}.") from None


def read(given: Mapping[str, Any]) -> Source:
    if missing := [key for key in _NEEDED if key not in given]:
        raise ValueError(f"It lacks {', '.join(missing)}, and has the keys {[*given]!r:.200}.")
    if not any(key in given for key in _OTHER_NAMES):
        _refuse_other_names(given)
    arrays = {key: _numbers(key, given) for key in _KEYS if key in given}
    obs, action, size = arrays["observations"], arrays["actions"], len(arrays["observations"])
    for key, values in arrays.items():
        if len(values) != size:
            raise ValueError(
                f"{key} has {len(values):,} rows, and observations has {size:,}. Each key needs "
                "one row for each step."
            )
    if not size:
        raise ValueError("It is empty.")
    terminal = _column(arrays, "terminals") != 0
    last = terminal | ("timeouts" in arrays and _column(arrays, "timeouts") != 0)
    last[-1] = True
    if "next_observations" not in arrays:
        next_obs = np.roll(obs, -1, 0)
        next_obs[last] = obs[last]  # a stand-in for the episode's end, which was not stored
    elif (next_obs := arrays["next_observations"]).shape != obs.shape:
        raise ValueError(f"next_observations has the shape {next_obs.shape}, not {obs.shape}.")
    elif "timeouts" not in arrays:  # they show as jumps; a NaN, which is refused later, is none
        after, following = next_obs[:-1].reshape(-1, obs[0].size), obs[1:].reshape(-1, obs[0].size)
        last[:-1] |= ((after < following) | (after > following)).any(1)
    steps = Steps(obs, action, _column(arrays, "rewards"), next_obs, terminal, last)
    if "next_observations" not in arrays:
        steps = _without_unknown_ends(steps)
    return Source(_space_of(obs, np.inf), _action_space(action), False, len(steps.last), [steps])


def _refuse_other_names(given: Mapping[str, Any]) -> None:
    """If such a key were ignored, an episode would run on past its time limit into the next."""
    for key in given:
        for name, pattern in _OTHER_NAMES.items():
            if re.search(pattern, str(key), re.IGNORECASE):
                raise ValueError(f"Its key {key!r} would be ignored. Name it {name}, or drop it.")


def _without_unknown_ends(steps: Steps) -> Steps:
    """The last step before a time limit is dropped, since its next observation is not known."""
    unknown = steps.last & ~steps.terminal
    steps = steps._replace(last=steps.last | np.roll(unknown, -1))
    return Steps(*(column[~unknown] for column in steps))


def _numbers(key: str, given: Mapping[str, Any]) -> Array:
    try:
        values = np.asarray(given[key])
    except ValueError as error:  # such as pickled objects, or rows of several lengths
        raise ValueError(f"{key} is not an array of numbers: {error}") from None
    if values.dtype.kind not in "biuf" or not values.ndim:
        raise ValueError(f"{key} is not an array of numbers, but {given[key]!r:.60}.")
    return values


def _column(arrays: dict[str, Array], key: str) -> Array:
    values = arrays[key]
    if values.size != len(values):
        raise ValueError(f"{key} needs one number for each step, and has the shape {values.shape}.")
    if key != "rewards" and np.isnan(values).any():
        raise ValueError(f"{key} has a NaN, in row {np.isnan(values).argmax():,}.")
    return values.ravel()


def _action_space(actions: Array) -> Space:
    if actions.dtype.kind == "f":
        return _space_of(actions, float(abs(actions[np.isfinite(actions)]).max(initial=1)))
    start = actions.min(0, initial=0).astype(np.int64)
    options = actions.max(0) - start + 1
    if actions.size == len(actions):
        return spaces.Discrete(options.item(), start=start.item())
    return spaces.MultiDiscrete(options, start=start)


def _space_of(values: Array, bound: float) -> Space:
    if values.dtype == np.uint8:
        return spaces.Box(0, 255, values.shape[1:], np.uint8)
    return spaces.Box(-bound, bound, values.shape[1:])
