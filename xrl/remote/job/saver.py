"""Sends an actor's state to its owner, on request and on a timer."""

import pickle
import sys
from collections import deque
from collections.abc import Sequence
from typing import Any

from xrl.remote.system.memory import Bytes
from xrl.remote.wire import channel as kinds
from xrl.remote.wire import codec, failures
from xrl.remote.wire.channel import Channel
from xrl.remote.wire.hub import Hub

NO_ARGUMENTS = pickle.dumps(("", (), {}, None))


class _Timer:
    """Stands where a caller's channel would, for the saves that nobody asked for."""

    def __init__(self) -> None:
        self.waiting = self._complained = False

    def send(self, kind: int, number: int, body: Bytes, buffers: Sequence[Bytes]) -> None:
        self.waiting = False
        if kind == kinds.ERROR and not self._complained:
            print(f"checkpoint_every: {failures.read(body).summary}", file=sys.stderr)
        self._complained = kind == kinds.ERROR


class Saver:
    def __init__(self, hub: Hub, interval: float | None, queue: deque[Any]) -> None:
        self.interval = interval
        #: Whether a call has run since the last save.
        self.stale = False
        #: The pickled `ProgramState` of the first CREATE request, which every later one repeats.
        self.program = b""
        self._hub, self._queue, self._timer = hub, queue, _Timer()
        self._owner: Channel | None = None
        self._owner_is_ready = False

    def owner_is_ready(self, channel: Channel) -> None:
        self._owner, self._owner_is_ready = channel, True

    def send(self, state: codec.Pickled) -> None:
        with self._hub.lock:
            if self._owner is not None:
                self._owner_is_ready = False
                self._owner.send(kinds.STATE, 0, pickle.dumps((self.program, state[0])), state[1])

    def start(self) -> None:
        if self.interval:
            self._hub.every(self.interval, self._on_timer)

    def _on_timer(self) -> None:
        # States would pile up for a paused owner, so each waits for the receipt of the last.
        if self.stale and self._owner_is_ready and not self._timer.waiting:
            self._timer.waiting = True
            self._queue.appendleft((self._timer, kinds.SAVE, 0, NO_ARGUMENTS, (), ()))
