"""The clock, the network and the master. Links keep order, so loss is a broken connection."""

import heapq
import itertools
import random
from dataclasses import dataclass

import msgspec

from tests.unit.simulation import invariants
from tests.unit.simulation.peers import Client, Worker
from tests.unit.test_master import LIVENESS
from xrl.remote.master.state import Bounced, Master
from xrl.remote.master.timers import TICK
from xrl.remote.protocol import master_messages as m

_TO_MASTER, _FROM_MASTER = map(msgspec.msgpack.Decoder, (m.ToMaster, m.FromMaster))


@dataclass(eq=False)
class Connection:
    opened_at: float
    #: When the latest message in each direction arrives.
    up: float = 0.0
    down: float = 0.0
    drops: bool = False  # the path is cut, and neither end has noticed


class World:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.now = self.restarted_at = 0.0
        self.peers, self.deaths = {}, []
        #: The incarnations that have listened or crashed, as (actor, incarnation).
        self.ran = set()
        #: Who has finished with an incarnation that is moving, as (client, actor, incarnation).
        self.drained = set()
        #: The actors whose owners gave up waiting for that.
        self.overdue_moves = []
        #: The keys of the jobs that any master has told a worker to start.
        self.started = set()
        self._delay = self.random.choice([0.002, 0.05, 0.2])
        self._events, self._order = [], itertools.count()
        self.master = Master(0.0, LIVENESS)
        self._tick()

    @property
    def workers(self):
        return [peer for peer in self.peers.values() if peer.alive and isinstance(peer, Worker)]

    @property
    def clients(self):
        return [peer for peer in self.peers.values() if peer.alive and isinstance(peer, Client)]

    def at(self, time, action):
        heapq.heappush(self._events, (time, next(self._order), action))

    def later(self, delay, action):
        self.at(self.now + delay, action)

    def within(self, delay, action):
        self.later(self.random.uniform(0, delay), action)

    def run(self, seconds):
        until = self.now + seconds
        while self._events[0][0] <= until:
            self.now, _, action = heapq.heappop(self._events)
            action()
        self.now = until

    def _tick(self):
        self.later(LIVENESS * TICK, self._tick)
        if self.master:
            self._send_all(self.master.tick(self.now))

    def _send_all(self, commands):
        invariants.check_starts(self.master, commands, self.started)
        for name, message in commands:
            peer = self.peers[name]
            if isinstance(message, m.ActorView):
                invariants.check_view(self, message)
            if peer.connection is None:
                assert not self.master.handle(name, Bounced(), self.now)
            else:
                self._deliver(peer, "down", message)
        if any(not isinstance(message, m.Ping) for _, message in commands):
            invariants.check_consistency(self.master)

    def to_master(self, peer, message):
        if peer.connection is not None:
            self._deliver(peer, "up", message)

    def _deliver(self, peer, direction, message):
        connection, data = peer.connection, msgspec.msgpack.encode(message)

        def arrive():
            if peer.connection is not connection or connection.drops:
                return
            if direction == "down":
                peer.receive(_FROM_MASTER.decode(data))
                if isinstance(message, m.StartJob):
                    invariants.check_slots(peer)
                return
            commands = self.master.handle(peer.id, _TO_MASTER.decode(data), self.now)
            self._send_all(commands)
            if not commands and not isinstance(message, m.Heartbeat):
                invariants.check_consistency(self.master)

        due = max(getattr(connection, direction), self.now + self.random.uniform(0, self._delay))
        setattr(connection, direction, due)
        self.at(due, arrive)

    def reconnect(self, peer):
        def attempt():
            if not peer.alive or peer.connection:
                return
            if self.master is None or self.now < peer.cut_off_until:
                self.later(0.4, attempt)
                return
            connection = peer.connection = Connection(self.now)
            # Other messages can get onto a new connection before the peer notices it.
            self.within(0.05, lambda: peer.connection is connection and peer.introduce())

        self.within(0.4, attempt)

    def disconnect(self, peer):
        peer.connection = None
        self.reconnect(peer)

    def partition(self, peer, seconds):
        peer.cut_off_until = self.now + seconds
        if connection := peer.connection:
            connection.drops = True
            self.within(5, lambda: peer.connection is connection and self.disconnect(peer))

    def restart_master(self, downtime):
        def start():
            self.master, self.restarted_at = Master(self.now, LIVENESS), self.now

        if self.master:
            self.master = None
            for peer in self.peers.values():
                self.disconnect(peer)
            self.later(downtime, start)
