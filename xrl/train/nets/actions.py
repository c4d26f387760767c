"""Any action space as one that nets can act in: Discrete, MultiDiscrete or Box."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array

from xrl.env.spaces import get_at, leaves, unflatten
from xrl.train.nets.spaces import Space, describe, option_counts
from xrl.utils._arrays import Array


class ActionLayout:
    """Turns a net's actions into the env's.

    MultiBinary, and a Tuple or Dict of discrete spaces, are one MultiDiscrete. A Tuple or Dict
    with a Box in it is one Box, in which each discrete option has a score, and the highest wins.
    """

    def __init__(self, space: Space) -> None:
        describe(space)  # refuses the spaces that we cannot store
        self.space, self._leaves = space, [leaf for _, leaf in leaves(space)]
        self.flat = _flat_space(space, self._leaves)
        self.is_box = isinstance(self.flat, spaces.Box)
        if self.is_box:  # [-1, 1] is stretched over each bounded dimension
            low, high = self.flat.low, self.flat.high
            bounded = np.maximum(*abs(np.array([low, high], float))) < 1e30
            low, high = np.where(bounded, low, -1.0), np.where(bounded, high, 1.0)
            self.centre, self.reach = (high + low) / 2, (high - low) / 2
        #: Whether integer Box actions are the nearest, and not cut towards 0.
        self.rounds = self.is_box and self.flat.dtype.kind != "f"

    def scaled(self, actions: Array) -> Array:
        """A net's batch as a batch of `flat`."""
        flat = self.flat
        actions = actions.reshape(-1, *flat.shape)
        if not self.is_box:
            return np.asarray(actions + flat.start, flat.dtype)
        actions = np.maximum(np.minimum(self.centre + actions * self.reach, flat.high), flat.low)
        return (np.rint(actions) if self.rounds else actions).astype(flat.dtype)

    def single(self, action: Any) -> Any:
        """One action of `flat` as the env's. Some envs take only Python's own ints."""
        if self.flat is not self.space:
            return unflatten(self.space, self._split(action))
        return int(action) if type(self.flat) is spaces.Discrete else action

    def batch(self, actions: Array) -> Any:
        """A net's batch as a vector env's."""
        if self.flat is self.space:
            return self.scaled(actions)
        empty: Any = create_empty_array(self.space, len(actions))
        return concatenate(self.space, self.each(actions), empty)

    def each(self, actions: Array) -> list[Any]:
        """A net's batch as an action for each single env."""
        return [*map(self.single, self.scaled(actions))]

    def unscaled(self, batch: Any, count: int) -> Array:
        """A vector env's batch as a net's: the inverse of `batch`."""
        parts = []
        for path, leaf in leaves(self.space):
            values = np.reshape(get_at(batch, path), (count, -1)) - np.ravel(
                getattr(leaf, "start", 0)
            )
            if self.is_box and not isinstance(leaf, spaces.Box):
                choices = zip(values.T, option_counts(leaf), strict=True)
                parts += [np.where(x[:, None] == np.arange(size), 1, -1) for x, size in choices]
            else:
                parts.append(values)
        rows = np.hstack(parts)
        if not self.is_box:
            return rows.astype(np.int64).reshape((count, -1) if self.flat.shape else count)
        rows = rows.clip(self.flat.low.ravel(), self.flat.high.ravel()) - self.centre.ravel()
        return np.asarray(rows / np.where(self.reach, self.reach, 1).ravel(), np.float32)

    def _split(self, row: Array) -> Iterator[Any]:
        for leaf in self._leaves:
            if isinstance(leaf, spaces.Box):
                values, row = np.split(row, [leaf.low.size])
                values = values if leaf.low.dtype.kind == "f" else np.rint(values)
            elif self.is_box:
                *scores, row = np.split(row, np.cumsum(option_counts(leaf)))
                values = np.array([each.argmax() for each in scores])
            else:
                values, row = np.split(row, [len(option_counts(leaf))])
            value = (values.reshape(leaf.shape or ()) + getattr(leaf, "start", 0)).astype(
                leaf.dtype
            )
            yield int(value) if isinstance(leaf, spaces.Discrete) else value


def _flat_space(space: Space, parts: list[Any]) -> Any:
    if isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete):
        return space
    if not any(isinstance(part, spaces.Box) for part in parts):
        return spaces.MultiDiscrete(np.concatenate([option_counts(part) for part in parts]))
    boxes = [
        part if isinstance(part, spaces.Box) else spaces.Box(-1, 1, (option_counts(part).sum(),))
        for part in parts
    ]
    low = np.concatenate([box.low.ravel() for box in boxes], dtype=float)
    high = np.concatenate([box.high.ravel() for box in boxes], dtype=float)
    return spaces.Box(low, high, dtype=np.float64)
