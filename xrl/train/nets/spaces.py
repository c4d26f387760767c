"""Spaces as plain values, so that a checkpoint can hold them without pickling."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from xrl.utils._arrays import Array

Space = spaces.Space[Any]
MASK = "action_mask"


class WithInfoMask(spaces.Dict):
    """An env's observation, and the action mask from its info. A model sees only the first."""

    def __init__(self, obs: Space, options: int) -> None:
        super().__init__([("observation", obs), (MASK, spaces.MultiBinary(options))])


def option_counts(space: Any) -> Array:
    """How many options each of a discrete space's choices has."""
    if isinstance(space, spaces.MultiBinary):
        return np.full(space.shape, 2).ravel()
    return np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)


def describe(space: Space) -> list[Any]:
    if isinstance(space, spaces.Box):
        return ["Box", torch.tensor(space.low), torch.tensor(space.high)]
    if isinstance(space, spaces.Discrete):
        return ["Discrete", int(space.n), int(space.start)]
    if isinstance(space, spaces.MultiDiscrete):
        return ["MultiDiscrete", space.nvec.tolist(), space.start.tolist()]
    if isinstance(space, spaces.MultiBinary):
        return ["MultiBinary", list(space.shape)]
    if isinstance(space, WithInfoMask):
        return ["WithInfoMask", describe(space["observation"]), spaces.flatdim(space[MASK])]
    if isinstance(space, spaces.Dict):
        return ["Dict", *([key, describe(part)] for key, part in space.items())]
    if isinstance(space, spaces.Tuple):
        return ["Tuple", *map(describe, space)]
    raise ValueError(
        f"The trainer cannot use the space {space}. Wrap the env to give Box, Discrete, "
        "MultiDiscrete or MultiBinary values, alone or in a Dict or Tuple."
    )


def rebuild(description: list[Any]) -> Space:
    match description:
        case ["Box", low, high]:
            return spaces.Box(low.numpy(), high.numpy(), dtype=low.numpy().dtype)
        case ["Discrete", n, start]:
            return spaces.Discrete(n, start=start)
        case ["MultiDiscrete", nvec, start]:
            return spaces.MultiDiscrete(nvec, start=start)
        case ["MultiBinary", shape]:
            return spaces.MultiBinary(shape[0] if len(shape) == 1 else shape)
        case ["WithInfoMask", obs, options]:
            return WithInfoMask(rebuild(obs), options)
        case ["Dict", *parts]:
            return spaces.Dict([(key, rebuild(part)) for key, part in parts])
        case ["Tuple", *parts]:
            return spaces.Tuple(map(rebuild, parts))
    raise ValueError(f"{description!r:.80} does not describe a space.")
