"""Keeps the latest measurements of a worker's GPUs."""

import threading
import time
from contextlib import suppress

from xrl.remote.protocol.master_messages import GpuSample
from xrl.remote.system import gpus

_MEASURE_EVERY = 1.0
#: Seconds after which a measurement no longer passes for a current one.
_STALE = 10.0


class GpuUsage:
    """Measures on a thread, because the driver of a failing GPU can block for minutes."""

    def __init__(self, ids: list[str]) -> None:
        self._latest: tuple[float, list[GpuSample]] = 0.0, []
        if ids:
            with suppress(RuntimeError):  # out of threads
                threading.Thread(target=self._run, args=[ids], daemon=True).start()

    def _run(self, ids: list[str]) -> None:
        for readings in gpus.readings(ids):
            self._latest = time.monotonic(), [GpuSample(*reading) for reading in readings]
            time.sleep(_MEASURE_EVERY)

    def samples(self) -> list[GpuSample]:
        measured_at, samples = self._latest
        return samples if time.monotonic() - measured_at < _STALE else []
