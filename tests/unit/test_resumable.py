"""Resumable channels, with a fake clock and connections that lose whatever is in them."""

import heapq
import itertools
import random
from functools import partial

import pytest

from xrl.remote.protocol.call_messages import CALL
from xrl.remote.transport.channel import Channel
from xrl.remote.transport.framing import CHUNK, Decoder, encode
from xrl.remote.transport.resumable import ResumingChannel, Resumptions

LIVENESS, GRACE = 10, 60
BYTES_PER_SECOND = 2 * CHUNK


class End(Channel):
    def __init__(self, world):
        super().__init__()
        self._world, self._due, self.is_cut = world, 0, False
        self._decoder = Decoder()

    def send(self, kind, number=0, body=b"", buffers=(), blobs=()):
        world = self._world
        for frames in encode(kind, number, body, buffers):
            delay = max(self._due - world.now, world.random.expovariate(20))
            delay += len(frames[-1]) / BYTES_PER_SECOND
            world.later(delay, partial(self._arrive, [*map(bytes, frames)]))
            self._due = world.now + delay + 1e-6

    def _arrive(self, frames):
        other = self.other
        if not (self.is_cut or other.closed) and (message := other._decoder.add(frames)):
            other.on_message(*message)

    def unfinished(self):
        return self._decoder if self._decoder.chunk_count else None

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
        self.caller.on_message = lambda _, n, body, parts, keys: self.answered.append((n, [*parts]))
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


@pytest.mark.parametrize("seed", range(20))
def test_message_that_takes_longer_than_any_connection_lasts_arrives_whole(seed):
    world = World(seed)
    world.may_wait = lambda: True
    sizes = [12 * CHUNK + 1, 0, CHUNK, 5, world.random.randrange(3 * CHUNK)]
    sent = [(n, [*map(world.random.randbytes, world.random.sample(sizes, 5))]) for n in range(2)]
    for number, parts in sent:
        world.caller.send(CALL, number, b"body", parts)
    for _ in range(40):
        world.run(world.random.uniform(1, 3))
        world.cut()
        world.run(2)
    assert (world.served, world.answered) == ([0, 1], sent)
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
