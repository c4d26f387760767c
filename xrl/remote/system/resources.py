"""Finds what this host really lets the worker use."""

import os
import socket
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

_CGROUPS, _OWN_CGROUP = "/sys/fs/cgroup", "/proc/self/cgroup"


def cpu_count() -> int:
    """The least of the affinity mask, the cgroup quota and the Slurm allocation."""
    limits = [len(os.sched_getaffinity(0)), *cgroup_cpu_limits()]
    for variable in ("SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE"):
        if os.environ.get(variable, "").isdigit():
            limits.append(int(os.environ[variable]))
    return max(min(limits), 1)


def cpu_features() -> list[str]:
    """The processor's instruction sets, as the kernel lists them."""
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    return sorted({line for line in lines if line.startswith(("flags", "Features"))})


def _cgroups(controller: str, root: str, own: str) -> Iterator[tuple[Path, bool]]:
    """The folder of our cgroup and of each one above it, and whether it has version 1's layout."""
    try:
        lines = Path(own).read_text().splitlines()
    except OSError:
        return
    for _, controllers, group in (line.split(":", 2) for line in lines):
        if not controllers or controller in controllers.split(","):
            for level in (Path(group), *Path(group).parents):
                yield Path(root, controllers, *level.parts[1:]), bool(controllers)


def cgroup_cpu_limits(root: str = _CGROUPS, own: str = _OWN_CGROUP) -> Iterator[int]:
    for folder, is_old in _cgroups("cpu", root, own):
        names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if is_old else ("cpu.max",)
        with suppress(OSError, ValueError):  # no such file, or "max"
            quota, period = map(int, " ".join((folder / n).read_text() for n in names).split())
            if quota > 0:
                yield quota // period


class Memory:
    """The memory of the tightest cgroup, such as a container's, or else the host's."""

    def __init__(self, root: str = _CGROUPS, own: str = _OWN_CGROUP) -> None:
        self.total: int = psutil.virtual_memory().total
        self._cgroup: tuple[Path, bool] | None = None
        for folder, is_old in _cgroups("memory", root, own):
            with suppress(OSError, ValueError):  # no such file, or "max"
                name = "memory.limit_in_bytes" if is_old else "memory.max"
                if (limit := int((folder / name).read_text())) < self.total:
                    self.total, self._cgroup = limit, (folder, is_old)

    @property
    def id(self) -> str:
        """The host's boot id, and if a cgroup is the limit, a slash and that cgroup's inode."""
        host = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{host}/{self._cgroup[0].stat().st_ino}" if self._cgroup else host

    def used(self) -> int:
        """The bytes in use, without the file cache that the kernel would give up."""
        if self._cgroup is not None:
            folder, is_old = self._cgroup
            with suppress(OSError, ValueError, KeyError):
                name = "memory.usage_in_bytes" if is_old else "memory.current"
                stat = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                cache = stat["total_inactive_file" if is_old else "inactive_file"]
                return max(int((folder / name).read_text()) - int(cache), 0)
        host = psutil.virtual_memory()
        return min(host.total - host.available, self.total)


def address_towards(ip: str) -> str:
    """Our end of a connection to `ip`. Connecting a UDP socket sends nothing."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.connect((ip, 9))
        address: str = probe.getsockname()[0]
    return address


def own_addresses() -> list[str]:
    """The IPv4 addresses of the interfaces that are up. Those with a default route come first."""
    routes = map(str.split, Path("/proc/net/route").read_text().splitlines()[1:])
    default = {interface for interface, destination, *_ in routes if destination == "00000000"}
    interfaces, states = psutil.net_if_addrs(), psutil.net_if_stats()
    return [
        entry.address
        for name in sorted(interfaces, key=lambda name: name not in default)
        for entry in interfaces[name]
        if entry.family == socket.AF_INET and name in states and states[name].isup
    ]


def oom_kills() -> int:
    """How many processes the kernel has killed for memory since it booted."""
    with suppress(OSError):
        for line in Path("/proc/vmstat").read_text().splitlines():
            if line.startswith("oom_kill "):
                return int(line.split()[1])
    return 0
