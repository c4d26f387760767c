"""Gives the caller a large batch of observations where the actors wrote it, without a copy.

The copy is work that no actor can share, and it grows with the number of envs. A buffer is written
again only once its array, and every view of that, has gone. So the array stays the caller's own.
"""

import os
import weakref

from xrl.env.parallel.messages import Array
from xrl.env.parallel.shared_memory import StepBuffers


class Lender:
    """Owns the record of which result buffers the caller holds. `SharedStepper` calls it."""

    def __init__(self, buffers: StepBuffers, memory: memoryview) -> None:
        self._buffers, self._memory = buffers, memory
        self._lent: weakref.WeakValueDictionary[int, Array] = weakref.WeakValueDictionary()
        self._inherited: dict[int, Array] = {}
        _lenders.add(self)

    def free_buffer(self) -> int | None:
        """The index of a buffer to write to and then `lend`, or None if the caller holds all."""
        for index in self._buffers.lendable:
            if index not in self._lent:
                return index
        return None

    def lend(self, index: int) -> Array:
        # A new array, straight on the memory, because numpy then makes it the base of its views.
        self._lent[index] = array = self._buffers.observations(self._memory, index)
        return array


_lenders: "weakref.WeakSet[Lender]" = weakref.WeakSet()


def _keep_for_child() -> None:
    # The child of a fork shares this memory, and nothing shows when it has finished with an array.
    for lender in list(_lenders):
        lender._inherited.update(lender._lent)


os.register_at_fork(before=_keep_for_child)
