"""Which worker an actor goes to: of those that fit, the one with the most free CPUs."""

import difflib
from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice
from math import inf
from typing import Any, NamedTuple

from xrl.remote.master.records import Actor, Worker
from xrl.remote.protocol.master_messages import UNIT, Demand


class _Capacity(NamedTuple):
    """What an idle worker has. A large cluster has few kinds."""

    cpu: float
    gpu: int
    python: str

    def fits(self, demand: Demand) -> bool:
        return self.cpu >= demand.cpu and self.gpu >= demand.gpu and self.python == demand.python


class Slots:
    """Owns the workers' free CPUs and GPUs, and the actors that wait. `Actors` calls it."""

    def __init__(self) -> None:
        self.workers: dict[str, Worker] = {}
        # Indexes, so that a placement costs the same in a cluster of any size.
        self._by_free_cpu: defaultdict[int, dict[str, Worker]] = defaultdict(dict)
        self._by_host: defaultdict[str, dict[str, Worker]] = defaultdict(dict)
        self._with_free_gpu: defaultdict[int, dict[str, Worker]] = defaultdict(dict)
        self._by_capacity: defaultdict[_Capacity, dict[str, Worker]] = defaultdict(dict)
        # By host, then demand. After many removals, a plain dict is slow to find its first item.
        self._queues: defaultdict[str | None, dict[Demand, OrderedDict[str, Actor]]]
        self._queues = defaultdict(dict)
        #: The hosts that have gained room since `place_waiting`. None stands for any host.
        self._freed_hosts: dict[str | None, None] = {}

    def add(self, worker: Worker) -> None:
        self.workers[worker.id] = worker
        self._index(worker)
        self._by_capacity[_capacity(worker)][worker.id] = worker
        for name in _names(worker):
            self._by_host[name][worker.id] = worker
        self._mark_freed(worker)

    def remove(self, worker: Worker) -> None:
        """Place nothing more on `worker`."""
        if self.workers.pop(worker.id, None):
            self._unindex(worker)
            _discard(self._by_capacity, _capacity(worker), worker.id)
            for name in _names(worker):
                _discard(self._by_host, name, worker.id)

    def _index(self, worker: Worker) -> None:
        self._by_free_cpu[worker.free_cpu][worker.id] = worker
        if any(worker.free_gpu.values()):
            self._with_free_gpu[worker.free_cpu][worker.id] = worker

    def _unindex(self, worker: Worker) -> None:
        _discard(self._by_free_cpu, worker.free_cpu, worker.id)
        _discard(self._with_free_gpu, worker.free_cpu, worker.id)

    def _mark_freed(self, worker: Worker) -> None:
        # Actors that can run nowhere else come first.
        self._freed_hosts.update(dict.fromkeys((*_names(worker), None)))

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
        self._unindex(worker)
        worker.free_cpu += sign * demand.cpu
        for gpu in actor.gpus:
            if gpu in worker.free_gpu:
                worker.free_gpu[gpu] += sign * min(demand.gpu, UNIT)
        if worker.id in self.workers:
            self._index(worker)

    def enqueue(self, actor: Actor) -> None:
        demand = actor.spec.demand
        self._queues[demand.host].setdefault(demand, OrderedDict())[actor.spec.id] = actor

    def dequeue(self, actor: Actor) -> None:
        demand = actor.spec.demand
        if demand.host in self._queues:
            _discard(self._queues[demand.host], demand, actor.spec.id)
            if not self._queues[demand.host]:
                del self._queues[demand.host]

    def place_waiting(self) -> Iterator[Actor]:
        """Give out the room that has come free, to as many waiting actors as fit."""
        hosts, self._freed_hosts = self._freed_hosts, {}
        for host in hosts:
            for demand in list(self._queues.get(host, ())):
                yield from self.place(demand)

    def place(self, demand: Demand) -> Iterator[Actor]:
        """Give slots to the actors that wait with this demand, oldest first."""
        queue = self._queues[demand.host][demand]
        while queue and (found := self._find(demand)):
            actor = next(iter(queue.values()))
            self.dequeue(actor)
            self.reserve(actor, *found)
            yield actor

    def _find(self, demand: Demand) -> tuple[Worker, list[str]] | None:
        for worker in self._candidates(demand):
            if worker.free_cpu < demand.cpu and not worker.info.elastic:
                break
            gpus = _pick_gpus(worker.free_gpu, demand.gpu)
            if gpus is not None and worker.info.python == demand.python:
                return worker, gpus
        return None

    def _candidates(self, demand: Demand) -> Iterable[Worker]:
        if demand.host is not None:
            pool = self._by_host.get(demand.host, {})
            return sorted(pool.values(), key=lambda worker: -worker.free_cpu)
        index = self._with_free_gpu if demand.gpu else self._by_free_cpu
        return (worker for free in sorted(index, reverse=True) for worker in index[free].values())

    def why_never(self, demand: Demand) -> str:
        """Why no worker could meet `demand` even when idle. Empty if one could, or none exists."""
        workers = self.workers.values()
        kinds: Iterable[_Capacity] = self._by_capacity
        if demand.host is not None:
            kinds = map(_capacity, self._by_host.get(demand.host, {}).values())
        if not workers or any(capacity.fits(demand) for capacity in kinds):
            return ""
        if demand.host is not None and demand.host not in self._by_host:
            return self._no_such_host(demand.host)
        capacities = [
            f"{info.host.name} has {_amounts(info.cpu, len(info.gpus) * UNIT)}"
            + (f" and runs Python {info.python}" if info.python != demand.python else "")
            for info in (worker.info for worker in islice(workers, 8))
        ]
        if len(workers) > len(capacities):
            capacities.append(f"`xrl status` lists {len(workers) - len(capacities)} more")
        python = any(capacity.python != demand.python for capacity in self._by_capacity)
        return (
            f"needs {_describe(demand)}{f' under Python {demand.python}' if python else ''}, "
            f"and no worker has that: {'; '.join(capacities)}. "
            "Ask for less, or add such a worker with `xrl connect`."
        )

    def _no_such_host(self, host: str) -> str:
        near = difflib.get_close_matches(host, islice(self._by_host, 1000), n=1)
        names = dict.fromkeys(worker.info.host.name for worker in self.workers.values())
        return (
            f"asks for host={host!r}, and no worker has that name or address. "
            + (f"Did you mean {near[0]!r}? " if near else "")
            + f"The hosts are {', '.join(islice(names, 8))}{', ...' * (len(names) > 8)}. "
            "Name one that `xrl status` lists, or run `xrl connect` on that host."
        )

    def why_waiting(self, demand: Demand) -> str:
        reason = "no worker has that free" if self.workers else "the cluster has no workers"
        return f"{_describe(demand)}: {reason}"


def _discard(index: dict[Any, Any], key: object, member: str) -> None:
    if key in index:
        index[key].pop(member, None)
        if not index[key]:
            del index[key]


def _names(worker: Worker) -> tuple[str, str]:
    return worker.info.host.name, worker.info.address


def _pick_gpus(free: dict[str, int], amount: int) -> list[str] | None:
    """Fractions share the fullest GPU that fits, which keeps whole ones free."""
    if not amount:
        return []
    count = max(amount // UNIT, 1)
    fitting = sorted((gpu for gpu in free if free[gpu] >= min(amount, UNIT)), key=free.__getitem__)
    return fitting[:count] if len(fitting) >= count else None


def _capacity(worker: Worker) -> _Capacity:
    info = worker.info
    return _Capacity(inf if info.elastic else info.cpu, len(info.gpus) * UNIT, info.python)


def _amounts(cpu: int, gpu: int) -> str:
    cpus = f"{cpu / UNIT:g} CPU{'s' * (cpu != UNIT)}"
    return f"{cpus} and {gpu / UNIT:g} GPU{'s' * (gpu != UNIT)}" if gpu else cpus


def _describe(demand: Demand) -> str:
    return _amounts(demand.cpu, demand.gpu) + (f" on {demand.host}" if demand.host else "")
