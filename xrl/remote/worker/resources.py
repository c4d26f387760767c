"""Finds what this host really lets the worker use."""

import os
import socket
from collections.abc import Iterator
from contextlib import suppress
from itertools import takewhile
from pathlib import Path


def cpu_count() -> int:
    """The least of the affinity mask, the cgroup quota and the Slurm allocation."""
    limits = [len(os.sched_getaffinity(0)), *cgroup_cpu_limits()]
    for variable in ("SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE"):
        if os.environ.get(variable, "").isdigit():
            limits.append(int(os.environ[variable]))
    return max(min(limits), 1)


def cgroup_cpu_limits(
    root: str = "/sys/fs/cgroup", own: str = "/proc/self/cgroup"
) -> Iterator[int]:
    """The quota of our cgroup and of each one above it, in either version's layout."""
    try:
        lines = Path(own).read_text().splitlines()
    except OSError:
        return
    for _, controllers, group in (line.split(":", 2) for line in lines):
        if controllers and "cpu" not in controllers.split(","):
            continue
        names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        for level in (Path(group), *Path(group).parents):
            folder = Path(root, controllers, *level.parts[1:])
            with suppress(OSError, ValueError):  # no such file, or "max"
                quota, period = map(int, " ".join((folder / n).read_text() for n in names).split())
                if quota > 0:
                    yield quota // period


def gpu_ids() -> list[str]:
    """Those in CUDA_VISIBLE_DEVICES if it is set, else all that the driver lists."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is not None:
        ids = [gpu.strip() for gpu in visible.split(",")]
        # CUDA stops at the first entry that is no GPU.
        return [*takewhile(lambda gpu: gpu not in ("", "-1", "NoDevFiles"), ids)]
    return [str(index) for index, _ in enumerate(Path("/dev").glob("nvidia[0-9]*"))]


def address_towards(ip: str) -> str:
    """Our end of a connection to `ip`. Connecting a UDP socket sends nothing."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.connect((ip, 9))
        address: str = probe.getsockname()[0]
    return address


def oom_kills() -> int:
    """How many processes the kernel has killed for memory since it booted."""
    with suppress(OSError):
        for line in Path("/proc/vmstat").read_text().splitlines():
            if line.startswith("oom_kill "):
                return int(line.split()[1])
    return 0
