"""PPO's wall time beside Stable-Baselines3's, for the same steps, network and settings."""

import statistics

from benchmarks.isolation import measure
from benchmarks.report import Table, spread

MUST, AIM, REPEATS = 1.5, 3, 3
#: Each side's ways to use the machine. The better of two short runs picks its fastest.
WAYS = {
    "xrl": ("in-process", "2 workers"),
    "sb3": ("DummyVecEnv", "DummyVecEnv, 2 threads", "SubprocVecEnv"),
}
STEPS = {"CartPole-v1": 20_480, "HalfCheetah-v5": 20_480}


def run() -> list[Table]:
    columns = ["Task", "Steps", "xrl", "Stable-Baselines3", "Ratio", "Must", "Aim"]
    table = Table("PPO's wall time", columns)
    for env, steps in STEPS.items():
        trials = {
            side: measure("benchmarks.ppo_workloads", side, env, steps // 5, *ways)
            for side, ways in WAYS.items()
        }
        best = {side: min(times, key=times.get) for side, times in trials.items()}
        seconds: dict[str, list[float]] = {side: [] for side in WAYS}
        for _ in range(REPEATS):
            for side, way in best.items():
                seconds[side].append(
                    measure("benchmarks.ppo_workloads", side, env, steps, way)[way]
                )
        ratio = statistics.median(seconds["sb3"]) / statistics.median(seconds["xrl"])
        cells = [f"{spread(seconds[side], 's')}, {way}" for side, way in best.items()]
        verdict = table.verdict(f"PPO on {env}", f"{MUST}x", ratio >= MUST)
        table.rows.append([env, f"{steps:,}", *cells, f"{ratio:.2f}x", verdict, f"{AIM}x"])
        table.samples[env] = {"trials": trials, "seconds": seconds}
    return [table]
