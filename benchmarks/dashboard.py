"""The dashboard: its speed and size with 5,000 actors, and what its figures cost a call."""

from statistics import median

from benchmarks.isolation import measure
from benchmarks.report import Table, spread


def run() -> list[Table]:
    samples = {
        **measure("benchmarks.dashboard_workloads", "pages"),
        **measure("benchmarks.dashboard_workloads", "overhead"),
    }
    shares = [extra / median(samples["call"]) for extra in samples["counting"]]
    table = Table("The dashboard", ["Measure", "Result", "Must"], samples=samples)
    rows = [
        ("A page, with 5,000 actors", samples["page"], "ms", "all under 200 ms", max, 0.2),
        ("The monitor's peak memory", samples["memory"], "MB", "under 80 MB", max, 80 << 20),
        ("Counting, as a share of a small call", shares, "%", "at most 3%", median, 0.03),
    ]
    for label, values, unit, must, pick, limit in rows:
        verdict = table.verdict(label, must, pick(values) <= limit)
        table.rows.append([label, spread(values, unit), verdict])
    return [table]
