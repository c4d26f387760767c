"""The Python values that a recipe and its modules hold, which compiled code takes as constants."""

import operator
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import nn

from xrl.train.learning.recipe import Recipe

_HOOKS = {name for name in vars(nn.Module()) if "hook" in name}
_BY_VALUE = bool, int, float, str, np.generic
Container = dict[Any, Any] | list[Any]


class PythonState:
    """A shallow copy of each dict and list that can be reached from an owner's attributes."""

    def __init__(self, owner: Recipe | nn.Module) -> None:
        found = [*_reachable("self", owner, set())]
        self._copies = [(n, x, x.copy()) for n, x in found if isinstance(x, dict | list)]
        self._values = [(n, x, _value(x)) for n, x in found if not isinstance(x, dict | list)]
        self._views = [_items(container) for _, container, _ in self._copies]
        self._items = [*chain.from_iterable(self._views)]

    def changed(self) -> str | None:
        """The name of something that has changed since, if anything has."""
        items = [*chain.from_iterable(self._views)]
        is_same = len(items) == len(self._items) and all(map(operator.is_, items, self._items))
        for name, now, before in () if is_same else self._copies:
            if len(now) != len(before):
                return name if name != "self" else "an attribute"
            for key, old in before.items() if isinstance(before, dict) else enumerate(before):
                new = now[key] if isinstance(now, list) else now.get(key)
                if new is not old and not _equal(new, old):
                    return _child_name(name, key)
        return next((name for name, x, value in self._values if _value(x) != value), None)

    def restore(self) -> None:
        """Undo what a traced update assigned, since that may be a fake tensor."""
        for _, container, before in self._copies:
            container.clear()
            container.extend(before) if isinstance(container, list) else container.update(before)


def _reachable(name: str, value: object, seen: set[int]) -> Iterator[tuple[str, Any]]:
    if id(value) in seen:
        return
    seen.add(id(value))
    if isinstance(value, Recipe | nn.Module | torch.optim.Optimizer):
        value = vars(value)
    if isinstance(value, dict | list):
        yield name, value
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            if not (isinstance(key, str) and key in _HOOKS):
                yield from _reachable(_child_name(name, key), child, seen)
    elif isinstance(value, np.ndarray | np.random.Generator | nn.Parameter):
        yield name, value


def _items(container: Container) -> Iterable[object]:
    return container.values() if isinstance(container, dict) else container


def _value(held: object) -> object:
    """What matters of an object that changes in place."""
    if isinstance(held, nn.Parameter):
        return held.requires_grad, held.data_ptr()
    if isinstance(held, np.random.Generator):
        return repr(held.bit_generator.state)
    return np.asarray(held).tobytes()


def _equal(new: object, old: object) -> bool:
    return isinstance(new, _BY_VALUE) and type(new) is type(old) and new == old


def _child_name(parent: str, key: object) -> str:
    if not isinstance(key, str):
        return parent
    return parent if key in ("_modules", "_parameters", "_buffers") else f"{parent}.{key}"
