"""Gives the caller a large batch of observations where the actors wrote it, without a copy.

The copy is work that no actor can share, and it grows with the number of envs. A buffer is written
again only once its array, and every view of that, has gone. So the array stays the caller's own.
"""

import weakref

from xrl._forks import AtFork
from xrl.env.parallel.messages import Array
from xrl.env.parallel.shared_memory import StepBuffers


class Lender:
    """Owns the record of which result buffers the caller holds. `SharedStepper` calls it."""

    def __init__(self, buffers: StepBuffers, memory: memoryview) -> None:
        self._buffers, self._memory = buffers, memory
        self._lent: weakref.WeakValueDictionary[int, Array] = weakref.WeakValueDictionary()
        self._inherited: dict[int, Array] = {}
        _at_fork.add(self)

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

    def keep_for_child(self) -> None:
        """The child of a fork shares this memory, and nothing shows when it drops an array."""
        for index in self._buffers.lendable:
            if (array := self._lent.get(index)) is not None:
                self._inherited[index] = array


_at_fork = AtFork(before=Lender.keep_for_child)
