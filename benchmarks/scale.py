"""Scale: many real actors on this machine, and one real master under a simulated cluster."""

import sys

from benchmarks.isolation import measure
from benchmarks.report import Table, spread
from benchmarks.scale_peers import CPUS

ACTORS = 500
WORKERS = 2000


def _measure(workload: str, count: int) -> dict[str, float]:
    print(f"scale: {workload}, {count}", file=sys.stderr)
    figures: dict[str, float] = measure("benchmarks.scale_workloads", workload, count)
    return figures


def _real() -> Table:
    figures = _measure("real", ACTORS)
    table = Table(f"{ACTORS} actors on one host", ["Measure", "xrl"], samples=figures)
    for row, label, unit in (
        ("start", "Start them all, and call each", "s"),
        ("fan_out", "One call to each", "ms"),
        ("memory", "Memory of all processes", "MB"),
        ("idle", "CPU use when idle", "%"),
    ):
        table.rows.append([label, spread([figures[row]], unit)])
    return table


def _simulated() -> Table:
    small, large = _measure("simulated", WORKERS // 10), _measure("simulated", WORKERS)
    sizes = [f"{n:,} workers, {n * CPUS:,} actors" for n in (WORKERS // 10, WORKERS)]
    table = Table("One master, simulated workers", ["Measure", *sizes, "Must"])
    table.samples = {"small": small, "large": large}

    def add(row: str, label: str, unit: str, must: str = "", holds: bool = True) -> None:
        verdict = table.verdict(f"{table.title}: {label}", must, holds) if must else ""
        table.rows.append([label, spread([small[row]], unit), spread([large[row]], unit), verdict])

    add("placements", "Placements a second", "", "2,000", large["placements"] >= 2000)
    for row, label in (("placement_cost", "CPU per placement"), ("end_cost", "CPU per ending")):
        add(row, label, "µs", "at most 2x", large[row] <= 2 * small[row])
    add("memory", "Peak memory", "MB", "under 300 MB", large["memory"] < 300 << 20)
    add("idle", "CPU use when idle", "%", "under 50%", large["idle"] < 0.5)
    deaths = small["false_deaths"] + large["false_deaths"]
    add("false_deaths", "False deaths", "", "none", not deaths)
    add("relearn", "A new master starts, and relearns every actor", "s")
    add("status_cpu", "CPU for one status", "ms")
    add("status_size", "Size of one status", "MB")
    return table


def run() -> list[Table]:
    return [_real(), _simulated()]
