"""Acts on living objects when the process forks."""

import os
import weakref
from collections.abc import Callable
from functools import partial
from typing import Generic, TypeVar

T = TypeVar("T")


class AtFork(Generic[T]):
    """Calls `before` and `in_child`, at each fork, on every added object that still exists."""

    def __init__(
        self,
        *,
        before: Callable[[T], object] | None = None,
        in_child: Callable[[T], object] | None = None,
    ) -> None:
        # By id. A WeakSet cannot be listed while another thread adds to it, and needs a hash.
        self._references: dict[int, weakref.ref[T]] = {}
        if before is not None:
            os.register_at_fork(before=partial(self._apply, before))
        if in_child is not None:
            os.register_at_fork(after_in_child=partial(self._apply, in_child))

    def add(self, item: T) -> T:
        self._references[id(item)] = weakref.ref(item, partial(self._references.pop, id(item)))
        return item

    def _apply(self, action: Callable[[T], object]) -> None:
        for reference in self._references.copy().values():
            if (item := reference()) is not None:
                action(item)
