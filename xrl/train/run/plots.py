"""Learning curves, and films of a policy."""

import dataclasses
import math
import threading
from pathlib import Path
from typing import Any

from xrl.train.extras import need
from xrl.train.nets.base import Net
from xrl.train.run.results import Result
from xrl.train.sampling.collector import EnvSlot, RolloutCollector
from xrl.train.spec import RunSpec
from xrl.utils._atomic_write import atomic_write

_MOST_FRAMES, _WIDEST = 1000, 480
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


def film(path: Path, plan: RunSpec, nets: dict[str, Net]) -> None:
    """A GIF of one episode, or of its first 1,000 steps."""
    pillow = need("PIL.Image")
    kwargs = {**plan.config.env_config, "render_mode": "rgb_array"}
    make = plan.eval_env.with_config(dataclasses.replace(plan.config, env_config=kwargs))
    try:
        table = EnvSlot(make(min(plan.config.max_episode_len or _MOST_FRAMES, _MOST_FRAMES)))
    except TypeError as error:
        raise ValueError(f"A video needs an env that takes render_mode: {error}") from error
    arena, env, frames = RolloutCollector(nets, plan.policy_for, [], None), table.game.env, []
    try:
        with arena.acting(False, 0):
            arena.begin(table, plan.config.seed, 0)
            while table.waiting:
                if getattr(picture := env.render(), "ndim", 0) < 2:
                    raise ValueError("A video needs an env that renders as 'rgb_array'.")
                frames.append(pillow.fromarray(picture))
                frames[-1].thumbnail((_WIDEST, _WIDEST))
                arena.step([table])
    finally:
        env.close()
    delay = max(1000 // env.metadata.get("render_fps", 30), 20)  # browsers slow any shorter one
    with atomic_write(path) as file:
        frames[0].save(file, "GIF", save_all=True, append_images=frames[1:], duration=delay, loop=0)
