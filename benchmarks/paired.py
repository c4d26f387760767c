"""Times contenders in short, alternating slices, so that a machine's drift hits all alike.

Each contender is a long-lived process in isolation, which calls `serve`. Between its slices it is
stopped, with all that it started, so that its idle work slows no other.
"""

import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial

from benchmarks.isolation import answer, deliver, launch

SLICE, ROUNDS = 0.15, 15
#: By workload and then by contender: the seconds that a step took, in each round.
Results = dict[str, dict[str, list[float]]]
#: Runs a slice of one workload, and gives the seconds that a step took.
Slice = Callable[[], float]


def timed(step: Callable[[], object], items: int = 1) -> Slice:
    """A slice that repeats `step`, after a warm-up, and divides its time among `items`."""

    def mean(seconds: float) -> float:
        count, start = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < seconds:
            step()
            count += 1
        return elapsed / count

    def run() -> float:
        first = mean(SLICE / 3)
        return (first if first > 2 * SLICE else mean(SLICE)) / items  # a long step is a slice

    return run


def serve(workloads: Mapping[str, Slice]) -> None:
    deliver([*workloads])
    for line in sys.stdin:
        deliver(workloads[line.strip()]())


class _Contender:
    def __init__(self, process: "subprocess.Popen[str]") -> None:
        self._process = process
        self.workloads: list[str] = answer(process)
        self._pause(True)

    def _pause(self, is_paused: bool) -> None:
        import psutil

        # Parents stop first and go on last, or an xrl worker would take its jobs for frozen.
        children = psutil.Process(self._process.pid).children(recursive=True)
        for child in children if is_paused else reversed(children):
            with suppress(psutil.NoSuchProcess):
                child.suspend() if is_paused else child.resume()

    def run(self, workload: str) -> float:
        self._pause(False)
        print(workload, file=self._process.stdin, flush=True)
        seconds: float = answer(self._process)
        self._pause(True)
        return seconds


def take_turns(slices: Mapping[str, Slice], rounds: int = ROUNDS) -> dict[str, list[float]]:
    """Each contender's times, after a round of warming up. Every round reverses the order."""
    times: dict[str, list[float]] = {name: [] for name in slices}
    for number in range(rounds + 1):
        for name in [*slices][:: 1 if number % 2 else -1]:
            times[name].append(slices[name]())
    return {name: values[1:] for name, values in times.items()}


def alternate(module: str, names: Sequence[str], *args: object, rounds: int = ROUNDS) -> Results:
    """Run `python -m module NAME *args` for each name, and time every workload that they serve."""
    print(module, *args, file=sys.stderr)
    slices: dict[str, dict[str, Slice]] = {}
    with ExitStack() as stack:
        for name in names:
            contender = _Contender(stack.enter_context(launch(module, name, *args)))
            for workload in contender.workloads:
                slices.setdefault(workload, {})[name] = partial(contender.run, workload)
        return {workload: take_turns(each, rounds) for workload, each in slices.items()}
