"""What this host has: its address, its GPUs and its free ports."""

import socket

from xrl.remote.system.gpus import gpu_ids
from xrl.remote.worker import host_address

__all__ = ["get_free_tcp_port", "get_gpu_count", "get_ip_address", "is_gpu_available"]


def get_free_tcp_port() -> str:
    """A port that was free a moment ago. It is a string, as in PARL."""
    with socket.socket() as probe:
        probe.bind(("", 0))
        return str(probe.getsockname()[1])


def get_gpu_count() -> int:
    """How many GPUs this process may use. `CUDA_VISIBLE_DEVICES` decides, if it is set."""
    return len(gpu_ids())


def is_gpu_available() -> bool:
    """Whether this process may use a GPU. It does not ask whether torch was built for one."""
    return get_gpu_count() > 0


def get_ip_address() -> str:
    """This host's IPv4 address, read from its interfaces. With no network, it is 127.0.0.1."""
    return host_address.by_route()
