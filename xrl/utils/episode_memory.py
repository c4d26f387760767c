"""Replay of whole episodes of a team, for QMIX."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from xrl._checks import count
from xrl.utils import _memory_file
from xrl.utils._arrays import Array, exact_array, numeric_array, storage_dtype
from xrl.utils._memory_file import PathLike, SavedMemory

__all__ = ["EpisodeMemory"]

_Episode = dict[str, Array]
# The fields, in the order of `QMIX.learn`. A 1 means one more row than there are steps, for what
# is seen after the last step.
_EXTRA_ROWS = {
    "state": 1,
    "actions": 0,
    "reward": 0,
    "terminated": 0,
    "obs": 1,
    "available_actions": 1,
}


def _checked_episode(given: dict[str, Any], template: _Episode | None) -> _Episode:
    """A checked copy of `given`, whose rows must match those of `template`."""
    arrays = {name: numeric_array(name, given[name]) for name in _EXTRA_ROWS}
    steps, available = arrays["reward"].size, arrays["available_actions"]
    if not steps:
        raise ValueError("An episode needs at least one step.")
    for name, extra in _EXTRA_ROWS.items():
        if arrays[name].shape[:1] != (steps + extra,):
            raise ValueError(
                f"{name} has shape {arrays[name].shape}, but {steps} rewards need "
                f"{steps + extra} rows{', the last for after the final step' * extra}."
            )
    types: dict[str, tuple[tuple[int, ...], DTypeLike]]
    if template:
        types = {name: (field.shape[1:], field.dtype) for name, field in template.items()}
    elif available.ndim != 3:
        raise ValueError(
            f"available_actions has shape {available.shape}, not [steps + 1, agents, actions]."
        )
    else:
        state, obs, agents = arrays["state"], arrays["obs"], available.shape[1]
        types = {
            "state": (state.shape[1:], storage_dtype(state)),
            "actions": ((agents,), np.int64),
            "reward": ((1,), np.float32),
            "terminated": ((1,), np.bool_),
            "obs": ((agents, *obs.shape[2:]), storage_dtype(obs)),
            "available_actions": (available.shape[1:], np.bool_),
        }
    episode = {}
    for name, extra in _EXTRA_ROWS.items():
        shape, dtype = types[name]
        episode[name] = exact_array(name, arrays[name], (steps + extra, *shape), dtype).copy()
    return episode


class EpisodeMemory:
    """The latest `max_size` episodes, of any lengths. The first one fixes the shapes.

    `seed` seeds its sampling.
    """

    def __init__(self, max_size: int, *, seed: int | None = None) -> None:
        self.max_size = count("max_size", max_size)
        self._rng = _memory_file.new_generator(seed)
        self._episodes: list[_Episode] = []  # oldest first

    def __len__(self) -> int:
        return len(self._episodes)

    def size(self) -> int:
        """How many episodes it holds."""
        return len(self._episodes)

    def append(
        self,
        state: Any,
        actions: Any,
        reward: Any,
        terminated: Any,
        obs: Any,
        available_actions: Any,
    ) -> None:
        """Store a copy of an episode of T steps.

        `actions`, `reward` and `terminated` have T rows. The others have T + 1, so that an
        episode cut by a time limit can bootstrap from what was seen last.
        """
        values = state, actions, reward, terminated, obs, available_actions
        self._episodes.append(
            _checked_episode(dict(zip(_EXTRA_ROWS, values, strict=True)), self._first())
        )
        del self._episodes[: -self.max_size]

    def sample_batch(self, batch_size: int) -> tuple[Array, ...]:
        """The arguments of `QMIX.learn`, each `[batch, longest + 1, ...]`.

        The last is `filled`, which is 1 where there is no step.
        """
        if not self._episodes:
            raise ValueError("The memory is empty. Append to it before sampling.")
        indices = self._rng.integers(len(self), size=count("batch_size", batch_size))
        chosen = [self._episodes[index] for index in indices]
        lengths = np.array([len(episode["reward"]) for episode in chosen])
        rows, batch = lengths.max() + 1, []
        for name, field in chosen[0].items():
            dtype = np.float32 if field.dtype == np.bool_ else field.dtype  # masks get multiplied
            # Padding allows every action, so that a masked maximum over it stays finite.
            padding = name == "available_actions"
            padded = np.full((len(chosen), rows, *field.shape[1:]), padding, dtype)
            for target, episode in zip(padded, chosen, strict=True):
                target[: len(episode[name])] = episode[name]
            batch.append(padded)
        filled = np.arange(rows) >= lengths[:, None]
        return (*batch, filled[..., None].astype(np.float32))

    def save(self, pathname: PathLike) -> None:
        """Write the whole memory to exactly that path, atomically."""
        arrays = {"lengths": np.array([len(e["reward"]) for e in self._episodes], np.int64)}
        for name in self._first() or ():
            arrays[name] = np.concatenate([episode[name] for episode in self._episodes])
        header = {"max_size": self.max_size, "size": len(self)}
        _memory_file.write(pathname, "episodes", self._rng, SavedMemory(header, arrays))

    def load(self, pathname: PathLike) -> None:
        """Replace the contents with a saved memory's. On any error, nothing changes."""
        self._load_newest(pathname, all_of_it=True)

    def _load_newest(self, pathname: PathLike, all_of_it: bool = False) -> None:
        with _memory_file.read(pathname, "episodes") as saved:
            size = count("its size", saved.header["size"], 0)
            if all_of_it and size > self.max_size:
                raise ValueError(f"it has {size} episodes, and max_size is {self.max_size}")
            lengths, template, pieces = saved.array("lengths", (size,), np.int64), self._first(), {}
            for name, extra in _EXTRA_ROWS.items() if size else ():
                ends, model = np.cumsum(lengths + extra), (template or saved.arrays)[name]
                joined = saved.array(name, (int(ends[-1]), *model.shape[1:]), model.dtype)
                pieces[name] = np.split(joined, ends[:-1])
            episodes = [
                _checked_episode({n: p[i] for n, p in pieces.items()}, template)
                for i in range(size)[-self.max_size :]
            ]
            rng = saved.generator()
        self._episodes, self._rng = episodes, rng

    def _first(self) -> _Episode | None:
        return self._episodes[0] if self._episodes else None
