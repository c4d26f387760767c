"""One of TensorBoard's event files."""

import secrets
import time
from pathlib import Path
from typing import Any

from xrl.utils._extras import install_command


def load_tensorboard() -> tuple[Any, Any]:
    """Its classes for an event, and for a file of records."""
    try:
        from tensorboard.compat.proto.event_pb2 import Event  # type: ignore[import-untyped]
        from tensorboard.summary.writer import record_writer  # type: ignore[import-untyped]
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"Summaries need TensorBoard ({error}). Run: {install_command('tensorboard')}"
        ) from None
    return Event, record_writer.RecordWriter


class EventFile:
    """Owns one new event file in a folder, for `summary` or a training run.

    Each event is written at once, so a killed run loses none.
    """

    def __init__(self, folder: Path) -> None:
        self._event, writer = load_tensorboard()
        folder.mkdir(parents=True, exist_ok=True)
        name = f"events.out.tfevents.{time.time():.6f}.{secrets.token_hex(4)}"
        self._writer = writer((folder / name).open("xb"))
        self._add(None, file_version="brain.Event:2")

    def write(self, values: list[dict[str, Any]], step: int, walltime: float | None = None) -> None:
        """Write one event, whose `values` are the fields of TensorBoard's `Summary.Value`."""
        self._add(walltime, step=step, summary={"value": values})

    def purge_after(self, step: int) -> None:
        """Have TensorBoard drop what earlier files in the folder hold for later steps."""
        self._add(None, step=step + 1, session_log={"status": "START"})

    def close(self) -> None:
        """Close the file."""
        self._writer.close()

    def _add(self, walltime: float | None, **fields: Any) -> None:
        event = self._event(wall_time=time.time() if walltime is None else walltime, **fields)
        self._writer.write(event.SerializeToString())
        self._writer.flush()
