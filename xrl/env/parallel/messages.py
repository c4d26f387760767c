"""What a vector env and its actors send each other."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
from gymnasium import Space
from gymnasium.vector import AutoresetMode

from xrl.env.factories import EnvFactory
from xrl.env.parallel.space_codec import SpaceCodec

Array = np.ndarray[Any, Any]
#: What a vector env's `step` returns: observations, rewards, terminated, truncated and infos.
BatchedStep = tuple[Any, Array, Array, Array, dict[str, Any]]
#: One actor's reply to a step or a reset: `rewards, terminated, truncated, infos, *observations`.
#: The first three are bytes, and the observations are `SpaceCodec`'s columns. It is a plain, flat
#: tuple because a tuple of bytes and None skips the general pickler. Read it with `unpack_steps`.
PackedStep = tuple[Any, ...]


class EnvActorConfig(NamedTuple):
    """What one actor needs to build its envs."""

    envs: range  # the indices of this actor's envs
    num_envs: int  # in the whole vector env
    factories: list[EnvFactory]  # one for each of `envs`
    wrappers: Sequence[Any]
    mode: AutoresetMode
    step_timeout: float | None
    is_in_caller: bool  # whether the actor is inline, for `caller_steps`


class EnvProperties(NamedTuple):
    """What an actor reports about its first env, once it has built them all."""

    observation_space: Space[Any]
    action_space: Space[Any]
    metadata: dict[str, Any]
    render_mode: str | None


class RebuildState(NamedTuple):
    """What a rebuilt env inherits from the env that it replaces."""

    seed: int  # for its first reset
    last_observation: Any
    in_episode: bool  # if so, its first step reports that episode as truncated
    attributes: dict[str, Any]  # from `set_attr`


class UnpackedSteps(msgspec.Struct):
    """The results of one or more actors, with a row for each env."""

    observations: Any
    rewards: Array
    terminated: Array
    truncated: Array
    infos: Sequence[Any]  # still packed, with one entry for each actor
    sizes: list[int]  # how many rows came from each actor


def unpack_steps(packed: Sequence[PackedStep], codec: SpaceCodec) -> UnpackedSteps:
    """Join the actors' replies, in order, into new arrays. There may be no replies."""
    rewards, terminated, truncated, infos, *columns = (
        zip(*packed, strict=True) if packed else [()] * (4 + codec.num_columns)
    )
    join = bytearray().join  # gives new, writable memory
    sizes = [*map(len, terminated)]
    return UnpackedSteps(
        codec.decode_observations(columns, sum(sizes)),
        np.frombuffer(join(rewards)),
        np.frombuffer(join(terminated), np.bool_),
        np.frombuffer(join(truncated), np.bool_),
        infos,
        sizes,
    )
