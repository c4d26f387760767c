"""Sampling in proportion to weights that change."""

import numpy as np

from xrl.utils._arrays import Array

# A level costs a few numpy calls whatever its width, so a wide tree beats a binary one.
_FANOUT = 32


class SumTree:
    """Owns a weight for each index, and their sums. `PrioritizedMemory` draws from it."""

    def __init__(self, size: int) -> None:
        self._levels: list[Array] = []  # leaves first; a row holds one node's children
        while not self._levels or size > 1:
            size = -(-size // _FANOUT)
            self._levels.append(np.zeros((size, _FANOUT)))
        self.total = 0.0

    def get(self, indices: Array) -> Array:
        """The weights at those indices."""
        return self._levels[0].take(indices)

    def set(self, indices: Array, weights: Array) -> None:
        """Set the weights at those indices, and update `total`."""
        # Sums are made afresh, not adjusted, so rounding errors never build up.
        for level in self._levels:
            level.put(indices, weights)
            indices = indices // _FANOUT
            if len(indices) > len(level):  # else a large update would copy each row many times
                indices = np.unique(indices)
            weights = level[indices].sum(axis=1)
        if len(weights):
            self.total = float(weights[0])

    def find(self, mass: Array) -> Array:
        """For each mass, the leaf at which the running sum passes it. Never one of weight 0."""
        nodes, each = np.zeros(len(mass), np.int64), np.arange(len(mass))
        for level in reversed(self._levels):
            running = level[nodes].cumsum(axis=1)
            # Rounding can leave a mass at or above its node's sum.
            mass = np.minimum(mass, np.nextafter(running[:, -1], 0))
            child = (running <= mass[:, None]).sum(axis=1)
            mass = mass - np.where(child > 0, running[each, child - 1], 0)
            nodes = nodes * _FANOUT + child
        return nodes
