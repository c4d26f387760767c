"""Which worker an actor goes to: of those that fit, the one with the most free CPUs.

Actors wait in queues, one for each demand. The members of a `spawn` have a queue of their own,
which they leave all at once.
"""

from collections import Counter, OrderedDict, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any, NamedTuple

from xrl.remote.master.capacity import Capacity, free_room, pick_gpus
from xrl.remote.master.groups import choose_workers
from xrl.remote.master.records import Actor, Worker
from xrl.remote.protocol.master_messages import UNIT, Demand, Group


class QueueKey(NamedTuple):
    demand: Demand
    group: Group | None

    @classmethod
    def of(cls, actor: Actor) -> "QueueKey":
        # A member that restarts is placed alone.
        return cls(actor.spec.demand, None if actor.incarnation else actor.spec.group)


class Slots:
    """Owns what the workers have free, and the actors that wait. `Actors` calls it."""

    def __init__(self) -> None:
        self.workers: dict[str, Worker] = {}
        # Indexes, so that a placement costs the same in a cluster of any size.
        self._by_free_cpu: defaultdict[int, dict[str, Worker]] = defaultdict(dict)
        self._by_host: defaultdict[str, dict[str, Worker]] = defaultdict(dict)
        self._by_resource: defaultdict[str, dict[str, Worker]] = defaultdict(dict)
        self._with_free_gpu: defaultdict[int, dict[str, Worker]] = defaultdict(dict)
        self._by_capacity: defaultdict[Capacity, dict[str, Worker]] = defaultdict(dict)
        self._route_ips: dict[str, str] = {}
        # By host first. After many removals, a plain dict is slow to find its first item.
        self._queues: defaultdict[str | None, dict[QueueKey, OrderedDict[str, Actor]]]
        self._queues = defaultdict(dict)
        #: The hosts that have gained room since `place_waiting`. None stands for any host.
        self._freed_hosts: dict[str | None, None] = {}
        #: The groups that may still gain members in this event, and so cannot be placed yet.
        self._arriving: dict[QueueKey, None] = {}
        self._workers_changed = False
        #: Counts up whenever a slot is given or freed.
        self.changes = 0

    def add(self, worker: Worker) -> None:
        self.workers[worker.id] = worker
        self._index(worker)
        for index, key in self._fixed_entries(worker):
            index[key][worker.id] = worker
        if worker.info.route_ip:
            self._route_ips[worker.id] = worker.info.route_ip
        self._mark_freed(worker)
        self._workers_changed = True

    def remove(self, worker: Worker) -> None:
        """Place nothing more on `worker`."""
        if self.workers.pop(worker.id, None):
            self._unindex(worker)
            for index, key in self._fixed_entries(worker):
                _discard(index, key, worker.id)
            self._route_ips.pop(worker.id, None)
            self._workers_changed = True

    def _fixed_entries(self, worker: Worker) -> list[tuple[dict[Any, Any], object]]:
        """Where `worker` is listed whatever it has free, as (index, key)."""
        return [
            (self._by_capacity, Capacity.of(worker)),
            *((self._by_host, name) for name in worker.names),
            *((self._by_resource, name) for name in worker.info.resources),
        ]

    def _index(self, worker: Worker) -> None:
        self._by_free_cpu[worker.free_cpu][worker.id] = worker
        if any(worker.free_gpu.values()):
            self._with_free_gpu[worker.free_cpu][worker.id] = worker

    def _unindex(self, worker: Worker) -> None:
        _discard(self._by_free_cpu, worker.free_cpu, worker.id)
        _discard(self._with_free_gpu, worker.free_cpu, worker.id)

    def _mark_freed(self, worker: Worker) -> None:
        # Actors that can run nowhere else come first.
        self._freed_hosts.update(dict.fromkeys((*worker.names, None)))

    def capacities(self, host: str | None) -> Mapping[Capacity, int]:
        """How many workers there are of each capacity, on `host` or on any."""
        if host is not None:
            return Counter(map(Capacity.of, self._by_host.get(host, {}).values()))
        return {capacity: len(workers) for capacity, workers in self._by_capacity.items()}

    def any_route_ip(self) -> str:
        return next(iter(self._route_ips.values()), "")

    def reserve(self, actor: Actor, worker: Worker, gpus: list[str]) -> None:
        actor.worker, actor.gpus, actor.drained = worker, gpus, ()
        worker.actors[actor.spec.id] = actor
        self._adjust_free(actor, worker, -1)

    def release(self, actor: Actor) -> None:
        if actor.worker is not None:
            del actor.worker.actors[actor.spec.id]
            self._adjust_free(actor, actor.worker, +1)
            self._mark_freed(actor.worker)
        actor.worker, actor.gpus, actor.routes, actor.pid = None, [], [], None

    def _adjust_free(self, actor: Actor, worker: Worker, sign: int) -> None:
        demand = actor.spec.demand
        self.changes += 1
        self._unindex(worker)
        worker.free_cpu += sign * demand.cpu
        for gpu in actor.gpus:
            if gpu in worker.free_gpu:
                worker.free_gpu[gpu] += sign * min(demand.gpu, UNIT)
        for name, amount in demand.resources:
            if name in worker.free_resources:
                worker.free_resources[name] += sign * amount
        if worker.id in self.workers:
            self._index(worker)

    # The queues.

    def enqueue(self, actor: Actor) -> QueueKey:
        key = QueueKey.of(actor)
        self._queues[key.demand.host].setdefault(key, OrderedDict())[actor.spec.id] = actor
        if key.group is not None:
            self._arriving[key] = None
        return key

    def dequeue(self, actor: Actor) -> None:
        host = actor.spec.demand.host
        if host in self._queues:
            _discard(self._queues[host], QueueKey.of(actor), actor.spec.id)
            if not self._queues[host]:
                del self._queues[host]

    def waiting(self, key: QueueKey) -> Mapping[str, Actor]:
        return self._queues.get(key.demand.host, {}).get(key, {})

    def take_changed_groups(self) -> list[QueueKey]:
        """At the end of an event: the groups that it brought, or all if workers came or went."""
        changed, self._arriving = self._arriving, {}
        if self._workers_changed:
            self._workers_changed = False
            return [key for queues in self._queues.values() for key in queues if key.group]
        return list(changed)

    def place_waiting(self) -> Iterator[Actor]:
        """Give out the room that has come free, to as many waiting actors as fit."""
        hosts, self._freed_hosts = self._freed_hosts, {}
        for host in hosts:
            for key in list(self._queues.get(host, ())):
                if key not in self._arriving:
                    yield from self.place(key)

    def place(self, key: QueueKey) -> Iterator[Actor]:
        """Give slots to the actors in this queue: oldest first, or to a group all or none."""
        queue, demand = self.waiting(key), key.demand
        if key.group is None:
            while queue and (worker := self._best_for(demand)):
                yield self._assign(next(iter(queue.values())), worker)
            return
        placement = key.group.placement
        # By default, no worker is chosen before each one with more free CPUs has been.
        rooms = dict(islice(self._with_room(demand), None if placement else len(queue)))
        if sum(rooms.values()) >= len(queue):
            members = sorted(queue.values(), key=lambda actor: actor.spec.index)
            workers = choose_workers(rooms, len(members), demand.cpu, placement)
            yield from map(self._assign, members, workers)

    def _best_for(self, demand: Demand) -> Worker | None:
        fitting = (worker for worker, _ in self._with_room(demand))
        if (other := self.workers.get(demand.apart_from)) is None:
            return next(fitting, None)
        host = other.info.host.name
        return min(fitting, key=lambda w: (w is other, w.info.host.name == host), default=None)

    def _assign(self, actor: Actor, worker: Worker) -> Actor:
        self.dequeue(actor)
        self.reserve(actor, worker, pick_gpus(worker.free_gpu, actor.spec.demand.gpu))
        return actor

    def _with_room(self, demand: Demand) -> Iterator[tuple[Worker, int]]:
        """The workers that fit `demand`, and how many times. The most free CPUs come first."""
        for worker in self._candidates(demand):
            if worker.free_cpu < demand.cpu and not worker.info.elastic:
                break
            if room := free_room(worker, demand):
                yield worker, room

    def _candidates(self, demand: Demand) -> Iterable[Worker]:
        if demand.host is not None:
            return _most_free_first(self._by_host.get(demand.host, {}))
        if pools := [self._by_resource.get(name, {}) for name, count in demand.resources if count]:
            return _most_free_first(min(pools, key=len))
        index = self._with_free_gpu if demand.gpu else self._by_free_cpu
        return (worker for free in sorted(index, reverse=True) for worker in index[free].values())


def _most_free_first(workers: Mapping[str, Worker]) -> list[Worker]:
    return sorted(workers.values(), key=lambda worker: -worker.free_cpu)


def _discard(index: dict[Any, Any], key: object, member: str) -> None:
    if key in index:
        index[key].pop(member, None)
        if not index[key]:
            del index[key]
