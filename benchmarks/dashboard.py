"""The dashboard: its speed and size on a large cluster, and what its figures cost a program."""

from statistics import median

from benchmarks.isolation import measure
from benchmarks.report import Table, spread


def run() -> list[Table]:
    samples = {}
    for workload in ("pages", "reporting", "overhead"):
        samples.update(measure("benchmarks.dashboard_workloads", workload))
    pages = [seconds for name in samples if name.startswith("/") for seconds in samples[name]]
    shares = [extra / median(samples["call"]) for extra in samples["counting"]]
    table = Table("The dashboard", ["Measure", "Result", "Must"], samples=samples)
    brief = "µs", "under 100 µs", median, 1e-4
    rows = [
        ("A page, with 5,000 actors and 200 runs", pages, "ms", "all under 200 ms", max, 0.2),
        ("The monitor's peak memory", samples["memory"], "MB", "under 80 MB", max, 80 << 20),
        ("`xrl.report`, with 1 metric", samples["one"], *brief),
        ("`xrl.report`, with 20 metrics", samples["many"], *brief),
        ("`xrl.report`, not connected", samples["unconnected"], *brief),
        ("Counting, as a share of a small call", shares, "%", "at most 3%", median, 0.03),
    ]
    for label, values, unit, must, pick, limit in rows:
        verdict = table.verdict(label, must, pick(values) <= limit)
        table.rows.append([label, spread(values, unit), verdict])
    return [table]
