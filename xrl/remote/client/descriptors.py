"""Raises this process's limit on open files once a quarter of it is used, and logs that."""

import os

from xrl.remote.client.output import inform
from xrl.remote.system import files


def make_room() -> None:
    """Call this before taking descriptors for long: for a channel, or for a `Ref`."""
    before = files.limit()
    try:
        os.close(lowest_free := os.open(os.devnull, os.O_RDONLY))
    except OSError:
        lowest_free = before
    # A quarter, because that is also the share that `Ref`s may take.
    if lowest_free >= before // 4 and files.raise_limit():
        inform(f"Raised this process's limit on open files from {before} to {files.limit()}.")
