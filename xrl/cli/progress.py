"""What `xrl train` shows while it runs, and the tables of a sweep and of `xrl compare`."""

import time
from datetime import timedelta
from typing import Any

from rich import progress
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

_LINE_EVERY = 10.0  # seconds, where the output is a file and cannot have a bar


def _number(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.1f}" if abs(value) >= 10 else f"{value:.3g}"
    return "-" if value is None else str(value)


def describe(result: dict[str, Any]) -> str:
    parts = [f"step {result.get('timesteps_total', 0):,}"]
    parts.append(f"return {_number(result.get('episode_reward_mean'))}")
    if (score := result.get("evaluation/episode_reward_mean")) is not None:
        parts.append(f"evaluation {_number(score)}")
    return "  ".join([*parts, f"{result.get('steps_per_s', 0):,.0f} steps/s"])


class Bars:
    """One bar for each run. It is also a trainer's hook."""

    def __init__(self, steps: float | None, seconds: float | None) -> None:
        self._seconds = seconds
        self._starts: dict[str, tuple[float, int]] = {}
        self._steps, self._console = steps, Console(stderr=True)
        self._tasks: dict[str, progress.TaskID] = {}
        self._scores: dict[str, dict[str, Any]] = {}
        self._printed: dict[str, float] = {}
        self._bars = progress.Progress(
            progress.BarColumn(20),
            progress.TextColumn("{task.description}", markup=False),
            console=self._console,
            disable=not self._console.is_terminal,
            refresh_per_second=2,
        )

    def __enter__(self) -> "Bars":
        if self._console.is_terminal:
            self._bars.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._console.is_terminal:
            self._bars.stop()

    def on_iteration(self, trainer: object, result: dict[str, Any]) -> None:
        self.show("", result)

    def show(self, name: str, result: dict[str, Any]) -> None:
        known = self._scores[name] = {**self._scores.get(name, {}), **result}
        steps, now = result["timesteps_total"], time.monotonic()
        began, first = self._starts.setdefault(name, (now, steps))
        rate = (steps - first) / (now - began) if steps > first else result["steps_per_s"]
        left = [(self._steps - steps) / rate] if self._steps and rate else []
        left += [self._seconds - (now - began)] if self._seconds else []
        text = f"{name}  {describe(known)}".strip()
        text += f"  {timedelta(seconds=round(max(min(left), 0)))} left" if left else ""
        if name not in self._tasks:
            self._tasks[name] = self._bars.add_task(text, total=self._steps)
        self._bars.update(self._tasks[name], description=text, completed=steps)
        if not self._console.is_terminal and now >= self._printed.get(name, 0):
            self._printed[name] = now + _LINE_EVERY
            self._console.out(text, highlight=False)


def print_table(rows: list[dict[str, Any]]) -> None:
    titles = {
        "timesteps_total": "steps",
        "time_total_s": "seconds",
        "episode_reward_mean": "return",
        "evaluation/episode_reward_mean": "evaluation",
    }
    keys = [key for key in rows[0] if key != "trial" and any(r[key] is not None for r in rows)]
    table = Table(*(Column(Text(titles.get(key, key)), overflow="fold") for key in keys), box=None)
    for row in rows:
        table.add_row(
            *(Text(_number(row[key]) if key in titles else str(row[key])) for key in keys)
        )
    Console().print(table)


def print_groups(groups: list[Any], metric: str) -> None:
    """As a Markdown table, whose rows are never folded."""
    from xrl.train.run.groups import estimate, interquartile_mean, mean

    rows = [["Env", "Settings", "Seeds", "Steps", "Interquartile mean", "Mean"]]
    for env, label, steps, values in groups:
        rows.append([env, label, str(len(values)), f"{steps[-1]:,.0f}"])
        for statistic in (interquartile_mean, mean):
            middle, low, high = (_number(float(x)) for x in estimate(statistic, values[:, -1]))
            rows[-1].append(middle + f" ({low} to {high})" * (len(values) > 1))
    rows = [[cell.replace("|", "\\|") for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in [rows[0], ["-" * width for width in widths], *rows[1:]]:
        print("|", " | ".join(map(str.ljust, row, widths)), "|")
    print(f"\nThe last {metric}, with 95% bootstrap intervals over the seeds.")
