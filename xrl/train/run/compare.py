"""Reads run folders, and groups those that differ only in their seeds."""

import json
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from xrl.train.config.checks import nearest
from xrl.train.config.fields import SCORE
from xrl.train.run.folder import read_metrics
from xrl.train.run.groups import TRAINING_RETURN, Group

_POINTS = 200  # the most in a curve
#: Settings that say where a run is and what it keeps, and not what it learns.
_INCIDENTAL = {"seed", "device", "threads", "compile", "worker_options", "max_restarts"}
_INCIDENTAL |= {"checkpoint_every_s", "keep_checkpoints", "checkpoint_memory", "step_timeout"}


class _Run(NamedTuple):
    path: Path
    env: str
    algo: str
    seed: Any
    settings: dict[str, str]
    results: list[dict[str, Any]]


def compare(paths: Iterable[Path], metric: str | None) -> tuple[list[Group], str]:
    """The groups, and their metric: by default the evaluations' return, if every run has any."""
    runs = [_read(folder) for folder in dict.fromkeys(f for p in paths for f in _run_folders(p))]
    metric = metric or (SCORE if all(_curve(run, SCORE) for run in runs) else TRAINING_RETURN)
    grouped = defaultdict(list)
    for run in runs:
        if not _curve(run, metric):
            known = {key for row in run.results for key, value in row.items() if value is not None}
            problem = nearest("result", metric, known) if known else "It has no results yet."
            raise ValueError(f"{run.path} cannot be compared. {problem}")
        grouped[run.env, run.algo, frozenset(run.settings.items())].append(run)
    firsts = [members[0] for members in grouped.values()]
    groups = [_group(members, _label(members[0], firsts), metric) for members in grouped.values()]
    return sorted(groups, key=lambda group: group[:2]), metric


def _run_folders(path: Path) -> list[Path]:
    """The run at `path`, or else those below it, such as a sweep's."""
    own = path / "metrics.jsonl"
    files = [own] if own.exists() else sorted(path.rglob(own.name))
    if not (found := [file.parent.resolve() for file in files]):
        raise ValueError(f"There is no run in {path}. Give run folders, or folders that hold them.")
    return found


def _read(folder: Path) -> _Run:
    try:
        about = json.loads((folder / "config.json").read_bytes())
        env = about.get("env_id") or about["env"] or "no env"
        algo = about.get("algo") or about["agent"]
    except (FileNotFoundError, ValueError, KeyError, AttributeError) as error:
        raise ValueError(f"{folder} cannot be compared: its config.json is not a run's.") from error
    config = about.get("config", {"seed": about.get("seed")})
    settings = {key: about.get(key) for key in ("model", "policies", "policy_for", "eval_env")}
    settings["fine_tuned"] = bool(about.get("init_from"))
    for key in config.keys() - _INCIDENTAL:
        inner = config[key] if isinstance(config[key], dict) else {"": config[key]}
        settings |= {f"{key}.{name}".rstrip("."): value for name, value in inner.items()}
    texts = {
        key: value if type(value) is str else json.dumps(value) for key, value in settings.items()
    }
    return _Run(folder, env, algo, config["seed"], texts, read_metrics(folder))


def _curve(run: _Run, metric: str) -> list[tuple[int, float]]:
    return [(r["timesteps_total"], r[metric]) for r in run.results if r.get(metric) is not None]


def _label(run: _Run, firsts: list[_Run]) -> str:
    peers = [other for other in firsts if (other.env, other.algo) == (run.env, run.algo)]
    differing = [
        f"{key}={value}"
        for key, value in sorted(run.settings.items())
        if any(other.settings.get(key) != value for other in peers)
    ]
    return " ".join([run.algo, *differing])


def _group(runs: list[_Run], label: str, metric: str) -> Group:
    """Its curves cover the steps that all its runs have."""
    by_seed: dict[Any, _Run] = {}
    for run in runs:
        if (other := by_seed.setdefault(run.seed, run)) is not run:
            raise ValueError(
                f"{other.path} and {run.path} have the same settings and the same seed, so they "
                "are not independent. Leave one out."
            )
    curves = [np.array(_curve(run, metric), float).T for run in runs]
    first, last = max(x[0] for x, _ in curves), min(x[-1] for x, _ in curves)
    if first > last:
        short = min(runs, key=lambda run: _curve(run, metric)[-1][0]).path
        raise ValueError(
            f"{short} ends at step {last:,.0f}, before another seed's first {metric}. Resume it, "
            "or leave it out."
        )
    steps = np.linspace(first, last, min(max(len(x) for x, _ in curves), _POINTS))
    steps[-1] = last
    return Group(runs[0].env, label, steps, np.array([np.interp(steps, *xy) for xy in curves]))
