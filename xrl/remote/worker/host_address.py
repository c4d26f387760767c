"""Finds the IP address at which a cluster's other hosts reach this one, for `context().address`."""

import socket
from contextlib import suppress
from functools import cache

from xrl.remote.settings import LOOPBACK, is_loopback
from xrl.remote.system import resources
from xrl.remote.worker.config import WorkerConfig


def configured(config: WorkerConfig) -> str:
    """The address that a worker's settings decide, if any. This may wait for a name server."""
    if config.session:
        return LOOPBACK
    if config.advertise:
        with suppress(OSError, UnicodeError):  # perhaps only the other hosts know that name
            ip = socket.gethostbyname(config.advertise)
            # A host's own name often leads to loopback there, and to the host elsewhere.
            if ip == config.advertise or not is_loopback(ip):
                return ip
    return "" if config.interface in (None, "0.0.0.0") else str(config.interface)


def by_route(*peers: str) -> str:
    """Our end of the route to the first of `peers` that is not on loopback, or else a guess."""
    for peer in peers:
        if peer and not is_loopback(peer):
            with suppress(OSError):
                return resources.address_towards(peer)
    with suppress(OSError):
        return _guess()
    return LOOPBACK


@cache  # a host of containers has hundreds of interfaces, and each job's start asks
def _guess() -> str:
    return next((ip for ip in resources.own_addresses() if not is_loopback(ip)), LOOPBACK)
