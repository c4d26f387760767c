"""Divides the actors of one `spawn` among the workers that have room."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import TypeVar

from xrl.remote.master.records import Worker
from xrl.remote.protocol.master_messages import Placement

T = TypeVar("T")


def choose_workers(
    rooms: Mapping[Worker, int], count: int, cpu: int, placement: Placement | None
) -> list[Worker]:
    """A worker for each of `count` actors, which need `cpu` each.

    `rooms` says how many fit on each worker, which is at least one, and `count` in all. Its order
    breaks ties.
    """
    if placement is None:
        return _by_free_cpu(rooms, count, cpu)
    divide = _pack if placement is Placement.PACK else _spread
    hosts: defaultdict[str, dict[Worker, int]] = defaultdict(dict)
    for worker, room in rooms.items():
        hosts[worker.info.host.name][worker] = room
    shares = divide({host: sum(workers.values()) for host, workers in hosts.items()}, count)
    return [w for host, share in shares.items() for w in divide(hosts[host], share).elements()]


def _by_free_cpu(rooms: Mapping[Worker, int], count: int, cpu: int) -> list[Worker]:
    """As if they came one by one, and each took the worker with the most free CPUs."""
    heap = [(-w.free_cpu, turn, room, w) for turn, (w, room) in enumerate(rooms.items())]
    heapq.heapify(heap)
    chosen = []
    for turn in range(len(rooms), len(rooms) + count):
        minus_free, _, room, worker = heapq.heappop(heap)
        chosen.append(worker)
        if room > 1:
            heapq.heappush(heap, (minus_free + cpu, turn, room - 1, worker))
    return chosen


def _pack(rooms: Mapping[T, int], count: int) -> Counter[T]:
    """Fill the largest first, which uses the fewest."""
    shares: Counter[T] = Counter()
    for place in sorted(rooms, key=lambda place: -rooms[place]):
        if not count:
            break
        shares[place] = min(rooms[place], count)
        count -= shares[place]
    return shares


def _spread(rooms: Mapping[T, int], count: int) -> Counter[T]:
    """Give one to each in turn, until it is full."""
    shares: Counter[T] = Counter()
    places = list(rooms)
    while count:
        places = [place for place in places if shares[place] < rooms[place]][:count]
        shares.update(places)
        count -= len(places)
    return shares
