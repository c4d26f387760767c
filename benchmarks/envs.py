"""Vector envs: `make_vec` beside Gymnasium's two, EnvPool, a bare loop and the ceiling."""

from statistics import median

from benchmarks import conditions
from benchmarks.paired import Results, alternate
from benchmarks.report import Ratio, Table, spread

# The task, how many envs, and how many times faster than Gymnasium's better one xrl must be.
TASKS = [("CartPole-v1", 64, 1.4), ("HalfCheetah-v5", 16, 1.6), ("ALE/Pong-v5", 8, 1.6)]
CONTENDERS = ["Sync", "Async", "EnvPool", "Ceiling", "Bare loop", "xrl"]
ADDED = ("bursts", "syscalls", "one_core")


def time_steps(names: list[str], task: str, count: int, condition: str) -> Results:
    return alternate("benchmarks.env_workloads", names, task, count, conditions.argument(condition))


def run() -> list[Table]:
    quiet = Table("Env steps a second", ["Task", *CONTENDERS, "Ratio", "Of the ceiling", "Must"])
    columns = ["Task", "Condition", "Over Sync", "Over the bare loop", "Must"]
    added = Table("`make_vec` under each condition", columns)

    def add_condition(task: str, label: str, times: dict[str, list[float]], must: bool) -> None:
        sync, bare = (Ratio(times[name], times["xrl"]) for name in ("Sync", "Bare loop"))
        verdict = added.verdict(f"{task}: {label}", "0.9x", bare.median >= 0.9) if must else ""
        added.rows.append([f"`{task}`", label, str(sync), str(bare), verdict])
        added.samples[f"{task}: {label}"] = times

    for task, count, must in TASKS:
        results = time_steps(CONTENDERS, task, count, "quiet")
        times = quiet.samples[task] = results["step"]
        peer = min(times["Sync"], times["Async"], key=median)
        ratio, of_ceiling = Ratio(peer, times["xrl"]), Ratio(times["Ceiling"], times["xrl"])
        verdict = quiet.verdict(task, f"{must}x", ratio.median >= must)
        if ratio.median < must and Ratio(peer, times["Bare loop"]).median < must:
            verdict += ", and by the bare loop too: repeat the run"
        rates = [spread([1 / seconds for seconds in times[name]], "k") for name in CONTENDERS]
        quiet.rows.append(
            [f"`{task}` x {count}", *rates, str(ratio), f"{of_ceiling.median:.0%}", verdict]
        )
        add_condition(task, conditions.LABELS["quiet"], times, False)
        add_condition(task, "A policy between steps", results["policy"], False)
        for condition in ADDED:
            results = time_steps(["Sync", "Bare loop", "xrl"], task, count, condition)
            add_condition(task, conditions.LABELS[condition], results["step"], True)
    return [quiet, added]
