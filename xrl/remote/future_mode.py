"""PARL's name for `xrl.Future`."""

from xrl.remote.client.future import Future as FutureObject

__all__ = ["FutureObject"]
