"""Actors that write each call in their host's ledger, where no fault can undo it."""

import asyncio
import ctypes
import os
import signal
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
        self.label, self.count, self.saved_count, self.restored_count = label, 0, None, 0
        if gated:
            self.hold("__init__")

    def __getstate__(self):
        self.saved_count = self.count
        return self.__dict__

    def __setstate__(self, state):
        self.__dict__.update(state, restored_count=state["count"])

    def _record(self, call):
        with open(_on_disk("ledger"), "a") as ledger:
            ledger.write(f"{self.label} {call} {xrl.context().incarnation} {os.getpid()}\n")

    def where(self):
        return xrl.context().host, os.getpid(), xrl.context().incarnation

    def history(self):
        """This incarnation, the count that it began with, and the count now."""
        return xrl.context().incarnation, self.restored_count, self.count

    def keep(self, *handles):
        """Open a link to each, and leave it idle."""
        self.kept = handles
        xrl.get([handle.where() for handle in handles])

    def add(self, call, payload=b"", echo=False):
        self._record(call)
        self.count += 1
        return self.count, payload if echo else zlib.crc32(payload)

    def hold(self, call, payload=b""):
        """Return only once the host's gate is open."""
        self._record(call)
        while not os.path.exists(_on_disk("gate")):
            time.sleep(0.02)
        return len(payload)

    def relay(self, other, call):
        return other.add(call).get()

    def apply(self, function, *args):
        return function(*args)


Restartable = xrl.options(Probe, max_restarts=-1, checkpoint_every=0.2)
#: Saved only on request, so that no timer can cover up a checkpoint that was lost.
Untimed = xrl.options(Probe, max_restarts=-1)


def read(actor, attribute):
    return getattr(actor, attribute)


def place_of(actor):
    return actor.where().get()


def crash(actor):
    actor.apply(signal.raise_signal, signal.SIGKILL).get()


def late_bytes(size):
    time.sleep(0.5)
    return bytes(size)


def checkpoint_of(actor, call):
    """Change the actor and save it. Returns its history just before and just after the saving."""
    actor.add(call).get()
    before = actor.history().get()
    xrl.checkpoint(actor)
    return before, actor.history().get()


def add_many(actor, prefix, until):
    """Keep several calls open until `until()`. Returns the count that each one answered."""
    futures = []
    while not until():
        futures.append(actor.add(f"{prefix}{len(futures)}"))
        if len(futures) > 8:
            futures[-8].get()
        time.sleep(0.002)
    return [count for count, _ in xrl.get(futures)]


def gate_is_open():
    return os.path.exists(_on_disk("gate"))


class Server(Probe):
    """With `max_concurrency`, its calls overlap. Their names in the ledger imply no order."""

    def __getstate__(self):
        return self.__dict__

    async def later(self, call, payload):
        await asyncio.sleep(0.05)
        return self.add(call, payload)

    @xrl.batched(max_size=4, wait_s=0.05)
    def together(self, calls, payloads):
        return list(map(self.add, calls, payloads))

    def items(self, call, count):
        self._record(call)
        for number in range(count):
            time.sleep(0.005)
            yield number

    def stored(self, payload):
        return xrl.put(payload)


RestartableServer = xrl.options(Server, max_concurrency=4, max_restarts=-1, checkpoint_every=0.2)
