"""The one walk over a Gymnasium space: a tree of Dicts and Tuples, with other spaces as leaves."""

from collections.abc import Iterator
from typing import Any

from gymnasium import Space, spaces

#: The keys and indices that lead from the root of a space, or of one of its values, to a leaf.
KeyPath = tuple[Any, ...]
#: The spaces whose values are arrays of one shape and dtype.
ARRAY_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


def leaves(space: Space[Any], path: KeyPath = ()) -> Iterator[tuple[KeyPath, Space[Any]]]:
    """Each leaf with its path, depth first, in the space's own order."""
    if not isinstance(space, (spaces.Dict, spaces.Tuple)):
        yield path, space
        return
    for key, child in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
        yield from leaves(child, (*path, key))


def get_at(value: Any, path: KeyPath) -> Any:
    """The part of a nested value, or of a space, that `path` leads to."""
    for key in path:
        value = value[key]
    return value


def unflatten(space: Space[Any], values: Iterator[Any]) -> Any:
    """Dicts and tuples nested as `space` is, around one value for each of its `leaves`."""
    if isinstance(space, spaces.Dict):
        return {key: unflatten(child, values) for key, child in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(unflatten(child, values) for child in space.spaces)
    return next(values)
