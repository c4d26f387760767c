"""Turns arguments into arrays of numbers, with errors that name the argument."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]


def numeric_array(name: str, value: Any) -> Array:
    """`value` as an array of numbers or booleans. It may be a tensor on any device."""
    if hasattr(value, "detach"):  # a tensor, on any device
        value = value.detach().cpu().numpy()
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold numbers, not {value!r:.80}.")
    return array


def exact_array(name: str, value: Any, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """`value` in that shape and dtype. Unlike assignment, it neither broadcasts nor wraps."""
    array = numeric_array(name, value)
    if array.shape != shape:
        if [n for n in array.shape if n != 1] != [n for n in shape if n != 1]:
            raise ValueError(f"{name} has shape {array.shape}, but this memory takes {shape}.")
        array = array.reshape(shape)
    if array.dtype == dtype:
        return array
    if np.dtype(dtype).kind == "f":
        return array.astype(dtype)
    with np.errstate(invalid="ignore"):
        cast = array.astype(dtype)
    if (cast != array).any():
        raise ValueError(f"{name} has values that this memory's {cast.dtype} cannot hold.")
    return cast


def storage_dtype(obs: Array) -> np.dtype[Any]:
    """The dtype to store observations in: uint8 for images, and float32 for the rest."""
    return np.dtype(np.uint8 if obs.dtype == np.uint8 else np.float32)
