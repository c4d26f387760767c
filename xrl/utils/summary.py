"""TensorBoard events, written into the logger's folder."""

import os
import secrets
import threading
import time
from typing import Any

import numpy as np

from xrl.utils import logger
from xrl.utils._checks import numeric

__all__ = ["add_histogram", "add_scalar", "close", "flush"]

_lock = threading.Lock()
_writer: Any = None
_owner: object = None  # the process and folder that the writer is for


def add_scalar(
    tag: str, scalar_value: Any, global_step: int | None = None, walltime: float | None = None
) -> None:
    value = numeric(tag, scalar_value)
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
    data = numeric(tag, values).astype(float)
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
    """Nothing is ever waiting: each event is written at once, so a killed run loses none."""


def close() -> None:
    """Close the file. A later event starts another."""
    global _writer, _owner
    with _lock:
        if _writer:
            _writer.close()
        _writer = _owner = None


def _write(value: dict[str, Any], step: int | None, walltime: float | None) -> None:
    global _writer, _owner
    try:
        from tensorboard.compat.proto.event_pb2 import Event  # type: ignore[import-untyped]
        from tensorboard.summary.writer import record_writer  # type: ignore[import-untyped]
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"Summaries need TensorBoard: pip install 'xrl[tensorboard]' ({error})."
        ) from None
    now = time.time()
    when = now if walltime is None else walltime
    event = Event(wall_time=when, step=int(step or 0), summary={"value": [value]})
    with _lock:
        folder = logger._folder()
        if _owner != (os.getpid(), folder):
            name = f"events.out.tfevents.{time.time():.6f}.{secrets.token_hex(4)}"
            previous, _writer = _writer, record_writer.RecordWriter((folder / name).open("xb"))
            _owner = os.getpid(), folder
            if previous:
                previous.close()
            _writer.write(Event(wall_time=now, file_version="brain.Event:2").SerializeToString())
        _writer.write(event.SerializeToString())
        _writer.flush()
