"""Which worker an actor goes to: of those that fit, the one with the most free CPUs."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from xrl.remote.master.records import Actor, Worker
from xrl.remote.wire.messages import UNIT, Demand


class Slots:
    def __init__(self) -> None:
        self.workers: dict[str, Worker] = {}
        # Indexes, so that a placement costs the same in a cluster of any size.
        self._by_free_cpu: defaultdict[int, dict[str, Worker]] = defaultdict(dict)
        self._by_host: defaultdict[str, dict[str, Worker]] = defaultdict(dict)
        self._with_gpus: dict[str, Worker] = {}
        self._queues: defaultdict[Demand, dict[str, Actor]] = defaultdict(dict)

    def add(self, worker: Worker) -> None:
        self.workers[worker.id] = worker
        self._by_free_cpu[worker.free_cpu][worker.id] = worker
        for name in _names(worker):
            self._by_host[name][worker.id] = worker
        if worker.free_gpu:
            self._with_gpus[worker.id] = worker

    def remove(self, worker: Worker) -> None:
        """Place nothing more on `worker`."""
        if self.workers.pop(worker.id, None):
            _discard(self._by_free_cpu, worker.free_cpu, worker.id)
            for name in _names(worker):
                _discard(self._by_host, name, worker.id)
            self._with_gpus.pop(worker.id, None)

    def take(self, actor: Actor, worker: Worker, gpus: list[str]) -> None:
        actor.worker, actor.gpus = worker, gpus
        worker.actors[actor.spec.id] = actor
        self._book(actor, worker, -1)

    def give_back(self, actor: Actor) -> None:
        if actor.worker is not None:
            del actor.worker.actors[actor.spec.id]
            self._book(actor, actor.worker, +1)
        actor.worker, actor.gpus, actor.routes, actor.pid = None, [], [], None

    def _book(self, actor: Actor, worker: Worker, sign: int) -> None:
        demand, before = actor.spec.demand, worker.free_cpu
        worker.free_cpu += sign * demand.cpu
        for gpu in actor.gpus:
            if gpu in worker.free_gpu:
                worker.free_gpu[gpu] += sign * min(demand.gpu, UNIT)
        if worker.id in self.workers:
            _discard(self._by_free_cpu, before, worker.id)
            self._by_free_cpu[worker.free_cpu][worker.id] = worker

    def enqueue(self, actor: Actor) -> None:
        self._queues[actor.spec.demand][actor.spec.id] = actor

    def dequeue(self, actor: Actor) -> None:
        _discard(self._queues, actor.spec.demand, actor.spec.id)

    def place_waiting(self) -> Iterator[Actor]:
        """Give slots to as many waiting actors as fit, oldest first among equal demands."""
        for demand, queue in list(self._queues.items()):
            while queue and (found := self._find(demand)):
                actor = next(iter(queue.values()))
                self.dequeue(actor)
                self.take(actor, *found)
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
        if demand.host is None and not demand.gpu:
            levels = sorted(self._by_free_cpu, reverse=True)
            return (worker for free in levels for worker in self._by_free_cpu[free].values())
        pool = self._with_gpus if demand.host is None else self._by_host.get(demand.host, {})
        return sorted(pool.values(), key=lambda worker: -worker.free_cpu)

    def why_never(self, demand: Demand) -> str:
        """Why no worker could meet `demand` even when idle. Empty if one could, or none exists."""
        workers = self.workers.values()
        if not workers or any(_could_fit(worker, demand) for worker in workers):
            return ""
        offers = [
            f"{info.host.name} has {_amounts(info.cpu, len(info.gpus) * UNIT)}"
            + (f" and runs Python {info.python}" if info.python != demand.python else "")
            for info in [worker.info for worker in workers][:8]
        ]
        if len(workers) > len(offers):
            offers.append(f"`xrl status` lists {len(workers) - len(offers)} more")
        python = any(worker.info.python != demand.python for worker in workers)
        return (
            f"needs {describe(demand)}{f' under Python {demand.python}' if python else ''}, "
            f"and no worker has that: {'; '.join(offers)}. "
            "Ask for less, or add such a worker with `xrl connect`."
        )

    def why_waiting(self, demand: Demand) -> str:
        reason = "no worker has that free" if self.workers else "the cluster has no workers"
        return f"{describe(demand)}: {reason}"


def _discard(index: dict, key: object, member: str) -> None:  # type: ignore[type-arg]
    if key in index:
        index[key].pop(member, None)
        if not index[key]:
            del index[key]


def _names(worker: Worker) -> set[str]:
    return {worker.info.host.name, worker.info.address}


def _pick_gpus(free: dict[str, int], amount: int) -> list[str] | None:
    """Fractions share the fullest GPU that fits, which keeps whole ones free."""
    if not amount:
        return []
    count = max(amount // UNIT, 1)
    fitting = sorted((gpu for gpu in free if free[gpu] >= min(amount, UNIT)), key=free.__getitem__)
    return fitting[:count] if len(fitting) >= count else None


def _could_fit(worker: Worker, demand: Demand) -> bool:
    info = worker.info
    return (
        (info.elastic or info.cpu >= demand.cpu)
        and len(info.gpus) * UNIT >= demand.gpu
        and info.python == demand.python
        and (demand.host is None or demand.host in _names(worker))
    )


def _amounts(cpu: int, gpu: int) -> str:
    cpus = f"{cpu / UNIT:g} CPU{'s' * (cpu != UNIT)}"
    return f"{cpus} and {gpu / UNIT:g} GPU{'s' * (gpu != UNIT)}" if gpu else cpus


def describe(demand: Demand) -> str:
    return _amounts(demand.cpu, demand.gpu) + (f" on {demand.host}" if demand.host else "")
