"""Any observation as one flat row, so that rollouts and memories need know no spaces."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from xrl.env.spaces import KeyPath, get_at, leaves, unflatten
from xrl.train.nets.spaces import MASK, Space, WithInfoMask, describe, option_counts
from xrl.utils._arrays import Array


class _Part(NamedTuple):
    space: Space
    is_bytes: bool
    place: slice  # among the row's floats, or among its bytes


class ObsLayout:
    """A row is float32, with discrete values one-hot.

    If there are `uint8` images the row is `uint8`: the floats' own bytes, and then the images.
    """

    def __init__(self, space: Space) -> None:
        describe(space)  # refuses the spaces that we cannot store
        self.space, self.parts = space, {}
        self._paths = [path for path, _ in leaves(space)]  # `parts` has the mask last
        ends = [0, 0]
        for path, leaf in sorted(leaves(space), key=lambda item: item[0] == (MASK,)):
            is_bytes = leaf.dtype == np.uint8 and len(leaf.shape or ()) > 1 and path != (MASK,)
            start = ends[is_bytes]
            ends[is_bytes] += spaces.flatdim(leaf)
            self.parts[path] = _Part(leaf, is_bytes, slice(start, ends[is_bytes]))
        self.floats, self.bytes = ends
        self.mask = self.parts[(MASK,)].place if (MASK,) in self.parts else None
        self.features = self.mask.start if self.mask else self.floats  # the floats before the mask
        self.size = 4 * self.floats + self.bytes if self.bytes else self.floats
        self.dtype = np.uint8 if self.bytes else np.float32
        self._is_box = isinstance(space, spaces.Box)
        self._shape = space.shape
        #: How many stacked frames a row seems to be, for a memory that stores each frame once.
        shape = self._shape or ()
        self.frames = shape[0] if len(shape) > 2 and shape[0] < min(shape[1:3]) else 1
        self._hides_mask = isinstance(space, WithInfoMask)
        #: What the model is given.
        self.model_space: Space = get_at(space, ("observation",) * self._hides_mask)

    def pack(self, obs: Any) -> Array:
        """A new row, since an env may reuse its arrays."""
        try:
            if not self._is_box:
                return self._pack_parts(self._with_mask(obs))
            row = np.array(obs, self.dtype)
            if row.shape != self._shape and row.squeeze().shape != squeezed(self._shape):
                raise ValueError(f"it has shape {row.shape}")
            return row.ravel()
        except (ValueError, TypeError, LookupError) as error:
            raise ValueError(f"An observation does not fit {self.space}: {error!r}.") from None

    def pack_batch(self, obs: Any, count: int) -> Array:
        """New rows, from a vector env's batch of observations."""
        try:
            if self._is_box:
                return np.array(obs, self.dtype).reshape(count, self.size)
            obs, floats = self._with_mask(obs, count), np.zeros((count, self.floats), np.float32)
            images = np.empty((count, self.bytes), np.uint8)
            for path, (space, is_bytes, place) in self.parts.items():
                values = np.reshape(get_at(obs, path), (count, -1))
                (images if is_bytes else floats)[:, place] = _one_hot(space, values)
        except (ValueError, TypeError, LookupError) as error:
            raise ValueError(f"The observations do not fit {self.space}: {error!r}.") from None
        if self.mask:
            floats[~floats[:, self.mask].any(1), self.mask] = 1
        return np.hstack([floats.view(np.uint8), images]) if self.bytes else floats

    def observation(self, row: Array) -> Any:
        """A row as the env gave it, but for rounding to float32."""
        floats = row[: 4 * self.floats].copy().view(np.float32) if self.bytes else row

        def leaf(path: KeyPath) -> Any:
            space, is_bytes, place = self.parts[path]
            return spaces.unflatten(space, (row[4 * self.floats :] if is_bytes else floats)[place])

        return unflatten(self.model_space, map(leaf, self._paths))

    def columns(self, key: str) -> Array:
        """Where in a row one key of a Dict observation is."""
        found, size, prefix = [], 4 if self.bytes else 1, ("observation",) * self._hides_mask
        for path, (_, is_bytes, place) in self.parts.items():
            if path[: len(prefix) + 1] == (*prefix, key):
                start, each = (4 * self.floats, 1) if is_bytes else (0, size)
                found.append(start + np.arange(each * place.start, each * place.stop))
        return np.concatenate(found)

    def float_part(self, rows: Tensor) -> Tensor:
        if not self.bytes:
            return rows
        if not self.floats:
            return rows.new_zeros((len(rows), 0), dtype=torch.float32)
        flat = rows[:, : 4 * self.floats].flatten().clone()  # cloned, to be aligned
        return flat.view(torch.float32).reshape(len(rows), -1)

    def byte_part(self, rows: Tensor) -> Tensor:
        return rows[:, 4 * self.floats :] if self.floats else rows

    def unpack(self, rows: Tensor, floats: Tensor) -> Any:
        """A batch in the structure of `model_space`. `floats` stands for the rows' float part."""
        if self._is_box:
            batch, shape = self.byte_part(rows) if self.bytes else floats, self._shape or (1,)
            return batch if len(shape) == 1 else batch.reshape(-1, *shape)

        def leaf(path: KeyPath) -> Tensor:
            space, is_bytes, place = self.parts[path]
            batch = (self.byte_part(rows) if is_bytes else floats)[:, place]
            has_shape = isinstance(space, spaces.Box | spaces.MultiBinary) and space.shape
            return batch.reshape(-1, *space.shape or ()) if has_shape else batch

        return unflatten(self.model_space, map(leaf, self._paths))  # a hidden mask comes last

    def _with_mask(self, obs: Any, *count: int) -> Any:
        """An observation that comes without the mask from its info may take any action."""
        if not (self._hides_mask and self.mask) or (isinstance(obs, Mapping) and MASK in obs):
            return obs
        return {"observation": obs, MASK: np.ones((*count, self.mask.stop - self.mask.start))}

    def _pack_parts(self, obs: Any) -> Array:
        row = np.empty(self.size, self.dtype)
        floats = row[: 4 * self.floats].view(np.float32) if self.bytes else row
        for path, (space, is_bytes, place) in self.parts.items():
            value = get_at(obs, path)
            if isinstance(space, spaces.Discrete) and not 0 <= value - space.start < space.n:
                raise ValueError(f"{value} is outside {space}")
            flat: Any = spaces.flatten(space, value)
            if len(flat) != place.stop - place.start:
                raise ValueError(f"{list(path)} has shape {np.shape(value)}")
            (row[4 * self.floats :] if is_bytes else floats)[place] = flat
        if self.mask and not floats[self.mask].any():  # as at a game's end; values must stay finite
            floats[self.mask] = 1
        return row


def _one_hot(space: Space, values: Array) -> Array:
    """Values [B, ...] of a discrete space as one-hot vectors, and any others as they are."""
    if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return values
    sizes = option_counts(space)
    options = values - np.ravel(space.start)
    if ((options < 0) | (options >= sizes)).any():
        raise ValueError(f"a value is outside {space}")
    return np.hstack([options[:, [i]] == np.arange(size) for i, size in enumerate(sizes)])


def squeezed(shape: tuple[int, ...] | None) -> tuple[int, ...]:
    return tuple(n for n in shape or () if n != 1)
