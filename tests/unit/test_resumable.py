"""Resumable channels, with a fake clock and connections that lose whatever is in them."""

import heapq
import itertools
import random

import pytest

from xrl.remote.protocol.call_messages import CALL
from xrl.remote.transport.channel import Channel
from xrl.remote.transport.resumable import ResumingChannel, Resumptions

LIVENESS, GRACE = 10, 60


class End(Channel):
    def __init__(self, world):
        super().__init__()
        self._world, self._due, self.is_cut = world, 0, False

    def send(self, kind, number=0, body=b"", buffers=(), blobs=()):
        def arrive():
            if not (self.is_cut or self.other.closed):
                self.other.on_message(*message)

        message = kind, number, body, [*map(bytes, buffers)], blobs
        self._due = max(self._due - self._world.now, self._world.random.expovariate(20))
        self._world.later(self._due, arrive)
        self._due += self._world.now + 1e-6

    def drain(self):
        pass

    def _release(self):
        pass


class World:
    """The event loop, the network, and a listener that answers each message with itself."""

    def __init__(self, seed=0):
        self.random, self.now, self.is_down = random.Random(seed), 0.0, False
        self._timers, self._order, self._ends = [], itertools.count(), []
        self.served, self.answered, self.breaks, self.ended = [], [], [], []
        self._resumptions = Resumptions(self, self._accept)
        self.may_wait, self.run_out = lambda: self.is_down, False
        self.caller = ResumingChannel(
            self,
            self._dial(),
            self._dial,
            lambda: self.may_wait(),
            lambda: self.run_out,
            LIVENESS,
            GRACE,
        )
        self.caller.on_message = lambda _, n, body, parts, blobs: self.answered.append((n, parts))
        self.caller.on_break = self.breaks.append

    def later(self, delay, action):
        heapq.heappush(self._timers, timer := [self.now + delay, next(self._order), action])
        return lambda: timer.__setitem__(2, lambda: None)

    def run(self, seconds):
        until = self.now + seconds
        while self._timers and self._timers[0][0] <= until:
            self.now, _, action = heapq.heappop(self._timers)
            action()
        self.now = until

    def _accept(self, channel):
        def serve(kind, number, body, parts, blobs):
            self.served.append(number)
            channel.send(kind, number, body, parts)

        channel.on_message, channel.on_break = serve, self.ended.append

    def _dial(self):
        if self.is_down:
            raise OSError("the network is down")
        ours, theirs = self._ends = End(self), End(self)
        ours.other, theirs.other = theirs, ours
        self._resumptions.accept(theirs)
        return ours

    def cut(self):
        """Each direction is lost at a time of its own, and each end notices at another."""
        for end in self._ends:
            self.later(self.random.uniform(0, 0.1), lambda end=end: setattr(end, "is_cut", True))
            self.later(self.random.uniform(0.1, 2), lambda end=end: end.fail("it was lost"))


@pytest.mark.parametrize("seed", range(20))
def test_every_message_arrives_once_in_order_and_as_it_was_sent(seed):
    world, data, sent = World(seed), bytearray(1), []
    world.may_wait = lambda: True
    for number in range(400):
        data[0], has_buffer = number % 256, world.random.random() < 0.05
        world.caller.send(CALL, number, b"", [data] * has_buffer)
        sent.append((number, [bytes(data)] * has_buffer))
        if world.random.random() < 0.02:
            world.cut()
        world.run(world.random.choice([0, 0, 0.01, 0.3]))
    world.run(10)
    assert (world.served, world.answered) == (list(range(400)), sent)
    assert not world.breaks and not world.ended


def test_caller_that_comes_back_after_the_grace_repeats_no_call():
    world = World()
    world.caller.send(CALL, 1)
    world.run(1)
    world.is_down = True
    world.cut()
    world.run(GRACE + 5)
    assert world.ended and not world.breaks
    world.is_down = False
    world.run(2)
    assert world.breaks and world.served == [1]


def test_caller_gives_up_in_time_if_the_rest_of_the_cluster_answers():
    world = World()
    world.run(1)
    world.is_down, world.may_wait = True, lambda: False
    world.cut()
    world.run(2 + 0.4 * LIVENESS)
    assert world.breaks == ["the network is down"]


def test_caller_is_more_patient_just_after_an_outage():
    world = World()
    world.run(1)
    world.is_down = True
    world.cut()
    world.run(5)
    world.may_wait = lambda: False
    world.run(LIVENESS)
    world.is_down = False
    world.caller.send(CALL, 1)
    world.run(2)
    assert world.served == [1] and not world.breaks


def test_caller_is_no_more_patient_when_its_grace_has_run_out():
    world = World()
    world.run(1)
    world.is_down = True
    world.cut()
    world.run(5)
    world.may_wait, world.run_out = lambda: False, True
    world.run(0.5 * LIVENESS)
    assert world.breaks == ["the network is down"]


def test_closing_ends_the_other_end_at_once():
    world = World()
    world.run(1)
    world.caller.close()
    world.run(1)
    assert world.ended
