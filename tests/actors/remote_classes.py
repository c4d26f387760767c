"""The actors that these tests share. They live apart so that a job need not import pytest."""

import functools
import os
import time

import xrl


class Gate:
    """Holds a call in its actor until the test lets it through."""

    def __init__(self, folder):
        self._entered, self._opened = f"{folder}/entered", f"{folder}/opened"

    def __call__(self):
        open(self._entered, "w").close()
        while not os.path.exists(self._opened):
            time.sleep(0.002)
        return "through"

    def entered(self):
        return os.path.exists(self._entered)

    def open(self):
        open(self._opened, "w").close()


class Plain:
    """Runs, stores or raises whatever it is sent."""

    def __init__(self, value=None, first=None):
        self.value, self.records = value, []
        if first is not None:
            first()

    def echo(self, value):
        return value

    def record(self, value):
        self.records.append(value)
        return len(self.records)

    def run(self, function, /, *args, **kwargs):
        return function(*args, **kwargs)

    def apply(self, function, *args):
        return function(self, *args)

    def fail(self, message="no good"):
        raise ValueError(message)

    def pid(self):
        return os.getpid()


@xrl.remote_class
class Probe(Plain):
    """An actor whose calls block."""


@xrl.remote_class(wait=False)
class NonBlocking(Plain):
    """An actor whose calls return futures."""


@xrl.remote_class
class OldStyle(Plain):
    made = 0

    def __init__(self, value: int, scale: float = 2.0):
        super(OldStyle, self).__init__(value * scale)  # noqa: UP008
        OldStyle.made += 1

    def echo(self, value: str) -> list[str]:
        """Echoes in a list."""
        return [super(OldStyle, self).echo(value)]  # noqa: UP008


@xrl.remote_class
class Decorated(Plain):
    @functools.cache  # noqa: B019
    def cached(self):
        return os.getpid()

    @functools.singledispatchmethod
    def dispatched(self, value):
        return os.getpid()


def throw(error):
    raise error


def living():
    return [actor for actor in xrl.cluster_status()["actors"] if actor["state"] != "stopping"]
