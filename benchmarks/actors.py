"""Actors on one host, beside Ray."""

import sys
from collections import defaultdict
from statistics import median

from benchmarks.isolation import measure
from benchmarks.report import Table, digits, spread

# Name: what it is, its unit, and how many times better than Ray it must be, and aims to be.
ROWS = {
    "first_result": ("Interpreter start to first result", "s", 6, 10),
    "first_memory": ("Memory of all processes then", "MB", 5, 8),
    "call": ("Small call, one at a time", "µs", 20, 50),
    "batch": ("1,000 small calls, per call", "µs", 15, 50),
    "fan_out": ("One call to each of 8 actors", "µs", 12, 30),
    "argument": ("64 MB argument", "ms", 3, 10),
    "result": ("1 MB result", "µs", 8, 15),
    "broadcast": ("`put` 32 MB, 8 actors read it", "ms", 1, 3),
    "start_many": ("Start 32 actors", "s", 20, 50),
    "start_torch": ("Start 16 torch actors", "s", 8, 15),
    "torch_memory": ("Memory per torch actor", "MB", 5, 10),
}
SMALL_CALLS = ("call", "batch", "fan_out")
RUNS = {"first_result": 5, "calls": 3, "busy_calls": 1, "many": 3, "many_torch": 3}
CONTENDERS = ("ray", "xrl")

Results = dict[str, dict[str, list[float]]]


def collect() -> Results:
    results: Results = {name: defaultdict(list) for name in CONTENDERS}
    for group, runs in RUNS.items():
        for run in range(runs):
            print(f"actors: {group}, run {run + 1} of {runs}", file=sys.stderr)
            for name in CONTENDERS:  # in turns, so drift hits all alike
                samples = measure("benchmarks.actor_workloads", group, name)
                for row, values in samples.items():
                    results[name][row] += values
    return results


def run() -> list[Table]:
    title, results = "Actors on one host", collect()
    ours, ray = results["xrl"], results["ray"]
    table = Table(title, ["Workload", "Ray", "xrl", "Ratio", "Must", "Aim"])
    table.samples = {"ray": dict(ray), "xrl": dict(ours)}

    def add(row: str, label: str, unit: str, must: float, aim: float | None) -> None:
        ratio = median(ray[row]) / median(ours[row])
        verdict = table.verdict(f"{title}: {label}", f"{must:.2g}x", ratio >= must)
        figures = [spread(ray[row], unit), spread(ours[row], unit), f"{digits(ratio)}x"]
        table.rows.append([label, *figures, verdict, f"{aim}x" if aim else ""])

    for row, (label, unit, must, aim) in ROWS.items():
        add(row, label, unit, must, aim)
    for row in SMALL_CALLS:
        label, unit, must, _ = ROWS[row]
        add(f"busy_{row}", f"{label}, all cores busy", unit, must / 3, None)
    label = "CPU use with 32 idle actors"
    verdict = table.verdict(f"{title}: {label}", "under 2%", median(ours["idle"]) < 0.02)
    table.rows.append([label, spread(ray["idle"], "%"), spread(ours["idle"], "%"), "", verdict, ""])
    return [table]
