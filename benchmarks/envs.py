"""Vector envs: `make_vec` beside Gymnasium's two, EnvPool, a bare loop and the ceiling."""

from statistics import median

from benchmarks import conditions
from benchmarks.paired import Results, alternate
from benchmarks.report import Ratio, Table, spread

# The task, how many envs, and how many times faster than Gymnasium's better one xrl must be.
TASKS = [("CartPole-v1", 64, 1.4), ("HalfCheetah-v5", 16, 1.6), ("ALE/Pong-v5", 8, 1.6)]
OURS = ["xrl", "caller_steps"]
CONTENDERS = ["Sync", "Async", "EnvPool", "Ceiling", "Bare loop", *OURS]
ADDED = ("bursts", "syscalls", "one_core")


def time_steps(names: list[str], task: str, count: int, condition: str) -> Results:
    return alternate("benchmarks.env_workloads", names, task, count, conditions.argument(condition))


def run() -> list[Table]:
    """The musts beside Gymnasium are for the default settings.

    The one beside the bare loop is for `caller_steps`, which gives up the same protection.
    """
    columns = ["Task", *CONTENDERS, *(f"{name}: ratio" for name in OURS), "Of the ceiling", "Must"]
    quiet = Table("Env steps a second", columns)
    pairs = [(name, peer) for peer in ("Sync", "Bare loop") for name in OURS]
    columns = ["Task", "Condition", *(f"{name} over {peer}" for name, peer in pairs), "Must"]
    added = Table("`make_vec` under each condition", columns)

    def add_condition(task: str, label: str, times: dict[str, list[float]], must: bool) -> None:
        ratios = [Ratio(times[peer], times[name]) for name, peer in pairs]
        verdict = (
            added.verdict(f"{task}: {label}", "0.9x", ratios[-1].median >= 0.9) if must else ""
        )
        added.rows.append([f"`{task}`", label, *map(str, ratios), verdict])
        added.samples[f"{task}: {label}"] = times

    for task, count, must in TASKS:
        results = time_steps(CONTENDERS, task, count, "quiet")
        times = quiet.samples[task] = results["step"]
        peer = min(times["Sync"], times["Async"], key=median)
        ratios = [Ratio(peer, times[name]) for name in OURS]
        of_ceiling = ", ".join(f"{Ratio(times['Ceiling'], times[n]).median:.0%}" for n in OURS)
        verdict = quiet.verdict(task, f"{must}x", ratios[0].median >= must)
        if ratios[0].median < must and Ratio(peer, times["Bare loop"]).median < must:
            verdict += ", and by the bare loop too: repeat the run"
        rates = [spread([1 / seconds for seconds in times[name]], "k") for name in CONTENDERS]
        quiet.rows.append([f"`{task}` x {count}", *rates, *map(str, ratios), of_ceiling, verdict])
        add_condition(task, conditions.LABELS["quiet"], times, False)
        add_condition(task, "A policy between steps", results["policy"], False)
        for condition in ADDED:
            results = time_steps(["Sync", "Bare loop", *OURS], task, count, condition)
            add_condition(task, conditions.LABELS[condition], results["step"], True)
    return [quiet, added]
