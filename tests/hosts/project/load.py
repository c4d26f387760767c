"""The client's side of `make chaos`: steady calls, and a record of what became of each."""

import itertools
import random
import threading
import time
import zlib
from collections import Counter
from concurrent.futures import BrokenExecutor
from contextlib import suppress

from actors import Probe, Restartable, RestartableServer, Untimed, checkpoint_of, crash, place_of
from patterns import Patterns

import xrl
from xrl.remote.serialize.blobs import LostBlob

_PAUSE = 0.02
_MAX_OPEN = 20
_CAUSES = (
    "killed by SIGKILL",
    "frozen by SIGSTOP",
    "lost with its worker",
    "cannot be reached",
    "ended with its owner",
    "ended with its worker",
    "ended long ago",
    "was moved",
    "master was down",
    "owner and the master were gone",
    "worker was cut off",
    "No xrl master answers",
    "handshake with",
    "checkpoint was not stored",
    "value of a Ref could not be fetched",
)
#: It makes every call to the idle actor, from another host than that one prefers.
_Caller = xrl.options(Untimed, host="b")


class Slot:
    """One actor, and its calls that have not settled."""

    def __init__(self, make, label):
        self.make, self.label = make, label
        self.actor, self.answered, self.open = make(label), False, []
        #: The incarnation and the count of its last acknowledged checkpoint.
        self.saved = 0, 0


class Load:
    def __init__(self, name, seed):
        self.counts, self.broken, self.succeeded = Counter(), [], []
        self._name, self._random = name, random.Random(seed)
        self._noise = self._random.randbytes(1 << 20)
        self._ref = xrl.put(self._noise)
        self._numbers = itertools.count()
        # The last is idle: its owner only hands it on, and so never has cause to reconnect.
        makers = (
            Restartable,
            Restartable,
            Untimed,
            Probe,
            Probe,
            RestartableServer,
            _Caller,
            Untimed,
        )
        self.slots = [self._slot(make) for make in makers]
        self._running = threading.Event()
        self._lock, self._saving, self._serving = (threading.Lock() for _ in range(3))
        self._patterns = Patterns(self._name, self._check_cause)
        self.resume()
        threading.Thread(target=self._run_patterns, daemon=True).start()
        threading.Thread(target=self._run, daemon=True).start()
        threading.Thread(target=self._run_checkpoints, daemon=True).start()

    def _slot(self, make):
        return Slot(make, f"{self._name}.{next(self._numbers)}")

    def _run(self):
        while self._running.wait():
            with self._lock:
                if self._running.is_set():
                    slot = self._random.choice(self.slots[:6])
                    self._collect(slot)
                    if len(slot.open) < _MAX_OPEN:
                        self._call(slot)
            time.sleep(_PAUSE)

    def _run_checkpoints(self):
        for index in itertools.cycle((0, -1, 2, -1)):
            self._running.wait()
            with self._saving:
                if self._running.is_set():
                    self._checkpoint(self.slots[index])
            time.sleep(10 * _PAUSE)

    def _run_patterns(self):
        while self._running.wait():
            with self._serving:
                if self._running.is_set():
                    self.broken.extend(self._patterns.use(self.slots[5].actor))
                    self.counts["patterns"] += 1
            time.sleep(5 * _PAUSE)

    def _checkpoint(self, slot, timeout=None):
        """Take one, and see that no earlier one has been lost. Returns the error, if any."""
        call = f"saved{next(self._numbers)}"
        try:
            if slot is self.slots[-1]:
                caller = self.slots[-2].actor
                before, after = caller.apply(checkpoint_of, slot.actor, call).get(timeout=timeout)
            else:
                before, after = checkpoint_of(slot.actor, call)
        except Exception as error:
            self._check_cause(error, f"a checkpoint of {slot.label}")
            return error
        for incarnation, restored, _ in (before, after):
            if incarnation > slot.saved[0] and restored < slot.saved[1]:
                self.broken.append(
                    f"incarnation {incarnation} of {slot.label} began at {restored}, though a "
                    f"checkpoint of {slot.saved[1]} had been acknowledged"
                )
                slot.saved = 0, 0
        if before[0] == after[0]:  # or else it is unknown which incarnation was saved
            slot.saved = before[0], before[2]
            self.counts["checkpoints"] += 1
        return None

    def _check_cause(self, error, what):
        kinds = xrl.ActorDiedError | xrl.ClusterConnectionError | LostBlob | BrokenExecutor
        known = isinstance(error, kinds)
        if not known or not any(cause in str(error) for cause in _CAUSES):
            self.broken.append(f"{what} names no cause: {error!r}")

    def _call(self, slot):
        self.counts["calls"] += 1
        call, roll = next(self._numbers), self._random.random()
        if slot.make is RestartableServer:
            self._call_server(slot, f"served{call}", roll)
            return
        if roll < 0.1:
            other = self._random.choice(self.slots[:3])
            if slot.make is Probe:  # only these relay, so that no two wait for each other
                future = slot.actor.relay(other.actor, f"relayed{call}")
                slot.open.append((future, other.label, f"relayed{call}", zlib.crc32(b"")))
                return
        if roll < 0.11:
            self._ref = xrl.put(self._noise)
        value = self._noise[: len(self._noise) if roll < 0.2 else call % 100]
        echo = 0.18 < roll < 0.2
        future = slot.actor.add(call, self._ref if roll < 0.16 else value, echo)
        slot.open.append((future, slot.label, str(call), value if echo else zlib.crc32(value)))

    def _call_server(self, slot, call, roll):
        server, value = slot.actor, self._noise[: len(self._noise) if roll < 0.1 else 100]
        if roll < 0.1:  # a returned Ref, passed on as a future
            slot = self._random.choice(self.slots[:5])
            future = slot.actor.add(call, server.stored(value))
        else:
            future = self._random.choice([server.add, server.later, server.together])(call, value)
        slot.open.append((future, slot.label, call, zlib.crc32(value)))

    def _collect(self, slot):
        for entry in [entry for entry in slot.open if entry[0].done()]:
            slot.open.remove(entry)
            future, label, call, expected = entry
            try:
                if future.get()[1] != expected:
                    self.broken.append(f"call {call} to {label} gave a wrong result")
                self.succeeded.append((label, call))
                slot.answered = True
            except Exception as error:
                self.counts["failed"] += 1
                self._check_cause(error, f"call {call} to {label}")

    def settle(self, timeout):
        """With every fault mended: stop calling, and see that every future settles.

        Replaces the actors that have ended, and reports on the calls since the last report.
        """
        self._running.clear()
        assert self._saving.acquire(timeout=timeout), "a checkpoint never returned"
        self._saving.release()
        assert self._serving.acquire(timeout=timeout), "a stream, a pool or a queue never returned"
        self._patterns.close()
        self._serving.release()
        with self._lock:
            if futures := [entry[0] for slot in self.slots for entry in slot.open]:
                xrl.wait(futures, len(futures), timeout)
            places, ended = [], []
            for index, slot in enumerate(self.slots):
                self._collect(slot)
                self.broken += [f"call {e[2]} to {e[1]} never settled" for e in slot.open]
                slot.open.clear()
                place, error = self._find(slot, timeout)
                if place is None:
                    if slot.make is not Probe and slot.answered:
                        ended.append(f"{slot.label}: {error}")
                    xrl.kill(slot.actor)
                    self.slots[index] = slot = self._slot(slot.make)
                    place, error = self._find(slot, timeout)
                if place is None:
                    self.broken.append(f"a new actor does not start: {error}")
                else:
                    slot.answered = True
                    places.append(place[:2])
            report = {"places": places, "lost": ended, "counts": self.counts}
            report.update(succeeded=self.succeeded, broken=self.broken)
            self.counts, self.succeeded, self.broken = Counter(), [], []
            return report

    def restore_idle(self, timeout):
        """After `settle`: save the idle actor, and crash it to see what was stored."""
        caller, idle = self.slots[-2:]

        def save():
            if all(self._checkpoint(idle, timeout) for _ in range(3)):
                self.broken.append("the idle actor can no longer be saved")

        save()
        with suppress(xrl.ActorDiedError):
            caller.actor.apply(crash, idle.actor).get(timeout=timeout)
        save()
        broken, self.broken = self.broken, []
        return broken

    def resume(self):
        self._running.set()

    def _find(self, slot, timeout):
        """An actor's place, or why it has none. The first tries may meet a fault's aftermath."""
        error = None
        for _ in range(3):
            try:
                if slot is self.slots[-1]:
                    future = self.slots[-2].actor.apply(place_of, slot.actor)
                else:
                    future = slot.actor.where()
                return future.get(timeout=timeout), None
            except (xrl.RemoteError, xrl.ClusterConnectionError, TimeoutError) as raised:
                error = repr(raised)
        return None, error
