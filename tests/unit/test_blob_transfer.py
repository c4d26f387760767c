"""Senders and workers on channels in memory, with seeded orders of delivery and seeded deaths."""

import os
import random
from collections import Counter, deque
from functools import partial

import pytest

from xrl.remote.protocol import blob_transfer
from xrl.remote.protocol import worker_messages as m
from xrl.remote.protocol.master_messages import WorkerAddress
from xrl.remote.system import blob_memory
from xrl.remote.transport.channel import Channel
from xrl.remote.worker.blob_copies import BlobCopies

KEY, PIECE, PATIENCE = bytes(16), 100, 3


@pytest.fixture(autouse=True)
def _small_pieces(monkeypatch):
    monkeypatch.setattr(blob_transfer, "CHUNK", PIECE)
    monkeypatch.setattr(blob_transfer, "_WINDOW", 4 * PIECE)


class End(Channel):
    def __init__(self, network, host):
        super().__init__()
        self.network, self.host, self.inbox = network, host, deque()

    def send(self, kind, number=0, body=b"", buffers=(), blobs=()):
        if not self.closed:
            self.network.uploaded[self.host] += sum(map(len, buffers))
            self.other.inbox.append((kind, number, body, buffers, blobs))

    def drain(self):
        pass

    def _release(self):
        pass


class Network:
    def __init__(self, seed, hosts, pieces):
        self.random, self.ends, self.uploaded = random.Random(seed), [], Counter()
        self.workers = {name: BlobCopies(partial(self.dial, name)) for name in hosts}
        self.blob = blob_memory.seal([self.random.randbytes(pieces * PIECE - 71)], KEY)
        self.content, self.frozen, self.stored = self.read(self.blob), set(), set()

    def read(self, blob):
        return os.pread(blob.fd, 1 << 20, 0)

    def dial(self, host, worker):
        ours, theirs = End(self, host), End(self, worker.id)
        ours.other, theirs.other, copies = theirs, ours, self.workers[worker.id]
        theirs.on_message = lambda *it: copies.on_message(theirs, m.read(it[2]), it[3])
        theirs.on_break = partial(copies.on_break, theirs)
        self.ends += ours, theirs
        return ours

    def offer(self, name, sender, host):
        """What a client's link to a worker does."""
        worker = WorkerAddress(host, host, [], {})
        channel = self.dial(name, worker)

        def on_message(kind, number, body, *_):
            message = m.read(body)
            if isinstance(message, m.Want):
                blob_transfer.send_pieces(channel, KEY, self.blob, message.start, message.end)
                return
            sender.on_answer(channel, message)
            if isinstance(message, m.Stored):
                self.stored.add((name, host))

        channel.on_message, channel.on_break = on_message, lambda _: sender.on_break(channel)
        sender.offer(channel, worker, KEY, self.blob)

    def kill(self, host):
        self.frozen.add(host)
        for end in self.ends:
            if end.other.host == host:
                end.inbox.append(None)

    def deliver(self, count=1 << 30):
        for _ in range(count):
            ready = [e for e in self.ends if e.inbox and not e.closed and e.host not in self.frozen]
            if not ready:
                return
            end = self.random.choice(ready)
            message = end.inbox.popleft()
            end.on_message(*message) if message else end.fail("lost")

    def let_time_pass(self, checks):
        for _ in range(checks):
            self.deliver()
            for host in self.workers.keys() - self.frozen:
                self.workers[host].check(PATIENCE)
        self.deliver()

    def assert_arrived(self, *senders):
        for host in sorted(self.workers.keys() - self.frozen):
            assert self.read(self.workers[host].get(KEY)) == self.content
            assert {(name, host) for name in senders} <= self.stored


def offered_to_all(seed, hosts="abcdefgh", pieces=20, gaps=10):
    network, sender = Network(seed, hosts, pieces), blob_transfer.Sender()
    for host in hosts:
        network.offer("client", sender, host)
        network.deliver(network.random.randrange(gaps))
    return network


@pytest.mark.parametrize("pieces", [1, 3, 20])
def test_sender_uploads_one_copy_in_any_order_of_events(pieces):
    for seed in range(20):
        network = offered_to_all(seed, pieces=pieces, gaps=1 + seed * 2)
        network.deliver()
        network.assert_arrived("client")
        size = len(network.content)
        assert (network.uploaded["client"], network.uploaded.total()) == (size, 8 * size)


@pytest.mark.parametrize(("pieces", "most"), [(1, 3), (20, 1)])
def test_large_value_goes_down_a_chain_and_a_small_one_down_a_tree(pieces, most):
    network = offered_to_all(0, pieces=pieces, gaps=1)
    network.deliver()
    assert max(network.uploaded.values()) == most * len(network.content)


@pytest.mark.parametrize("fault", ["killed", "frozen"])
def test_lost_host_costs_the_sender_one_more_copy_at_most(fault):
    for seed in range(40):
        network = offered_to_all(seed, gaps=1)
        network.deliver(network.random.randrange(250))
        victim = network.random.choice("abcdefgh")
        network.kill(victim) if fault == "killed" else network.frozen.add(victim)
        network.let_time_pass(0 if fault == "killed" else PATIENCE + 1)
        network.assert_arrived("client")
        assert network.uploaded["client"] <= 2 * len(network.content)


def test_hosts_wait_for_a_paused_sender_and_keep_their_sources():
    network = offered_to_all(0, gaps=1)
    network.frozen.add("client")
    network.let_time_pass(5 * PATIENCE)
    assert not network.stored
    network.frozen.clear()
    network.deliver()
    network.assert_arrived("client")
    assert network.uploaded["client"] == len(network.content)


def test_two_senders_of_one_snapshot_do_not_wait_for_each_other():
    for seed in range(30):
        network = Network(seed, "abc", 10)
        for name, order in {"one": "abc", "two": "cba"}.items():
            sender = blob_transfer.Sender()
            for host in order:
                network.offer(name, sender, host)
        network.deliver()
        network.assert_arrived("one", "two")
