"""Measures one job from outside."""

from time import monotonic

import psutil

from xrl.remote.protocol import job_stats
from xrl.remote.protocol.master_messages import JobSample
from xrl.remote.system import processes


class JobUsage:
    def __init__(self, actor: str) -> None:
        self.page = job_stats.private()
        self.sample = JobSample(actor)
        self._started = self._measured = monotonic()
        self._cpu_seconds = 0.0

    def measure(self, pids: list[int]) -> None:
        now, sample = monotonic(), self.sample
        # For a zombie, keep the last figures.
        if usages := [*filter(None, map(processes.cpu_and_memory, pids))]:
            cpu_seconds, sample.memory = sum(u[0] for u in usages), sum(u[1] for u in usages)
            used = max(cpu_seconds - self._cpu_seconds, 0)  # it falls when a process ends
            sample.cpu_percent = round(100 * used / max(now - self._measured, 0.1), 1)
            self._measured, self._cpu_seconds = now, cpu_seconds
        self.read_page()

    def read_page(self) -> None:
        sample = self.sample
        sample.calls, seconds, sample.errors = job_stats.totals(self.page)
        sample.method, sample.running_s = job_stats.running(self.page)
        sample.running = sum(job_stats.active(self.page).values()) or int(bool(sample.method))
        sample.queued = job_stats.queued(self.page)
        sample.busy = min((seconds + sample.running_s) / (monotonic() - self._started), 1.0)


def memory_over(pid: int, limit: float) -> int | None:
    """The private memory of a process and its descendants, if that is more than `limit` bytes."""
    try:
        family = [psutil.Process(member) for member in (pid, *processes.descendants(pid))]
        if sum(member.memory_info().rss for member in family) <= limit:
            return None
        # Slower to read, but fair: it leaves out the pages shared with the fork server.
        used: int = sum(member.memory_full_info().uss for member in family)
    except psutil.Error:
        return None
    return used if used > limit else None
