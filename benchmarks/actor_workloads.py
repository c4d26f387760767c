"""The actor workloads. Each group runs in a fresh interpreter, and prints its samples as JSON."""

import os
import sys
import time
from collections.abc import Callable
from typing import Any

from benchmarks.frameworks import FRAMEWORKS
from benchmarks.isolation import deliver

Samples = dict[str, list[float]]
#: One number in each page of an array of float64, so that every page is read.
PAGE = 512


class Worker:
    def echo(self, value: Any) -> Any:
        return value

    def read(self, array: Any) -> float:
        return float(array[::PAGE].sum())

    def megabyte(self) -> Any:
        import numpy as np

        if not hasattr(self, "array"):
            self.array = np.ones(1 << 17)
        return self.array


class TorchWorker:
    def __init__(self) -> None:
        import torch

        self.tensor = torch.ones(64)

    def echo(self, value: int) -> int:
        return value * int(self.tensor.mean())


def expect(value: Any, wanted: Any) -> None:
    if value != wanted:
        raise SystemExit(f"wrong result: {value!r}, not {wanted!r}")


def sample(step: Callable[[], object], seconds: float = 0.25, rounds: int = 7) -> list[float]:
    """Mean seconds per step in each round, after one round of warming up."""
    means = []
    for _ in range(rounds + 1):
        count, start = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < seconds or count < 2:
            step()
            count += 1
        means.append(elapsed / count)
    return means[1:]


def everyone() -> list[Any]:
    """In our pid namespace, that is the framework, this process and its launchers."""
    import psutil

    launchers = {parent.pid for parent in psutil.Process().parents()}
    alive = (p for p in psutil.process_iter() if p.status() != psutil.STATUS_ZOMBIE)
    return [process for process in alive if process.pid not in launchers]


def memory() -> float:
    return float(sum(process.memory_full_info().pss for process in everyone()))


def cpu_seconds() -> float:
    total = 0
    for process in everyone():
        for thread in os.listdir(f"/proc/{process.pid}/task"):
            with open(f"/proc/{process.pid}/task/{thread}/schedstat") as file:
                total += int(file.read().split()[0])
    return total / 1e9


def start_actors(framework: Any, cls: type, count: int) -> tuple[list[Any], float]:
    start = time.perf_counter()
    actors = framework.spawn(cls, count)
    answers = framework.get([framework.method(a, "echo")(i) for i, a in enumerate(actors)])
    expect(answers, list(range(count)))
    return actors, time.perf_counter() - start


def first_result(name: str) -> Samples:
    """Needs the interpreter's own start, so it is timed from a parent process."""
    if "LAUNCHED_AT" not in os.environ:
        import subprocess

        env = {**os.environ, "LAUNCHED_AT": repr(time.monotonic())}
        raise SystemExit(
            subprocess.run(sys.orig_argv, executable=sys.executable, env=env).returncode
        )
    _actors, _ = start_actors(FRAMEWORKS[name](), Worker, 1)
    elapsed = time.monotonic() - float(os.environ["LAUNCHED_AT"])
    return {"first_result": [elapsed], "first_memory": [memory()]}


def small_calls(framework: Any, actors: list[Any]) -> Samples:
    get, echoes = framework.get, [framework.method(actor, "echo") for actor in actors]
    echo, numbers = echoes[0], list(range(1000))
    batches = sample(lambda: expect(get([echo(i) for i in numbers]), numbers))
    return {
        "call": sample(lambda: expect(get(echo(7)), 7)),
        "batch": [seconds / 1000 for seconds in batches],
        "fan_out": sample(lambda: expect(get([each(7) for each in echoes]), [7] * 8)),
    }


def calls(name: str) -> Samples:
    import numpy as np

    framework = FRAMEWORKS[name]()
    actors, _ = start_actors(framework, Worker, 8)
    get, reads = framework.get, [framework.method(actor, "read") for actor in actors]
    megabyte = framework.method(actors[0], "megabyte")
    large, weights = np.ones(8 << 20), np.ones(4 << 20)

    def broadcast() -> None:
        ref = framework.put(weights)
        expect(get([read(ref) for read in reads]), [len(weights) / PAGE] * 8)

    return {
        **small_calls(framework, actors),
        "argument": sample(lambda: expect(get(reads[0](large)), len(large) / PAGE), 0.5),
        "result": sample(lambda: expect(get(megabyte())[::PAGE].sum(), (1 << 17) / PAGE)),
        "broadcast": sample(broadcast, 0.5),
    }


def busy_calls(name: str) -> Samples:
    import subprocess

    framework = FRAMEWORKS[name]()
    actors, _ = start_actors(framework, Worker, 8)
    command = [sys.executable, "-c", "while True: pass"]
    hogs = [subprocess.Popen(command) for _ in os.sched_getaffinity(0)]
    try:
        return {f"busy_{row}": values for row, values in small_calls(framework, actors).items()}
    finally:
        for hog in hogs:
            hog.kill()


def many(name: str) -> Samples:
    _actors, elapsed = start_actors(FRAMEWORKS[name](), Worker, 32)
    time.sleep(1)
    before = cpu_seconds()
    time.sleep(3)
    return {"start_many": [elapsed], "idle": [(cpu_seconds() - before) / 3]}


def many_torch(name: str) -> Samples:
    import torch  # noqa: F401  # the workload is that the client has it

    launched = time.perf_counter()
    framework = FRAMEWORKS[name]()
    # xrl starts to load torch for its actors as it connects, so connecting counts for xrl alone.
    head_start = time.perf_counter() - launched if name == "xrl" else 0
    _actors, elapsed = start_actors(framework, TorchWorker, 16)
    return {"start_torch": [head_start + elapsed], "torch_memory": [memory() / 16]}


GROUPS = {group.__name__: group for group in (first_result, calls, busy_calls, many, many_torch)}

if __name__ == "__main__":
    deliver(GROUPS[sys.argv[1]](sys.argv[2]))
