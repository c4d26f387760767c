"""How many actors of one demand fit on a worker, now or when it is idle."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from xrl.remote.master.records import Worker
from xrl.remote.protocol.master_messages import MAX_COUNT, UNIT, Demand


class Capacity(NamedTuple):
    """What an idle worker has. A large cluster has few kinds."""

    cpu: int | None  # None for a worker that takes any number of actors
    gpus: int
    resources: tuple[tuple[str, int], ...]
    python: str

    @classmethod
    def of(cls, worker: Worker) -> "Capacity":
        info = worker.info
        resources = tuple(sorted(info.resources.items()))
        return cls(None if info.elastic else info.cpu, len(info.gpus), resources, info.python)

    def room(self, demand: Demand) -> int:
        if demand.python not in ("", self.python):
            return 0
        return _room(demand, self.cpu, [UNIT] * self.gpus, dict(self.resources))


def idle_room(kinds: Mapping[Capacity, int], demand: Demand) -> int:
    """How many actors fit on idle workers. `kinds` counts the workers of each capacity."""
    return sum(capacity.room(demand) * workers for capacity, workers in kinds.items())


def free_room(worker: Worker, demand: Demand) -> int:
    if demand.python not in ("", worker.info.python):
        return 0
    cpu = None if worker.info.elastic else worker.free_cpu
    return _room(demand, cpu, worker.free_gpu.values(), worker.free_resources)


def _room(
    demand: Demand, cpu: int | None, gpus: Iterable[int], resources: Mapping[str, int]
) -> int:
    room = cpu // demand.cpu if demand.cpu and cpu is not None else MAX_COUNT
    if demand.gpu:
        shares = sum(free // min(demand.gpu, UNIT) for free in gpus if free > 0)
        room = min(room, shares // max(demand.gpu // UNIT, 1))
    for name, amount in demand.resources:
        if amount:
            room = min(room, resources.get(name, 0) // amount)
    return max(room, 0)


def pick_gpus(free: dict[str, int], amount: int) -> list[str]:
    """For a worker with room. Fractions share the fullest GPU that fits, to keep others whole."""
    if not amount:
        return []
    fitting = sorted((gpu for gpu in free if free[gpu] >= min(amount, UNIT)), key=free.__getitem__)
    return fitting[: max(amount // UNIT, 1)]
