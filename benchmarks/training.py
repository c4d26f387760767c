"""Training speed beside Stable-Baselines3's, for the same networks, settings and updates."""

import statistics
import sys
import tempfile
import time
from typing import NamedTuple

from benchmarks.isolation import measure
from benchmarks.report import Table, spread

REPEATS = 3
WHOLE_STEPS = 500_000


class Row(NamedTuple):
    algo: str
    env: str
    steps: int  # that are timed, after a warm-up in which xrl compiles
    must: float
    aim: float
    device: str = "cpu"


CPU_ROWS = [
    Row("ppo", "CartPole-v1", 20_480, 4, 8),
    Row("ppo", "HalfCheetah-v5", 20_480, 3, 6),
    Row("dqn", "CartPole-v1", 12_800, 3, 6),
    Row("sac", "HalfCheetah-v5", 640, 1.3, 2),
]
GPU_ROWS = [
    Row("sac", "HalfCheetah-v5", 1920, 4, 8, "cuda"),
    Row("ppo", "ALE/Pong-v5", 24_576, 3, 6, "cuda"),
]


def run() -> list[Table]:
    import torch

    columns = ["Workload", "Steps", "xrl", "Stable-Baselines3", "Ratio", "Must", "Aim"]
    table = Table("Training's wall time", columns)
    for row in CPU_ROWS + (GPU_ROWS if torch.cuda.is_available() else []):
        steady(table, row)
    whole_command(table)
    return [table]


def steady(table: Table, row: Row) -> None:
    """Each side first tries its ways to use the machine, and is then timed in its fastest."""
    with tempfile.TemporaryDirectory() as home:

        def time_ways(side: str, steps: int, *ways: str) -> dict[str, float]:
            arguments = "steady", side, row.algo, row.env, row.device, steps, *ways
            return measure("benchmarks.training_workloads", *arguments, env={"XRL_HOME": home})

        trials = {side: time_ways(side, row.steps // 5) for side in ("xrl", "sb3")}
        best = {side: min(times, key=times.get) for side, times in trials.items()}
        seconds: dict[str, list[float]] = {side: [] for side in best}
        for _ in range(REPEATS):
            for side, way in best.items():
                seconds[side].append(time_ways(side, row.steps, way)[way])
    name = f"{row.algo.upper()} on {row.env}, steady" + ", GPU" * (row.device != "cpu")
    cells = [f"{spread(seconds[side], 's')}, {way}" for side, way in best.items()]
    _add(table, name, row.steps, cells, seconds, row.must, row.aim)
    table.samples[name] = {"trials": trials, "seconds": seconds}


def whole_command(table: Table) -> None:
    """From the interpreter's start to its exit, with default compiling, once for each."""
    seconds = {}
    with tempfile.TemporaryDirectory() as home:
        for label, side in (("cold", "xrl"), ("warm", "xrl"), ("sb3", "sb3")):
            began = time.perf_counter()
            arguments = "whole", side, "ppo", "HalfCheetah-v5", "cpu", WHOLE_STEPS
            measure("benchmarks.training_workloads", *arguments, env={"XRL_HOME": home})
            seconds[label] = [time.perf_counter() - began]
    for cache in ("cold", "warm"):
        pair = {"xrl": seconds[cache], "sb3": seconds["sb3"]}
        name = f"PPO on HalfCheetah-v5, the whole command, {cache} cache"
        _add(table, name, WHOLE_STEPS, [spread(x, "s") for x in pair.values()], pair, 2.5, 5)
        table.samples[name] = pair


def _add(
    table: Table,
    name: str,
    steps: int,
    cells: list[str],
    seconds: dict[str, list[float]],
    must: float,
    aim: float,
) -> None:
    ratio = statistics.median(seconds["sb3"]) / statistics.median(seconds["xrl"])
    verdict = table.verdict(name, f"{must}x", ratio >= must)
    table.rows.append([name, f"{steps:,}", *cells, f"{ratio:.2f}x", verdict, f"{aim}x"])
    print("training:", *table.rows[-1], file=sys.stderr, flush=True)
