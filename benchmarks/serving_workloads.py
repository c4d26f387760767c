"""`python -m benchmarks.serving_workloads xrl|ray|stdlib` prints one contender's samples."""

import asyncio
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import xrl
from benchmarks.actor_workloads import Samples, expect, sample
from benchmarks.frameworks import FRAMEWORKS
from benchmarks.isolation import deliver

CALLERS, CALLS_EACH, ITEMS, TASKS = 16, 50, 500, 10_000
BATCH_WAIT = 0.002
CORES = len(os.sched_getaffinity(0))


class Threaded:
    def echo(self, value: int) -> int:
        return value


class Async:
    async def echo(self, value: int) -> int:
        return value


class XrlBatcher:
    @xrl.batched(max_size=CALLERS, wait_s=BATCH_WAIT)
    def act(self, values: list[int]) -> list[int]:
        return [2 * value for value in values]


class RayBatcher:
    def __init__(self) -> None:
        self._waiting: list[tuple[int, asyncio.Future[int]]] = []

    async def act(self, value: int) -> int:
        loop = asyncio.get_running_loop()
        self._waiting.append((value, result := loop.create_future()))
        if len(self._waiting) == 1:
            self._timer = loop.call_later(BATCH_WAIT, self._run)
        elif len(self._waiting) == CALLERS:
            self._run()
        return await result

    def _run(self) -> None:
        self._timer.cancel()
        batch, self._waiting = self._waiting, []
        for value, result in batch:
            result.set_result(2 * value)


class Client:
    def connect(self, call: Callable[[Any, int], int], server: Any) -> None:
        self._call, self._server = call, server

    def ask(self) -> int:
        return sum(self._call(self._server, 1) for _ in range(CALLS_EACH))

    def produce(self, queue: Any) -> None:
        for item in range(ITEMS):
            queue.put(item)


class Source:
    def items(self) -> Iterator[int]:
        yield from (item for item in range(ITEMS))  # Ray needs an iterator with `send`


def double(value: int) -> int:
    return 2 * value


def per_item(step: Callable[[], object], count: int, rounds: int = 5) -> list[float]:
    return [seconds / count for seconds in sample(step, rounds=rounds)]


def time_map(apply: Callable[[Any, Iterable[int]], Iterable[int]]) -> Samples:
    wanted = [*map(double, range(TASKS))]
    return {"map": per_item(lambda: expect([*apply(double, range(TASKS))], wanted), TASKS, 1)}


def time_actors(name: str) -> Samples:
    framework, is_ray = FRAMEWORKS[name](), name == "ray"
    get, method, samples = framework.get, framework.method, {}
    for row, cls in {"async": Async, "threaded": Threaded}.items():
        echo = method(framework.spawn(cls, 1, max_concurrency=8)[0], "echo")
        samples[row] = sample(lambda: expect(get(echo(7)), 7))  # noqa: B023
    source = framework.spawn(Source, 1)[0]
    if is_ray:
        import ray
        from ray.util.queue import Queue

        def read() -> list[int]:
            return [*map(ray.get, source.items.remote())]

        def call(server: Any, value: int) -> Any:
            return ray.get(server.act.remote(value))

        def apply(function: Any, items: Iterable[int]) -> Any:
            return ray.get([*map(task.remote, items)])

        queue: Any = Queue(actor_options={"num_cpus": 0})
        task = ray.remote(double)
    else:

        def read() -> list[int]:
            return [*source.items()]

        def call(server: Any, value: int) -> Any:
            return server.act(value)

        queue, apply = xrl.Queue(), xrl.Pool(CORES).map
    samples["stream"] = per_item(lambda: expect(read(), [*range(ITEMS)]), ITEMS)
    samples |= time_map(apply)
    produce = method(framework.spawn(Client, 1)[0], "produce")

    def pass_items() -> None:
        produced = produce(queue)
        expect([queue.get() for _ in range(ITEMS)], [*range(ITEMS)])
        get(produced)

    samples["queue"] = per_item(pass_items, ITEMS, 3)
    server = framework.spawn(RayBatcher if is_ray else XrlBatcher, 1)[0]
    clients = framework.spawn(Client, CALLERS)  # last, since idle Ray actors take CPU time
    get([method(client, "connect")(call, server) for client in clients])
    asks = [method(client, "ask") for client in clients]
    wanted = [2 * CALLS_EACH] * CALLERS
    step = lambda: expect(get([ask() for ask in asks]), wanted)  # noqa: E731
    return {**samples, "batched": per_item(step, CALLERS * CALLS_EACH, 3)}


def main(name: str) -> Samples:
    if name != "stdlib":
        return time_actors(name)
    with ProcessPoolExecutor(CORES) as pool:
        return time_map(pool.map)


if __name__ == "__main__":
    deliver(main(sys.argv[1]))
