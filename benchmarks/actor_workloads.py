"""One contender's side of the actor workloads: a start to time, or calls under a condition."""

import os
import sys
import time
from typing import Any

from benchmarks.frameworks import FRAMEWORKS
from benchmarks.isolation import deliver
from benchmarks.paired import Slice, serve, timed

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


def calls(name: str, with_arrays: bool) -> dict[str, Slice]:
    import numpy as np

    framework = FRAMEWORKS[name]()
    actors, _ = start_actors(framework, Worker, 8)
    get, echoes = framework.get, [framework.method(actor, "echo") for actor in actors]
    echo, numbers = echoes[0], list(range(1000))
    call = framework.blocking(actors[0], "echo")
    small = {
        "call": timed(lambda: expect(call(7), 7)),
        "future": timed(lambda: expect(get(echo(7)), 7)),
        "batch": timed(lambda: expect(get([echo(i) for i in numbers]), numbers), len(numbers)),
        "fan_out": timed(lambda: expect(get([each(7) for each in echoes]), [7] * 8)),
    }
    if not with_arrays:
        return small
    reads = [framework.method(actor, "read") for actor in actors]
    megabyte = framework.method(actors[0], "megabyte")
    large, weights = np.ones(8 << 20), np.ones(4 << 20)

    def broadcast() -> None:
        ref = framework.put(weights)
        expect(get([read(ref) for read in reads]), [len(weights) / PAGE] * 8)

    return small | {
        "argument": timed(lambda: expect(get(reads[0](large)), len(large) / PAGE)),
        "result": timed(lambda: expect(get(megabyte())[::PAGE].sum(), (1 << 17) / PAGE)),
        "broadcast": timed(broadcast),
    }


def bare_pair(spins: bool) -> dict[str, Slice]:
    """The floor: two Python processes that pass a byte back and forth, and do nothing else."""
    import select
    import socket

    ends = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    is_child = not os.fork()
    end, poller = ends[is_child], select.epoll()
    poller.register(end, select.EPOLLIN)

    def receive() -> bytes:
        while spins and not poller.poll(0, 1):
            pass
        return end.recv(1)

    while is_child:
        end.send(receive())
    return {"call": timed(lambda: expect(end.send(b"7") and receive(), b"7"))}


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


STARTS = {group.__name__: group for group in (first_result, many, many_torch)}

if __name__ == "__main__":
    contender, what = sys.argv[1:]
    if what in STARTS:
        deliver(STARTS[what](contender))
    else:
        from benchmarks import conditions

        conditions.enter(what)
        if contender in FRAMEWORKS:
            serve(calls(contender, what.startswith("quiet")))
        else:
            serve(bare_pair(contender == "spinning"))
