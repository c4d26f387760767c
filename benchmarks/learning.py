"""Whether each algorithm, at its default settings, reaches the published scores."""

import os
import statistics
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from benchmarks.isolation import ROOT, measure
from benchmarks.report import Table

SEEDS = (0, 1, 2)


class Task(NamedTuple):
    env: str
    budgets: dict[str, int]  # env steps, by algorithm
    enough: float  # an evaluation that reaches this ends the training
    must: float
    eval_every: int


_QUICK = dict.fromkeys(("ppo", "dqn", "rainbow"), 100_000)
_OTHERS = dict.fromkeys(("a2c", "a3c", "impala", "appo", "apex", "pg", "es", "ars"), 500_000)
TASKS = {
    "CartPole-v1": Task("CartPole-v1", _QUICK | _OTHERS, 500, 475, 5000),
    "Acrobot-v1": Task("Acrobot-v1", {"ppo": 300_000, "dqn": 100_000}, -85, -100, 5000),
    "Pendulum-v1": Task(
        "Pendulum-v1", dict.fromkeys(("sac", "td3", "ddpg"), 20_000), -160, -200, 2000
    ),
    "Two-step game": Task("tests.training.envs:TwoStep", {"qmix": 10_000}, 8, 8, 1000),
}


def run() -> list[Table]:
    cases = [(name, algo) for name, task in TASKS.items() for algo in task.budgets]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:  # nothing here is timed
        runs = dict(zip(cases, pool.map(_train, cases), strict=True))
    columns = ["Task", "Algorithm", "Budget", *(f"Seed {seed}" for seed in SEEDS), "Median", "Must"]
    table = Table("Mean return over 100 episodes, and the steps trained", columns)
    for (name, algo), seeds in runs.items():
        task, median = TASKS[name], statistics.median(each["score"] for each in seeds)
        cells = [f"{each['score']:.0f} at {each['steps'] / 1000:.0f}k" for each in seeds]
        verdict = table.verdict(f"{algo} on {name}", f"{task.must:g}", median >= task.must)
        budget = f"{task.budgets[algo] // 1000}k"
        table.rows.append([name, algo, budget, *cells, f"{median:.0f}", verdict])
        table.samples[f"{algo} on {name}"] = seeds
    _draw(table.samples)
    return [table]


def _train(case: tuple[str, str]) -> Any:
    seeds = measure("benchmarks.learning_workloads", *case)
    print("learning:", *case, [round(each["score"]) for each in seeds], file=sys.stderr, flush=True)
    return seeds


def _draw(samples: dict[str, Any]) -> None:
    from xrl.train.run.plots import draw_curves

    panels = {
        title: {f"seed {seed}": each["curve"] for seed, each in zip(SEEDS, seeds, strict=True)}
        for title, seeds in samples.items()
    }
    draw_curves(ROOT / "benchmarks" / "results" / "learning.png", panels)
