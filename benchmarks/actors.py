"""Actors on one host, beside Ray and beside two bare processes."""

import sys
from statistics import median

from benchmarks import conditions
from benchmarks.isolation import measure
from benchmarks.paired import Results, alternate
from benchmarks.report import Ratio, Table, spread

# Name: what it is, its unit, and how many times better than Ray it must be, and aims to be.
ROWS = {
    "first_result": ("Interpreter start to first result", "s", 6, 15),
    "first_memory": ("Memory of all processes then", "MB", 5, 10),
    "call": ("Small call, one at a time", "µs", 25, 80),
    "future": ("The same, through a future", "µs", 25, 80),
    "batch": ("1,000 small calls, per call", "µs", 20, 60),
    "fan_out": ("One call to each of 8 actors", "µs", 12, 40),
    "argument": ("64 MB argument", "ms", 3, 10),
    "result": ("1 MB result", "µs", 8, 25),
    "broadcast": ("`put` 32 MB, 8 actors read it", "ms", 1, 3),
    "start_many": ("Start 32 actors", "s", 20, 50),
    "start_torch": ("Start 16 torch actors", "s", 8, 15),
    "torch_memory": ("Memory per torch actor", "MB", 5, 10),
}
STARTS = {"first_result": 5, "many": 3, "many_torch": 3}
RAYS, FLOORS = ("ray", "ray_freeing"), ("spinning", "blocking")
_WORKLOADS = "benchmarks.actor_workloads"


def time_starts() -> Results:
    """A start is a whole process, so here each contender's slice is one of those."""
    results: Results = {}
    for group, runs in STARTS.items():
        print(_WORKLOADS, group, file=sys.stderr)
        for name in ("ray", "xrl") * runs:
            for row, values in measure(_WORKLOADS, name, group).items():
                results.setdefault(row, {}).setdefault(name, []).extend(values)
    return results


def time_calls(condition: str) -> Results:
    rays = RAYS if condition == "quiet" else RAYS[:1]  # only the quiet one moves large arrays
    return alternate(_WORKLOADS, (*rays, "xrl", *FLOORS), conditions.argument(condition))


def best_ray(times: dict[str, list[float]]) -> list[float]:
    return min((times[name] for name in RAYS if name in times), key=median)


def quiet_table(results: Results) -> Table:
    table = Table("Actors on one host", ["Workload", "Ray", "xrl", "Ratio", "Must", "Aim"])
    table.samples = results
    for row, (label, unit, must, aim) in ROWS.items():
        ray, ours = best_ray(results[row]), results[row]["xrl"]
        ratio = Ratio(ray, ours)
        verdict = table.verdict(label, f"{must}x", ratio.median >= must)
        table.rows.append(
            [label, spread(ray, unit), spread(ours, unit), str(ratio), verdict, f"{aim}x"]
        )
    label, ray, ours = "CPU use with 32 idle actors", results["idle"]["ray"], results["idle"]["xrl"]
    verdict = table.verdict(label, "under 2%", median(ours) < 0.02)
    table.rows.append([label, spread(ray, "%"), spread(ours, "%"), "", verdict, ""])
    return table


def conditions_table(results: dict[str, Results]) -> Table:
    """The floor is the spinning pair on a quiet machine, and otherwise the quicker pair."""
    columns = ["Condition", "Bare pair", "xrl", "Times the pair's", "Ray over xrl"]
    table = Table("Small calls under each condition", [*columns, "In 1,000s", "To 8", "Must"])
    table.samples = results
    for condition, rows in results.items():
        label, call = conditions.LABELS[condition], rows["call"]
        floor = min(FLOORS[: 1 if condition == "quiet" else 2], key=lambda name: median(call[name]))
        over_floor = Ratio(call["xrl"], call[floor])
        shown = call, rows["batch"], rows["fan_out"]
        ratios = [Ratio(best_ray(row), row["xrl"]) for row in shown]
        if condition == "quiet":
            verdict = table.verdict(label, "4x the pair, aim 2x", over_floor.median <= 4)
        else:
            verdict = table.verdict(label, "10x Ray", ratios[0].median >= 10)
        times = f"{spread(call[floor], 'µs')}, {floor}", spread(call["xrl"], "µs")
        table.rows.append([label, *times, *map(str, (over_floor, *ratios)), verdict])
    return table


def run() -> list[Table]:
    calls = {condition: time_calls(condition) for condition in conditions.LABELS}
    return [quiet_table(time_starts() | calls["quiet"]), conditions_table(calls)]
