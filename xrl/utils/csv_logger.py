"""Rows of results in a CSV file."""

import csv
import numbers
import os
import re
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

__all__ = ["CSVLogger"]

_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@]")


def _cell(value: Any) -> Any:
    if getattr(value, "ndim", None) == 0:  # or a tensor would be written as "tensor(1.)"
        value = value if isinstance(value, numbers.Number) else value.item()
    if value is None or isinstance(value, numbers.Real):
        return value
    text = str(value)
    # A spreadsheet would run such text as a formula, quoted or not.
    return f"'{text}" if _FORMULA.match(text) else text


class CSVLogger:
    """Writes `output_file` afresh. The keys of the first row are its columns."""

    def __init__(self, output_file: str | os.PathLike[str]) -> None:
        path = Path(output_file)
        path.parent.mkdir(parents=True, exist_ok=True)
        self._file = path.open("w", encoding="utf-8", errors="backslashreplace", newline="")
        self._writer = csv.writer(self._file)
        self._columns: list[Any] = []
        self._lock = threading.RLock()

    def log_dict(self, result: Mapping[Any, Any]) -> None:
        """Write one row. It needs the same keys as the first row, in any order."""
        if not isinstance(result, Mapping):
            raise TypeError(f"log_dict takes a dict, not {result!r:.80}.")
        if not result:
            raise ValueError("A row needs at least one key.")
        with self._lock:
            columns = self._columns or list(result)
            if set(result) != set(columns):
                raise ValueError(f"A row needs the keys {columns}, not {list(result)}.")
            row = [_cell(result[key]) for key in columns]
            if not self._columns:
                self._writer.writerow(map(_cell, columns))
                self._columns = columns
            self._writer.writerow(row)
            self._file.flush()  # a killed run keeps its rows

    def flush(self) -> None:
        """Does nothing, because each row is written at once."""

    def close(self) -> None:
        """Close the file."""
        with self._lock:
            self._file.close()
