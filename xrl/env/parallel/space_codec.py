"""Moves a batch of a space's values as a few flat columns, not as an object for each env.

A space is a tree of Dicts and Tuples. A leaf of fixed size travels as the bytes of one array, and
any other leaf (Text, Sequence, Graph, OneOf, or the user's own) as a list.
"""

from collections.abc import Sequence
from itertools import chain
from pickle import PickleBuffer
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces

from xrl.env.errors import SpaceMismatch
from xrl.env.spaces import ARRAY_SPACES, KeyPath, get_at, leaves, unflatten

_LARGE_BYTES = 16 << 10


class _Leaf(NamedTuple):
    path: KeyPath
    shape: tuple[int, ...] | None  # None: not of a fixed size
    dtype: Any

    def name(self, root: str) -> str:
        return root + "".join(f"[{key!r}]" for key in self.path)


class SpaceCodec:
    """Encodes and decodes batches of one space's values, as a column for each leaf.

    `ActorVectorEnv` and each `EnvActor` hold one for the observations and one for the actions.
    It keeps nothing between calls.
    """

    def __init__(self, space: Space[Any]) -> None:
        self._space = space
        self._leaves = [_Leaf(path, _shape(leaf), leaf.dtype) for path, leaf in leaves(space)]
        self._is_leaf = not isinstance(space, (spaces.Dict, spaces.Tuple))
        self._shape = _shape(space)

    def _nest(self, values: Sequence[Any]) -> Any:
        return values[0] if self._is_leaf else unflatten(self._space, iter(values))

    # Observations, from an actor to the client.

    def encode_observations(self, values: Sequence[Any]) -> list[Any]:
        """The columns of these envs' observations. Raises `SpaceMismatch`."""
        columns: list[Any] = []
        for leaf in self._leaves:
            try:
                column = [get_at(value, leaf.path) for value in values] if leaf.path else values
                columns.append(list(column) if leaf.shape is None else _stack(leaf, column))
            except (LookupError, TypeError, ValueError) as error:
                problem = (
                    error
                    if isinstance(error, SpaceMismatch)
                    else f"is missing or ragged ({error!r})"
                )
                raise SpaceMismatch(f"{leaf.name('Its observation')} {problem}.") from None
        return columns

    def decode_observations(self, columns: Sequence[Sequence[Any]], count: int) -> Any:
        """One batch, as Gymnasium would make it. Each column has a piece from each actor."""
        values = [
            tuple(chain(*pieces))
            if leaf.shape is None
            else np.ndarray((count, *leaf.shape), leaf.dtype, bytearray().join(pieces))
            for leaf, pieces in zip(self._leaves, columns, strict=True)
        ]
        return self._nest(values)

    @property
    def num_columns(self) -> int:
        """How many columns a batch has: one for each leaf of the space."""
        return len(self._leaves)

    def row(self, batch: Any, index: int) -> Any:
        """One env's value, out of a batch."""
        return self._nest([get_at(batch, leaf.path)[index] for leaf in self._leaves])

    # Actions, from the client to an actor. They keep the dtype that they were given in.

    def action_columns(self, actions: Any, count: int) -> list[Any]:
        """A batch of `count` actions as columns. Raises `ValueError` if it does not fit."""
        plain = type(actions) is np.ndarray and actions.dtype.kind in "biuf"
        if plain and self._shape is not None and actions.shape == (count, *self._shape):
            return [actions]
        columns = []
        for leaf in self._leaves:
            try:
                column = get_at(actions, leaf.path)
                column = list(column) if leaf.shape is None else np.asarray(column)
            except (LookupError, TypeError, ValueError) as error:
                raise ValueError(
                    f"{leaf.name('actions')} is missing or ragged ({error!r}). "
                    f"It needs one entry for each of {count} envs, whose space is {self._space}."
                ) from None
            found = (len(column),) if isinstance(column, list) else column.shape
            if found != (count, *(leaf.shape or ())):
                raise ValueError(
                    f"{leaf.name('actions')} has the shape {found}, but {count} envs with the "
                    f"action space {self._space} need {(count, *(leaf.shape or ()))}."
                )
            if not isinstance(column, list) and column.dtype.kind not in "biuf":
                raise ValueError(f"{leaf.name('actions')} must be numbers, not {column.dtype}.")
            columns.append(column)
        return columns

    @staticmethod
    def encode_actions(columns: list[Any], rows: slice | list[int]) -> list[Any]:
        """Those rows, as values that pickle quickly: a dtype and bytes, or None and a list."""
        encoded: list[Any] = []
        for column in columns:
            if not isinstance(column, list):
                encoded += column.dtype.str, column[rows].tobytes()
            else:
                encoded += (
                    None,
                    column[rows] if isinstance(rows, slice) else [column[i] for i in rows],
                )
        return encoded

    def decode_actions(self, encoded: Sequence[Any], count: int) -> Any:
        """Each env's action, from what `encode_actions` gave."""
        columns = [
            data if dtype is None else np.ndarray((count, *leaf.shape), dtype, bytearray(data))  # type: ignore[misc]
            for leaf, dtype, data in zip(self._leaves, encoded[::2], encoded[1::2], strict=True)
        ]
        if self._is_leaf:
            return columns[0]
        return [self._nest([column[row] for column in columns]) for row in range(count)]


def _shape(space: Space[Any]) -> tuple[int, ...] | None:
    return space.shape if isinstance(space, ARRAY_SPACES) else None


def _stack(leaf: _Leaf, column: Sequence[Any]) -> bytes | PickleBuffer:
    array = np.array(column, order="C")
    if array.shape[1:] != leaf.shape:
        raise SpaceMismatch(f"has the shape {array.shape[1:]}, but its space has {leaf.shape}")
    if array.dtype != leaf.dtype:
        if not np.can_cast(array.dtype, leaf.dtype, "same_kind"):
            raise SpaceMismatch(f"has the dtype {array.dtype}, but its space has {leaf.dtype}")
        array = array.astype(leaf.dtype)
    # Bytes pickle fastest, but a large buffer is copied fewer times.
    return array.tobytes() if array.nbytes < _LARGE_BYTES else PickleBuffer(array)  # type: ignore[arg-type, unused-ignore]
