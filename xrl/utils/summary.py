"""TensorBoard events, written into the logger's folder."""

import os
import threading
from typing import Any

import numpy as np

from xrl.utils import logger
from xrl.utils._arrays import numeric_array
from xrl.utils._event_file import EventFile, load_tensorboard

__all__ = ["add_histogram", "add_scalar", "close", "flush"]

_lock = threading.RLock()
_writer: EventFile | None = None
_owner: object = None  # the process and folder that the writer is for


def add_scalar(
    tag: str, scalar_value: Any, global_step: int | None = None, walltime: float | None = None
) -> None:
    """Record one number under `tag`. `walltime` is in seconds since the epoch, by default now."""
    value = numeric_array(tag, scalar_value)
    if value.size != 1:
        raise ValueError(f"{tag} must be one number, but has shape {value.shape}.")
    _write({"tag": tag, "simple_value": float(value.item())}, global_step, walltime)


def add_histogram(
    tag: str,
    values: Any,
    global_step: int | None = None,
    bins: Any = 30,
    walltime: float | None = None,
) -> None:
    """The distribution of the finite `values`. `bins` is as for `numpy.histogram`."""
    data = numeric_array(tag, values).astype(float)
    data = data[np.isfinite(data)]
    if not data.size:
        raise ValueError(f"{tag} has no finite values to make a histogram of.")
    counts, edges = np.histogram(data, bins)
    histogram = {
        "min": data.min(),
        "max": data.max(),
        "num": data.size,
        "sum": data.sum(),
        "sum_squares": data @ data,
        # The format holds only right edges, so an empty bucket marks the left one.
        "bucket_limit": edges.tolist(),
        "bucket": [0, *counts.tolist()],
    }
    _write({"tag": tag, "histo": histogram}, global_step, walltime)


def flush() -> None:
    """Does nothing, because each event is written at once."""


def close() -> None:
    """Close the file. A later event starts another."""
    global _writer, _owner
    with _lock:
        if _writer:
            _writer.close()
        _writer = _owner = None


def _write(value: dict[str, Any], step: int | None, walltime: float | None) -> None:
    global _writer, _owner
    load_tensorboard()  # first, so that without it no folder is made
    with _lock:
        folder = logger._folder()
        if not _writer or _owner != (os.getpid(), folder):
            previous, _writer, _owner = _writer, EventFile(folder), (os.getpid(), folder)
            if previous:
                previous.close()
        _writer.write([value], int(step or 0), walltime)
