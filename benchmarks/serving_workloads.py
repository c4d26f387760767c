"""One contender's side of one group of the serving workloads."""

import asyncio
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import xrl
from benchmarks.actor_workloads import expect
from benchmarks.frameworks import FRAMEWORKS
from benchmarks.paired import Slice, serve, timed

CALLERS, CALLS_EACH, ITEMS, TASKS = 16, 25, 250, 10_000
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


def calls(name: str) -> dict[str, Slice]:
    framework, is_ray = FRAMEWORKS[name](), name == "ray"
    get, method = framework.get, framework.method
    source = framework.spawn(Source, 1)[0]
    produce = method(framework.spawn(Client, 1)[0], "produce")
    if is_ray:
        from ray.util.queue import Queue

    queue: Any = Queue(actor_options={"num_cpus": 0}) if is_ray else xrl.Queue()

    def small_call(cls: type) -> Slice:
        echo = method(framework.spawn(cls, 1, max_concurrency=8)[0], "echo")
        return timed(lambda: expect(get(echo(7)), 7))

    def read() -> None:
        items = map(get, source.items.remote()) if is_ray else source.items()
        expect([*items], [*range(ITEMS)])

    def pass_items() -> None:
        produced = produce(queue)
        expect([queue.get() for _ in range(ITEMS)], [*range(ITEMS)])
        get(produced)

    return {
        "async": small_call(Async),
        "threaded": small_call(Threaded),
        "stream": timed(read, ITEMS),
        "queue": timed(pass_items, ITEMS),
    }


def batches(name: str) -> dict[str, Slice]:
    """In a group of its own, since idle Ray actors take CPU time."""
    framework, is_ray = FRAMEWORKS[name](), name == "ray"
    get, method = framework.get, framework.method

    def call(server: Any, value: int) -> Any:
        return get(server.act.remote(value)) if is_ray else server.act(value)

    server = framework.spawn(RayBatcher if is_ray else XrlBatcher, 1)[0]
    clients = framework.spawn(Client, CALLERS)
    get([method(client, "connect")(call, server) for client in clients])
    asks, wanted = [method(client, "ask") for client in clients], [2 * CALLS_EACH] * CALLERS

    def step() -> None:
        expect(get([ask() for ask in asks]), wanted)

    return {"batched": timed(step, CALLERS * CALLS_EACH)}


def maps(name: str) -> dict[str, Slice]:
    apply: Callable[[Any, Iterable[int]], Iterable[int]]
    if name == "ray":
        import ray

        get, task = FRAMEWORKS[name]().get, ray.remote(double)
        apply = lambda function, items: get([*map(task.remote, items)])  # noqa: E731
    else:
        apply = (xrl.Pool if name == "xrl" else ProcessPoolExecutor)(CORES).map
    wanted = [*map(double, range(TASKS))]
    return {"map": timed(lambda: expect([*apply(double, range(TASKS))], wanted), TASKS)}


if __name__ == "__main__":
    serve({"calls": calls, "batches": batches, "maps": maps}[sys.argv[2]](sys.argv[1]))
