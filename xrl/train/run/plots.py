"""Learning curves."""

import math
import threading
from pathlib import Path
from typing import Any

from xrl.train.extras import need
from xrl.train.run.results import Result
from xrl.utils._atomic_write import atomic_write

_drawing = threading.Lock()  # matplotlib's fonts are shared by all threads


def draw_curves(path: Path, panels: dict[str, dict[str, list[Result]]]) -> None:
    """A panel for each title, and in it each labelled run. Evaluations are the dots."""
    with _drawing:
        columns = min(len(panels), 4)
        rows = math.ceil(len(panels) / columns)
        size = (6, 3.5) if len(panels) == 1 else (3.5 * columns, 2.5 * rows)
        figure = need("matplotlib.figure").Figure(size, layout="constrained")
        for place, (title, runs) in enumerate(panels.items(), 1):
            axes = figure.add_subplot(
                rows, columns, place, xlabel="env steps", ylabel="mean return"
            )
            axes.set_title(title, parse_math=False)
            axes.xaxis.set_major_formatter(need("matplotlib.ticker").EngFormatter(sep=""))
            axes.grid(alpha=0.3)
            for index, (label, results) in enumerate(runs.items()):
                colour = f"C{index}"
                axes.plot(*_points(results, ""), color=colour, label=label or "training")
                dots = None if label else "evaluation"
                axes.plot(*_points(results, "evaluation/"), ".", color=colour, label=dots)
            for text in axes.legend(fontsize="small").get_texts() if len(runs) <= 12 else ():
                text.set_parse_math(False)
        with atomic_write(path) as file:
            figure.savefig(file, format="png")


def _points(results: list[Result], prefix: str) -> tuple[list[Any], list[Any]]:
    key = f"{prefix}episode_reward_mean"
    known = [result for result in results if result.get(key) is not None]
    return [result["timesteps_total"] for result in known], [result[key] for result in known]
