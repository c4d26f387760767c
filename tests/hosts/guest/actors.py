"""Actors that write each call in their host's ledger, where no fault can undo it."""

import ctypes
import os
import time
import zlib

import xrl


def _on_disk(name):
    return os.path.join(os.path.dirname(os.environ["XRL_HOME"]), name)


def hold_gil(seconds):
    ctypes.PyDLL(None).sleep(seconds)


@xrl.remote_class(wait=False)
class Probe:
    def __init__(self, label, gated=False):
        self.label, self.count, self.saved_count = label, 0, None
        if gated:
            self.hold("__init__")

    def __getstate__(self):
        self.saved_count = self.count
        return self.__dict__

    def _note(self, call):
        with open(_on_disk("ledger"), "a") as ledger:
            ledger.write(f"{self.label} {call} {xrl.context().incarnation} {os.getpid()}\n")

    def where(self):
        return xrl.context().host, os.getpid(), xrl.context().incarnation

    def add(self, call, payload=b"", echo=False):
        self._note(call)
        self.count += 1
        return self.count, payload if echo else zlib.crc32(payload)

    def hold(self, call, payload=b""):
        """Return only once the host's gate is open."""
        self._note(call)
        while not os.path.exists(_on_disk("gate")):
            time.sleep(0.02)
        return len(payload)

    def relay(self, other, call):
        return other.add(call).get()

    def apply(self, function, *args):
        return function(*args)


Phoenix = xrl.options(Probe, max_restarts=-1, checkpoint_every=0.2)
