"""Uniform replay of transitions."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from xrl._checks import count
from xrl.utils import _memory_file
from xrl.utils._arrays import Array, exact_array, numeric_array, storage_dtype
from xrl.utils._memory_file import PathLike, SavedMemory

__all__ = ["Batch", "ReplayMemory"]

_D4RL_KEYS = "observations", "actions", "rewards", "next_observations", "terminals"


class Batch(NamedTuple):
    """A named tuple of sampled transitions, with a row for each.

    It has `obs`, `action`, `reward`, `next_obs`, `terminal`, `steps`, `weights` and `indices`.
    """

    obs: Array
    action: Array
    reward: Array
    next_obs: Array
    terminal: Array
    steps: Array  # from obs to next_obs, so the discount is gamma ** steps
    weights: Array  # importance weights
    indices: Array


def _shape(name: str, dim: Any) -> tuple[int, ...]:
    return tuple(count(name, n) for n in (dim if np.ndim(dim) else [dim]))


class ReplayMemory:
    """The latest `max_size` transitions.

    `obs_dim` and `act_dim` are lengths or shapes, and `act_dim=0` means one discrete action.
    Without `obs_dtype`, the first observation decides: `uint8` stays, and the rest is `float32`.

    `seed` seeds its sampling.
    """

    _KIND = "uniform"

    def __init__(
        self,
        max_size: int,
        obs_dim: int | Sequence[int],
        act_dim: int | Sequence[int],
        *,
        obs_dtype: DTypeLike | None = None,
        seed: int | None = None,
    ) -> None:
        self.max_size = count("max_size", max_size)
        self._obs_shape = _shape("obs_dim", obs_dim)
        self._discrete = not np.ndim(act_dim) and act_dim == 0
        self._act_shape = () if self._discrete else _shape("act_dim", act_dim)
        self._obs_dtype = None if obs_dtype is None else np.dtype(obs_dtype)
        if self._obs_dtype is not None and self._obs_dtype.kind not in "biuf":
            raise TypeError(f"obs_dtype must be a type of number, not {self._obs_dtype}.")
        self._rng = _memory_file.new_generator(seed)
        self._clear()

    def __len__(self) -> int:
        return self._size

    def size(self) -> int:
        """How many transitions it holds."""
        return self._size

    def append(
        self, obs: Any, act: Any, reward: Any, next_obs: Any, terminal: Any, steps: int = 1
    ) -> None:
        """Store a copy of one transition. At a time limit, `terminal` should be false.

        `steps` is how many env steps lie between `obs` and `next_obs`, as `NStep` gives it.
        """
        self._store((), (obs, act, reward, next_obs, terminal, steps))

    def extend(
        self, obs: Any, act: Any, reward: Any, next_obs: Any, terminal: Any, steps: Any = None
    ) -> Array:
        """Store many transitions, one in each row. Returns the indices of those it keeps."""
        rows = len(reward)
        if not rows:
            return np.zeros(0, np.int64)
        steps = np.ones(rows, np.int32) if steps is None else steps
        return self._store((rows,), (obs, act, reward, next_obs, terminal, steps))

    def make_index(self, batch_size: int) -> Array:
        """Random indices, with replacement."""
        return self._rng.integers(self._size, size=self._checked_batch_size(batch_size))

    def sample_batch_by_index(self, batch_idx: Any) -> tuple[Array, Array, Array, Array, Array]:
        """`obs, action, reward, next_obs, terminal` at those indices."""
        return self._batch(self._checked_indices(batch_idx))[:5]

    def sample_batch(self, batch_size: int) -> tuple[Array, Array, Array, Array, Array]:
        """`obs, action, reward, next_obs, terminal`, at random."""
        return self.sample(batch_size)[:5]

    def sample(self, batch_size: int) -> Batch:
        """As `sample_batch`, with each transition's steps, weight and index too."""
        return self._batch(self.make_index(batch_size))

    def save(self, pathname: PathLike) -> None:
        """Write the whole memory to exactly that path, atomically."""
        _memory_file.write(pathname, self._KIND, self._rng, self._to_saved())

    def load(self, pathname: PathLike) -> None:
        """Replace the contents with a saved memory's. On any error, nothing changes."""
        with _memory_file.read(pathname, self._KIND) as saved:
            attributes = self._attributes_from(saved)
        vars(self).update(attributes)

    def load_from_d4rl(self, dataset: Mapping[str, Any]) -> None:
        """Replace the contents with a dataset's transitions. On any error, nothing changes.

        It has `observations`, `actions`, `rewards`, `next_observations` and `terminals`.
        """
        if missing := [key for key in _D4RL_KEYS if key not in dataset]:
            raise ValueError(f"The dataset lacks {', '.join(missing)}.")
        columns = {key: np.atleast_1d(numeric_array(key, dataset[key])) for key in _D4RL_KEYS}
        rows = len(columns["observations"])
        if not 0 < rows <= self.max_size:
            room = f"1 to its max_size, {self.max_size:,}"
            raise ValueError(f"The dataset has {rows:,} transitions, and this memory takes {room}.")
        for key, column in columns.items():
            if len(column) != rows:
                raise ValueError(f"The dataset has {len(column)} {key} for {rows} observations.")
            if not (is_finite := np.isfinite(column).reshape(rows, -1).all(1)).all():
                raise ValueError(f"The dataset's {key}[{is_finite.argmin()}] is NaN or infinite.")
        loaded = copy.copy(self)
        loaded._clear()
        loaded.extend(*columns.values())
        vars(self).update(vars(loaded))

    def _clear(self) -> None:
        self._columns: dict[str, Array] = {}  # made once the observations' dtype is known
        self._size = self._next = 0

    def _load_newest(self, pathname: PathLike) -> None:
        """As `load`, but of a file that holds too many, it keeps the newest."""
        with _memory_file.read(pathname, self._KIND) as saved:
            if saved.header["size"] > self.max_size:
                for name in saved.arrays.keys() & {*Batch._fields, "priority"}:
                    oldest_first = np.roll(saved.arrays[name], -saved.header["next"], axis=0)
                    saved.arrays[name] = oldest_first[-self.max_size :]
                saved.header |= {"size": self.max_size, "max_size": self.max_size, "next": 0}
            attributes = self._attributes_from(saved)
        vars(self).update(attributes)

    def _column_types(self, obs_dtype: DTypeLike) -> dict[str, tuple[tuple[int, ...], DTypeLike]]:
        return {
            "obs": (self._obs_shape, obs_dtype),
            "action": (self._act_shape, np.int64 if self._discrete else np.float32),
            "reward": ((), np.float32),
            "next_obs": (self._obs_shape, obs_dtype),
            "terminal": ((), np.bool_),
            "steps": ((), np.int32),
        }

    def _allocate(self, obs_dtype: DTypeLike) -> dict[str, Array]:
        types = self._column_types(obs_dtype).items()
        return {name: np.zeros((self.max_size, *shape), dtype) for name, (shape, dtype) in types}

    def _store(self, rows: tuple[int, ...], values: tuple[Any, ...]) -> Array:
        obs_dtype = self._obs_dtype
        if obs_dtype is None:
            obs_dtype = storage_dtype(numeric_array("obs", values[0]))
        # Check every field before writing any, or an error would leave half a transition.
        fields = {
            name: exact_array(name, value, rows + shape, dtype)
            for (name, (shape, dtype)), value in zip(
                self._column_types(obs_dtype).items(), values, strict=True
            )
        }
        if fields["steps"].min() < 1:
            raise ValueError("steps must be at least 1.")
        if not self._columns:
            self._columns, self._obs_dtype = self._allocate(obs_dtype), obs_dtype
        added = rows[0] if rows else 1
        indices = np.arange(self._next, self._next + added)[-self.max_size :] % self.max_size
        for name, field in fields.items():
            self._columns[name][indices] = field[-self.max_size :] if rows else field
        self._next = (self._next + added) % self.max_size
        self._size = min(self._size + added, self.max_size)
        return indices

    def _checked_batch_size(self, batch_size: int) -> int:
        if not self._size:
            raise ValueError("The memory is empty. Append to it before sampling.")
        return count("batch_size", batch_size)

    def _checked_indices(self, given: Any) -> Array:
        indices = numeric_array("indices", given)
        if not indices.size or indices.dtype.kind not in "iu":
            raise ValueError(f"Indices must be one or more integers, not {given!r:.80}.")
        if indices.min() < 0 or indices.max() >= self._size:
            raise IndexError(f"An index is outside the memory's {self._size} transitions.")
        return indices

    def _batch(self, indices: Array) -> Batch:
        fields = {name: column.take(indices, axis=0) for name, column in self._columns.items()}
        return Batch(**fields, weights=np.ones(indices.shape, np.float32), indices=indices)

    def _to_saved(self) -> SavedMemory:
        columns = self._columns or {
            name: np.zeros((0, *shape), dtype)
            for name, (shape, dtype) in self._column_types(self._obs_dtype or np.float32).items()
        }
        header = {"max_size": self.max_size, "size": self._size, "next": self._next}
        return SavedMemory(header, {name: column[: self._size] for name, column in columns.items()})

    def _attributes_from(self, saved: SavedMemory) -> dict[str, Any]:
        """The attributes that `saved` gives this memory. It changes none of them itself."""
        size = count("its size", saved.header["size"], 0)
        following = count("its next index", saved.header["next"], 0)
        if size > self.max_size:
            raise ValueError(f"it has {size} transitions, and max_size is {self.max_size}")
        if following > size:
            raise ValueError(f"its next index, {following}, is beyond its {size} transitions")
        obs_dtype = saved.arrays["obs"].dtype
        if size and self._obs_dtype is not None:
            obs_dtype = self._obs_dtype
        columns = self._columns_from(saved, size, obs_dtype)
        return {
            "_columns": columns if size else {},
            "_obs_dtype": obs_dtype if size else self._obs_dtype,
            "_size": size,
            "_next": (following if self._same_max_size(saved) else size) % self.max_size,
            "_rng": saved.generator(),
        }

    def _columns_from(self, saved: SavedMemory, size: int, obs_dtype: DTypeLike) -> dict[str, Any]:
        columns = self._allocate(obs_dtype)
        for name, (shape, dtype) in self._column_types(obs_dtype).items():
            rows = saved.array(name, (size, *shape), dtype)
            if size:
                columns[name][:size] = self._in_ring_order(saved, rows)
        return columns

    def _same_max_size(self, saved: SavedMemory) -> bool:
        return bool(saved.header["max_size"] == self.max_size)

    def _in_ring_order(self, saved: SavedMemory, rows: Array) -> Array:
        """Saved rows as this memory stores them: oldest first, if its `max_size` differs."""
        return rows if self._same_max_size(saved) else np.roll(rows, -saved.header["next"], axis=0)
