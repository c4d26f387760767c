"""Learning curves."""

import math
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from xrl.train.config.fields import SCORE
from xrl.train.extras import need
from xrl.train.run.groups import TRAINING_RETURN, Group, estimate, interquartile_mean
from xrl.train.run.results import Result
from xrl.utils._atomic_write import atomic_write

_drawing = threading.RLock()  # matplotlib's fonts are shared by all threads


def title_of(about: dict[str, Any]) -> str:
    return f"{about.get('algo') or about['agent']} on {about['env'] or 'a dataset'}"


def draw_curves(path: Path, panels: dict[str, dict[str, list[Result]]]) -> None:
    """A panel for each title, and in it each labelled run. Evaluations are the dots."""
    with _panels(path, panels, "mean return") as all_axes:
        for axes, runs in zip(all_axes, panels.values(), strict=True):
            for index, (label, results) in enumerate(runs.items()):
                colour = f"C{index}"
                axes.plot(*_points(results, ""), color=colour, label=label or "training")
                dots = None if label else "evaluation"
                axes.plot(*_points(results, "evaluation/"), ".", color=colour, label=dots)


def draw_groups(path: Path, groups: list[Group], metric: str) -> None:
    """A panel for each env, with each group's interquartile mean and a band for its interval."""
    envs = [*dict.fromkeys(group.env for group in groups)]
    labels = [*dict.fromkeys(group.label for group in groups)]
    names = {SCORE: "evaluation return", TRAINING_RETURN: "training return"}
    with _panels(path, envs, names.get(metric, metric)) as all_axes:
        for env, label, steps, values in groups:
            axes, index = all_axes[envs.index(env)], labels.index(label)
            middle, low, high = estimate(interquartile_mean, values)
            seeds = f"{len(values)} seed{'s' * (len(values) > 1)}"
            style = "o" if len(steps) == 1 else ("-", "--", ":")[index // 10 % 3]
            axes.plot(steps, middle, style, color=f"C{index}", label=f"{label} ({seeds})")
            axes.fill_between(steps, low, high, color=f"C{index}", alpha=0.2, linewidth=0)


@contextmanager
def _panels(path: Path, titles: Collection[str], quantity: str) -> Iterator[list[Any]]:
    """Gives axes for each title, and then saves the figure in the format of the path's suffix."""
    # Publishers refuse matplotlib's default of Type 3 fonts. Users' text is not mathematics.
    style = {"pdf.fonttype": 42, "text.parse_math": False, "axes.grid": True, "grid.alpha": 0.3}
    with _drawing, need("matplotlib").rc_context(style):
        columns = min(len(titles), 4)
        rows = math.ceil(len(titles) / columns)
        size = (6, 3.5) if len(titles) == 1 else (3.5 * columns, 2.7 * rows)
        figure = need("matplotlib.figure").Figure(size, layout="constrained")
        for place, title in enumerate(titles, 1):
            axes = figure.add_subplot(rows, columns, place, xlabel="steps", ylabel=quantity)
            axes.set_title(title)
            axes.xaxis.set_major_formatter(need("matplotlib.ticker").EngFormatter(sep=""))
        yield figure.axes
        for axes in figure.axes:
            if len(axes.get_legend_handles_labels()[1]) <= 12:
                axes.legend(fontsize="small")
        with atomic_write(path) as file:
            figure.savefig(file, format=path.suffix[1:].lower())


def _points(results: list[Result], prefix: str) -> tuple[list[Any], list[Any]]:
    key = f"{prefix}episode_reward_mean"
    known = [result for result in results if result.get(key) is not None]
    return [result["timesteps_total"] for result in known], [result[key] for result in known]
