"""Vector envs: `make_vec` beside Gymnasium's two, EnvPool, and unconnected processes."""

import sys
from statistics import median

from benchmarks.isolation import measure
from benchmarks.report import Table, spread

# The task, how many envs, and how many times faster than Gymnasium's better one xrl must be.
TASKS = [("CartPole-v1", 64, 1.4), ("HalfCheetah-v5", 16, 1.6), ("ALE/Pong-v5", 8, 1.6)]
CONTENDERS = ["Sync", "Async", "EnvPool", "Ceiling", "xrl"]
RUNS = 3


def run() -> list[Table]:
    table = Table("Env steps a second", ["Task", *CONTENDERS, "Ratio", "Must", "Of the ceiling"])
    for task, count, must in TASKS:
        print(f"envs: {task}", file=sys.stderr)
        rates: dict[str, list[float]] = {name: [] for name in CONTENDERS}
        for name in CONTENDERS * RUNS:
            rates[name] += measure("benchmarks.env_workloads", name, task, count)
        middle = {name: median(values) for name, values in rates.items()}
        ratio = middle["xrl"] / max(middle["Sync"], middle["Async"])
        table.samples[task] = rates
        table.rows.append(
            [
                f"`{task}` x {count}",
                *(spread(rates[name], "k") for name in CONTENDERS),
                f"{ratio:.2f}x",
                table.verdict(task, f"{must}x", ratio >= must),
                f"{middle['xrl'] / middle['Ceiling']:.0%}",
            ]
        )
    return [table]
