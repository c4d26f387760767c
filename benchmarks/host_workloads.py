"""A client on one of the lab's hosts. For each workload named on its input, it times one slice."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.actor_workloads import PAGE, Worker, expect
from benchmarks.frameworks import Ray, Xrl
from benchmarks.paired import serve, timed

Steps = dict[str, Callable[[], None]]
NUMBERS = list(range(1000))


def two_hosts(framework: Ray | Xrl, **placement: Any) -> Steps:
    (actor,) = framework.spawn(Worker, 1, **placement)
    echo, read, megabyte = (framework.method(actor, name) for name in ("echo", "read", "megabyte"))
    call = framework.blocking(actor, "echo")
    get, large = framework.get, np.ones(8 << 20)
    return {
        "call": lambda: expect(call(7), 7),
        "batch": lambda: expect(get([echo(i) for i in NUMBERS]), NUMBERS),
        "argument": lambda: expect(get(read(large)), len(large) / PAGE),
        "result": lambda: expect(get(megabyte())[::PAGE].sum(), (1 << 17) / PAGE),
        "put": lambda: expect(get(read(framework.put(large))), len(large) / PAGE),
    }


def many_hosts(framework: Xrl, hosts: list[str]) -> Steps:
    actors = [framework.spawn(Worker, 1, host=host)[0] for host in hosts]
    reads, weights = [framework.method(actor, "read") for actor in actors], np.ones(4 << 20)
    framework.get([read(weights[:1]) for read in reads])

    def read_all(refs: list[Any]) -> None:
        sums = framework.get([read(ref) for read, ref in zip(reads, refs, strict=True)])
        expect(sums, [len(weights) / PAGE] * len(hosts))

    return {
        "passed_on": lambda: read_all([framework.put(weights)] * len(hosts)),
        # No host has another's value, so the client must send to each.
        "to_each": lambda: read_all([framework.put(weights) for _ in hosts]),
    }


def main(name: str, *hosts: str) -> None:
    if name == "ray":
        steps = two_hosts(Ray(), resources={hosts[0]: 1})
    else:
        steps = many_hosts(Xrl(), [*hosts]) if hosts[1:] else two_hosts(Xrl(), host=hosts[0])
    serve({workload: timed(step) for workload, step in steps.items()})


if __name__ == "__main__":
    main(*sys.argv[1:])
