"""Actors that serve: xrl beside Ray, and its `Pool` beside `ProcessPoolExecutor` too."""

from benchmarks.paired import alternate
from benchmarks.report import Ratio, Table, spread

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
_WORKLOADS = "benchmarks.serving_workloads"


def run() -> list[Table]:
    results = {
        **alternate(_WORKLOADS, ["ray", "xrl"], "calls"),
        **alternate(_WORKLOADS, ["ray", "xrl"], "batches"),
        **alternate(_WORKLOADS, ["ray", "xrl", "stdlib"], "maps", rounds=3),  # Ray's takes seconds
    }
    table = Table(
        "Actors that serve", ["Workload", "Peer", "Its time", "xrl", "Ratio", "Must", "Aim"]
    )
    table.samples = results
    for row, peer, label, must, aim in ROWS:
        theirs, ours = results[row][peer], results[row]["xrl"]
        ratio = Ratio(theirs, ours)
        verdict = table.verdict(f"{row} beside {peer}", f"{must}x", ratio.median >= must)
        figures = [spread(theirs, "µs"), spread(ours, "µs"), str(ratio)]
        table.rows.append([label, PEERS[peer], *figures, verdict, f"{aim}x"])
    return [table]
