"""The event loop of every xrl process.

An event loop has no thread of its own on the path of a call. Whichever thread waits for something
*leads*: it polls the sockets and runs their handlers, for itself and for the threads that
*follow*. When nobody has waited for a moment, a background thread leads, so that unread replies,
cancellations and control messages still make progress.

Handlers run under `lock`, and never run user code.
"""

import heapq
import itertools
import threading
from _thread import LockType, get_ident
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from math import inf
from time import monotonic
from typing import Any

from xrl.remote.system import files
from xrl.remote.system.interrupts import call_locked, hold, release, release_early
from xrl.remote.transport.spin import Poller

Action = Callable[[], object]

#: How long the sockets go unread before the background thread takes over.
_IDLE_TAKEOVER = 0.02


def _acquired_lock() -> LockType:
    waiter = threading.Lock()
    waiter.acquire()
    return waiter


def _release(waiter: LockType) -> None:
    with suppress(RuntimeError):  # it is released already
        waiter.release()


class EventLoop:
    """Owns a process's descriptors and timers. Channels `watch`, and any thread may `wait`."""

    def __init__(self, polls: int = 0) -> None:
        self.lock = threading.RLock()
        #: How many results are awaited by callbacks. If any, the background thread leads at once.
        self.pending_callbacks = 0
        self.closed = False
        #: Actions that a handler has put off until the next poll, so that its message goes first.
        self.before_poll: list[Action] = []
        self._poller = Poller(polls)
        #: Whether a waiting thread polls before it sleeps, without which a mailbox is of no use.
        self.polls = polls > 0
        #: For handlers alone, since only the leader may tell the poller what to watch.
        self.open_mailbox = self._poller.open_mailbox
        self.count_repeats = self._poller.count_repeats
        self._handlers: dict[int, Action] = {}
        self._soon: deque[Action] = deque()
        self._timers: list[list[Any]] = [[inf, 0, None]]
        self._order = itertools.count(1)
        #: The leader, if any. A set, so that one call can end the lead of a given thread alone.
        self._leading: set[int | None] = set()
        # Not SimpleQueues: up to Python 3.12, their `get` can block for ever as its time runs out.
        self._followers: dict[int, tuple[Action, LockType]] = {}
        self._waits = 0
        self._background_wakeup = _acquired_lock()
        self._thread: threading.Thread | None = None
        # A file object, so that a late finalizer can never write to a reused descriptor number.
        self._wakeup_fd = files.event_counter()
        self.watch(self._wakeup_fd.fileno(), self._on_wakeup)

    def watch(self, fd: int, handler: Action) -> None:
        self._handlers[fd] = handler
        self._poller.epoll.register(fd, files.READABLE)

    def watch_writable(self, fd: int, wanted: bool) -> None:
        self._poller.epoll.modify(fd, files.READABLE | (files.WRITABLE if wanted else 0))

    def unwatch(self, fd: int) -> None:
        if self._handlers.pop(fd, None) and not self.closed:
            self._poller.epoll.unregister(fd)

    def show_events_to(self, poller: Poller) -> None:
        """Have another poller report an event whenever this loop has one, after `close_mailbox`."""
        poller.epoll.register(self._poller.epoll, files.READABLE)

    def close_mailbox(self) -> bool:
        """Have all messages come by their sockets for now. False if one is in the mailbox."""
        with self.lock:
            return self._poller.close_mailbox()

    def soon(self, action: Action) -> None:
        """Have the leader run `action`. Takes no lock, so finalizers may call it."""
        if not self.closed:  # late in the interpreter's shutdown, this module's names are gone
            self._soon.append(action)
            self._wake()

    def run_soon_actions(self) -> None:
        for _ in range(len(self._soon)):  # those that they add wait for the next poll
            if self._soon:
                self._soon.popleft()()

    def later(self, delay: float, action: Action) -> Action:
        """Run `action` after `delay` seconds. Returns a function that cancels it."""
        timer = [monotonic() + delay, next(self._order), action]
        heapq.heappush(self._timers, timer)
        if self._timers[0] is timer and get_ident() not in self._leading:
            self._wake()
        return lambda: timer.__setitem__(2, None)

    def every(self, interval: float, action: Action) -> None:
        def repeat() -> None:
            self.later(interval, repeat)
            action()

        self.later(interval, repeat)

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Change shared state from outside a handler, then let the waiting threads look again."""
        held = hold()
        try:
            with self.lock:
                yield
        finally:
            if self._leading:
                self._wake()
            release(held)

    def wait(self, ready: Action, timeout: float | None = None, background: bool = False) -> bool:
        """Handle events until `ready()` is true. False on a timeout, or once closed."""
        deadline = inf if timeout is None else monotonic() + timeout
        me = get_ident()
        read = False
        nested = me in self._leading  # a signal handler that calls an actor
        resigning = None if nested else me
        try:
            while not self.closed:
                call_locked(self.lock, self._lead_if_vacant, me)
                if ready():
                    return True
                read = not background
                if me in self._leading:
                    self._lead(deadline, background)
                else:
                    self._follow(me, ready, deadline)
                if ready():
                    return True
                if monotonic() >= deadline:
                    break
                release_early()  # other calls' replies could keep us from ever blocking
            return bool(ready())
        finally:
            # First, because Ctrl-C can land after any call, and on Python 3.10 at any `if`.
            self._leading.discard(resigning)
            self._waits += read
            if nested:
                self._wake()
            if self._followers:
                self._wake_followers()

    def _lead_if_vacant(self, me: int) -> None:
        if not self._leading:
            self._leading.add(me)

    def _lead(self, deadline: float, background: bool) -> None:
        timers, poller = self._timers, self._poller
        until = min(deadline, timers[0][0])
        sleeps = background or poller.is_paused()
        # Before polling, so that it costs nothing once the reply is there.
        held = hold() if self.before_poll or not sleeps else False
        try:
            if self.before_poll:
                with self.lock:
                    while self.before_poll:
                        self.before_poll.pop()()
            events = poller.block(until) if sleeps else poller.poll_then_block(until)
            held = hold() or held  # blocking ends a hold
            with self.lock:
                for fd, _ in events:
                    handler = self._handlers.get(fd)
                    if handler is not None:
                        handler()
                while timers[0][0] <= monotonic():
                    action = heapq.heappop(timers)[2]
                    if action is not None:
                        action()
            if self._followers:
                self._wake_followers()
        finally:
            release(held)

    def _follow(self, me: int, ready: Action, deadline: float) -> None:
        release_early()
        waiter = _acquired_lock()
        try:
            self._followers[me] = (ready, waiter)
            if self._leading and not ready():
                # The cap covers a leader that Ctrl-C stopped from waking us.
                waiter.acquire(timeout=min(max(deadline - monotonic(), 0), 2))
        finally:
            self._followers.pop(me, None)

    def _wake_followers(self) -> None:
        vacant = not self._leading
        for ready, waiter in list(self._followers.values()):
            if vacant or self.closed or ready():
                _release(waiter)
                vacant = False

    def _wake(self) -> None:
        with suppress(ValueError, OSError):  # closed
            self._wakeup_fd.write(b"\1\0\0\0\0\0\0\0")

    def _on_wakeup(self) -> None:
        self._wakeup_fd.read(8)
        self.run_soon_actions()

    def start_background(self) -> None:
        self._thread = threading.Thread(
            target=self._run_in_background, name="xrl-event-loop", daemon=True
        )
        self._thread.start()

    def expect_callback(self) -> None:
        self.pending_callbacks += 1
        if self.pending_callbacks == 1:
            _release(self._background_wakeup)

    def _run_in_background(self) -> None:
        def others_are_reading() -> bool:
            return self._waits != seen and not self.pending_callbacks

        while not self.closed:
            seen = self._waits
            if not self.pending_callbacks:
                self._background_wakeup.acquire(timeout=_IDLE_TAKEOVER)
            if not others_are_reading():
                self.wait(others_are_reading, background=True)

    def close(self) -> None:
        self.closed = True
        self._wake()
        _release(self._background_wakeup)
        self._wake_followers()
        if self._thread is not None:
            self._thread.join()
        self.abandon()

    def abandon(self) -> None:
        """Close our descriptors and touch nothing else, as the child of a fork must."""
        self.closed, self.lock = True, threading.RLock()
        self._wakeup_fd.close()
        self._poller.epoll.close()
