"""The caller's side of xrl. Only `connect` and `disconnect` are public here, for PARL programs."""

from xrl.remote.client.session import connect, disconnect

__all__ = ["connect", "disconnect"]
