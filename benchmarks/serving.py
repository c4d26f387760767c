"""Actors that serve: xrl beside Ray, and its `Pool` beside `ProcessPoolExecutor` too."""

import sys
from collections import defaultdict
from statistics import median

from benchmarks.isolation import measure
from benchmarks.report import Table, digits, spread

# Name, peer, what it is, and how many times better than the peer it must be, and aims to be.
ROWS = [
    ("async", "ray", "Small call, `async def` with `max_concurrency`", 8, 25),
    ("threaded", "ray", "Small call, on threads with `max_concurrency`", 8, 25),
    ("batched", "ray", "16 actors call one `batched` method, per call", 8, 25),
    ("queue", "ray", "An item from an actor through a `Queue`", 8, 25),
    ("stream", "ray", "An item from a generator", 8, 25),
    ("map", "ray", "`Pool.map` of 10,000 tiny tasks, per task", 5, 20),
    ("map", "stdlib", "The same", 1, 3),
]
PEERS = {"ray": "Ray", "stdlib": "`ProcessPoolExecutor`"}
RUNS = 2


def run() -> list[Table]:
    results: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for number in range(RUNS):
        print(f"serving: run {number + 1} of {RUNS}", file=sys.stderr)
        for name in (*PEERS, "xrl"):  # in turns, so drift hits all alike
            for row, values in measure("benchmarks.serving_workloads", name).items():
                results[name][row] += values
    table = Table(
        "Actors that serve", ["Workload", "Peer", "Its time", "xrl", "Ratio", "Must", "Aim"]
    )
    table.samples = dict(results)
    for row, peer, label, must, aim in ROWS:
        theirs, ours = results[peer][row], results["xrl"][row]
        ratio = median(theirs) / median(ours)
        verdict = table.verdict(f"{row} beside {peer}", f"{must}x", ratio >= must)
        figures = [spread(theirs, "µs"), spread(ours, "µs"), f"{digits(ratio)}x"]
        table.rows.append([label, PEERS[peer], *figures, verdict, f"{aim}x"])
    return [table]
