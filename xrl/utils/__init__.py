"""Small helpers."""

import socket

__all__ = ["get_free_tcp_port"]


def get_free_tcp_port() -> str:
    """A port that was free a moment ago. It is a string, as in PARL."""
    with socket.socket() as probe:
        probe.bind(("", 0))
        return str(probe.getsockname()[1])
