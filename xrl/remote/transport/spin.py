"""Waits for descriptors, and polls them first for as long as `SpinPolicy` says."""

from math import inf
from os import sched_yield
from time import monotonic

from xrl.remote.system import files
from xrl.remote.system.interrupts import release_early
from xrl.remote.system.processes import context_switches
from xrl.remote.transport.mailbox import Receiver
from xrl.remote.transport.spin_policy import SpinPolicy

Events = list[tuple[int, int]]
#: The most events taken at once. Python allocates room for this many on every poll, by default
#: for 1,023. Any that are left over come with the next poll.
_BATCH = 64
#: A poll's time is the least of this many.
_SAMPLES = 8


class Poller:
    """Owns an epoll, and measures the machine for its policy. For event loops and lanes.

    It also watches one mailbox, whose message it reports as an event of that channel's socket.
    """

    def __init__(self, polls: int) -> None:
        """It polls for at most as long as `polls` polls take, and with 0 it always sleeps."""
        self.epoll = files.Epoll()
        self._policy = SpinPolicy(polls)
        #: The thread's count of context switches, or None if it may have slept since.
        self._switches: int | None = None
        self._mailbox: Receiver | None = None
        #: The descriptor that was read last, unless the thread has slept since; and how often.
        self._latest_fd, self._repeats = -1, 0
        self._calibrate()

    def _calibrate(self) -> None:
        least, now = inf, monotonic()
        for _ in range(_SAMPLES):
            self.epoll.poll(0, _BATCH)
            before, now = now, monotonic()
            least = min(least, now - before)
        self._policy.calibrate(least)

    def count_repeats(self, fd: int) -> int:
        """Note a read of `fd`. Gives how many came just before it, with no sleep in between."""
        self._repeats = self._repeats + 1 if fd == self._latest_fd else 0
        self._latest_fd = fd
        return self._repeats

    def open_mailbox(self, mailbox: Receiver) -> None:
        """Watch this one until the next sleep, unless a message waits in the one before."""
        if self._mailbox is mailbox or self.close_mailbox():
            self._mailbox = mailbox
            mailbox.open()

    def close_mailbox(self) -> bool:
        """False if a message has come, and it is still watched."""
        if (mailbox := self._mailbox) is not None and not mailbox.close():
            return False
        self._mailbox = None
        return True

    def _poll(self) -> Events:
        # The mailbox is looked at first and reported last, so that earlier events keep their turn.
        mailbox = self._mailbox
        if mailbox is not None and mailbox.has_message():
            return [*self.epoll.poll(0, _BATCH), (mailbox.socket_fd, files.READABLE)]
        return self.epoll.poll(0, _BATCH)

    def block(self, until: float) -> Events:
        if not self.close_mailbox():
            return self._poll()
        release_early()
        self._switches, self._latest_fd = None, -1
        left = until - monotonic()
        return self.epoll.poll(0 if left < 0 else left if left < 3600 else 3600, _BATCH)

    def is_paused(self) -> bool:
        """Whether other work has wanted the core lately, so that a wait should just `block`."""
        return monotonic() < self._policy.paused_until

    def poll_then_block(self, until: float) -> Events:
        events = self._poll()
        if events or (start := monotonic()) >= until:
            return events
        events = self.poll_briefly(until)
        if not events:
            events = self.block(until)
            self._policy.end(monotonic() - start, False)
        elif self._policy.misses:
            self._policy.end(0, True)
        return events

    def wait_briefly(self) -> Events:
        """Wait for as long as it would poll, but asleep while the cores are busy."""
        until = monotonic() + self._policy.limit
        return self.poll_briefly(until) or self.block(until)

    def poll_briefly(self, until: float = inf) -> Events:
        policy, poll, now = self._policy, self._poll, monotonic()
        if not (allowed := policy.begin(now)):
            return []
        if self._switches is None:
            self._switches = context_switches()
        stop, slow_round = now + allowed, policy.slow_round
        while now < stop and now < until:
            sched_yield()
            events = poll()
            before, now = now, monotonic()
            if now - before > slow_round:
                if events and policy.tolerates(now - before):
                    return events  # whatever the cause, finding it would delay the message
                known, self._switches = self._switches, context_switches()
                if known == self._switches:  # an interrupt, or the whole virtual machine stalled
                    stop += now - before
                elif not policy.on_switch(now, now - before) and not events:
                    break
            if events:
                return events
        if now >= stop:  # perhaps because the machine has become slower
            self._calibrate()
        self._switches = None
        return []
