"""The score of each algorithm's last policy, at default settings, after its whole budget.

`python -m benchmarks.learning ppo:Hopper-v5 ...` trains only those rows. Runs are kept in
results/scores/, and go on from their checkpoints. Delete one to train it afresh.
"""

import os
import statistics
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from benchmarks.isolation import ROOT, measure
from benchmarks.report import Table

SEEDS = (0, 1, 2)
RUNS = ROOT / "benchmarks" / "results" / "scores"


class Row(NamedTuple):
    algo: str
    task: str
    steps: int
    must: float

    @property
    def name(self) -> str:
        return f"{self.algo}:{self.task}"


ENVS = {"simple_spread": "mpe2.simple_spread.simple_spread:parallel_env"}
ROWS = [
    Row("ppo", "HalfCheetah-v5", 1_000_000, 3000),
    Row("ppo", "Hopper-v5", 1_000_000, 2200),
    Row("ppo", "Walker2d-v5", 1_000_000, 2300),
    Row("sac", "HalfCheetah-v5", 100_000, 4500),
    Row("ppo", "LunarLander-v3", 1_000_000, 200),
    Row("dqn", "LunarLander-v3", 100_000, 150),
    Row("ppo", "Pendulum-v1", 100_000, -220),
    *(Row(algo, "Pendulum-v1", 20_000, -200) for algo in ("sac", "td3", "ddpg")),
    Row("dqn", "MountainCar-v0", 120_000, -130),
    *(Row(algo, "CartPole-v1", 100_000, 475) for algo in ("ppo", "dqn")),
    *(Row(algo, "CartPole-v1", 500_000, 475) for algo in ("a2c", "impala", "appo")),
    Row("ppo", "simple_spread", 500_000, -66),  # an untrained team gets about -76
]


def run(rows: Sequence[Row] = ROWS) -> list[Table]:
    cases = [(row, seed) for row in rows for seed in SEEDS]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:  # nothing here is timed
        scores = dict(zip(cases, pool.map(_train, cases), strict=True))
    columns = ["Task", "Algorithm", "Steps", *(f"Seed {seed}" for seed in SEEDS), "Median", "Must"]
    table = Table("The last policy's mean return over 30 episodes", columns)
    for row in rows:
        table.samples[row.name] = seeds = [scores[row, seed] for seed in SEEDS]
        median = statistics.median(seeds)
        verdict = table.verdict(row.name, f"{row.must:,g}", median >= row.must)
        cells = [f"{score:,.0f}" for score in (*seeds, median)]
        table.rows.append([row.task, row.algo, f"{row.steps:,}", *cells, verdict])
    _draw(rows)
    return [table]


def _train(case: tuple[Row, int]) -> Any:
    row, seed = case
    arguments = row.algo, ENVS.get(row.task, row.task), row.steps, seed, _folder(row, seed)
    score = measure("benchmarks.learning_workloads", *arguments, env={"XRL_HOME": str(RUNS)})
    print(f"learning: {row.name}, seed {seed}: {score:.0f}", file=sys.stderr, flush=True)
    return score


def _folder(row: Row, seed: int) -> Any:
    return RUNS / row.task / row.algo / f"seed={seed}"


def _draw(rows: Sequence[Row]) -> None:
    from xrl.train.run.folder import read_metrics
    from xrl.train.run.plots import draw_curves

    panels = {
        f"{row.algo} on {row.task}": {f"seed {s}": read_metrics(_folder(row, s)) for s in SEEDS}
        for row in rows
    }
    draw_curves(RUNS.with_name("learning.png"), panels)


if __name__ == "__main__":
    known = {row.name: row for row in ROWS}
    if unknown := set(sys.argv[1:]) - known.keys():
        sys.exit(f"There is no row {unknown.pop()!r}. There are: {' '.join(known)}")
    (result,) = run([known[name] for name in sys.argv[1:] or known])
    print(result.markdown())
    sys.exit(bool(result.misses))
