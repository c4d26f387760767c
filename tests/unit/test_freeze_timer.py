"""How long a worker takes a stopped job to have been frozen, on a fake clock."""

import os
import signal
import subprocess
from types import SimpleNamespace

from xrl.remote.system import processes


def test_time_for_which_the_worker_was_stopped_too_does_not_count(monkeypatch):
    times = iter([1, 3601, *(3601 + n / 2 for n in range(1, 8))])
    monkeypatch.setattr(processes, "time", SimpleNamespace(monotonic=lambda: next(times)))
    with subprocess.Popen(["sleep", "60"]) as job:
        try:
            job.send_signal(signal.SIGSTOP)
            os.waitpid(job.pid, os.WUNTRACED)
            timer = processes.FreezeTimer()
            assert [timer.lasted(job.pid, 5) for _ in range(9)] == [False] * 8 + [True]
        finally:
            job.kill()
