"""Many runs over a grid of settings and seeds.

Each trial trains in an actor. Its run, which writes the files, stays on a thread of the caller's,
so the cluster needs no shared disk.
"""

import itertools
import math
import os
import re
import shutil
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple

import xrl
from xrl.train import catalog
from xrl.train.config.checks import checked, chosen, merged, nearest
from xrl.train.config.fields import SCORE, Count, RunConfig, Whole
from xrl.train.learning.recipe import Recipe
from xrl.train.run import checkpoints, plots
from xrl.train.run.checkpoints import Checkpoint, log
from xrl.train.run.folder import RunFolder, checked_path, read_metrics
from xrl.train.run.live import LiveRun
from xrl.train.run.loop import Run, checked_limits
from xrl.train.run.results import Episode, Result, Round
from xrl.train.run.signals import Signals
from xrl.train.run.state import RunState
from xrl.train.spec import RunSpec
from xrl.train.training import InitFrom, Training, prepare_in
from xrl.utils import CSVLogger
from xrl.utils._atomic_write import atomic_write

_PARTS = {"model", "policies", "policy_for", "eval_env", "init_from"}
_MOST_TRIALS = 10_000
_SHOWN = ("timesteps_total", "time_total_s", "episode_reward_mean", SCORE)
_SAVE_TIMEOUT = 20.0  # seconds for all trials to save, after a signal


class _Trial(NamedTuple):
    name: str
    settings: dict[str, Any]
    spec: RunSpec
    about: dict[str, Any]
    folder: RunFolder | None


@xrl.remote_class
class Trial(Training):
    def pack(self, memories: bool) -> bytes:
        return checkpoints.packed(lambda folder: self.write(folder, memories))

    def unpack(self, data: bytes) -> None:
        with checkpoints.unpacked(data) as folder:
            self.read(Checkpoint(folder))


class _RemoteTrial:
    """A `Trial` actor, as the trainable of a run."""

    def __init__(self, trial: _Trial, options: dict[str, Any]) -> None:
        self.about = trial.about
        self.actor: Any = xrl.options(Trial, wait=False, **options)(trial.spec, trial.about)

    def round(self, steps: int) -> Round:
        done: Round = self.actor.round(steps).get()
        return done

    def evaluate(
        self, steps: int, seeds: list[int], explore: bool, seconds: float
    ) -> list[Episode]:
        return list(self.actor.evaluate(steps, seeds, explore, seconds).get())

    def write(self, folder: Path, memories: bool) -> None:
        with checkpoints.unpacked(self.actor.pack(memories).get()) as files:
            shutil.copytree(files, folder, copy_function=_copy, dirs_exist_ok=True)

    def read(self, checkpoint: Checkpoint) -> None:
        data = checkpoints.packed(
            lambda to: shutil.copytree(checkpoint.path, to, dirs_exist_ok=True)
        )
        self.actor.unpack(data).get()

    def close(self) -> None:
        try:
            with suppress(xrl.RemoteError, xrl.ResourceError, TimeoutError):
                self.actor.close().get(timeout=10)
        finally:
            xrl.kill(self.actor)


def _copy(source: str, target: str) -> None:
    with open(source, "rb") as old, atomic_write(target) as new:  # which also syncs it
        shutil.copyfileobj(old, new)


def sweep(
    algo: str | type[Recipe],
    env: Any,
    config: Any = None,
    *,
    grid: Mapping[str, Iterable[Any]] | None = None,
    seeds: int | Iterable[int] = 1,
    steps: float | None = None,
    run_dir: str | os.PathLike[str] | None = None,
    seconds: float | None = None,
    reward: float | None = None,
    resume: bool = False,
    on_result: Callable[[str, Result], None] | None = None,
    **parts: Any,
) -> list[Result]:
    """Train each combination in `grid` with each seed, as many at once as the cluster has room for.

    `seeds` is a list, or how many from the config's own. `on_result(trial, result)` hears of each
    iteration, on the trial's thread. `parts` are `Trainer`'s `model`, `policies`, `policy_for`,
    `eval_env` and `init_from`. Gives a row for each trial; one that failed says why under "error".
    """
    home = checked_path(run_dir, resume)
    if unknown := parts.keys() - _PARTS:
        raise TypeError(nearest("argument of sweep", unknown.pop(), _PARTS))
    if home and (home / "meta.json").exists():
        raise FileExistsError(f"{home} holds a single run. Give the sweep another folder.")
    if home and not resume and (home / "results.csv").exists():
        raise FileExistsError(
            f"{home} already holds a sweep. Go on with it by --resume or resume=True, "
            "or choose another folder."
        )
    init_from = parts.pop("init_from", None)
    source = None if init_from is None else InitFrom(init_from)
    trials, given = [], chosen(catalog.find(algo).Config, config)
    for name, settings in _combinations(grid or {}, seeds, given.get("seed", 0)).items():
        folder = RunFolder(home / name, resume) if home else None
        spec, about = prepare_in(folder, algo, env, merged(given, settings), source, **parts)
        checked_limits(steps, seconds, reward, spec.config)
        if spec.env.instance is not None or spec.eval_env.instance is not None:
            raise ValueError("Trials cannot share a vector env. Give a function that makes one.")
        trials.append(_Trial(name, settings, spec, about, folder))
    slots, options = _capacity([trial.spec.config for trial in trials])
    running: set[_RemoteTrial] = set()

    def train(trial: _Trial) -> Result:
        signals.check()
        if result := _finished(trial, *checked_limits(steps, seconds, reward, trial.spec.config)):
            return result

        def emit(event: str, result: Result) -> None:
            if on_result and event == "on_iteration":
                on_result(trial.name, result)

        live = LiveRun(f"{home.absolute().name}/{trial.name}" if home else trial.name)
        with live.activated(), ExitStack() as stack:
            running.add(trainable := _RemoteTrial(trial, options))
            stack.callback(running.discard, trainable)
            stack.callback(trainable.close)
            run = Run(RunState(trainable, trial.spec.config, trial.folder, emit), live)
            stack.callback(run.close)
            run.saver.resume()
            left = None if seconds is None else max(float(seconds) - run.state.at.seconds, 0)
            return run.fit(steps, left, reward, signals)

    def row(trial: _Trial) -> Result:
        result, problem = {}, None
        try:
            result = train(trial)
        except Exception as error:
            problem = f"{type(error).__name__}: {getattr(error, 'cause', None) or error}"
            log.warning("The trial %s failed, and the others go on. %s", trial.name, error)
        shown = {key: result.get(key) for key in _SHOWN}
        return {"trial": trial.name, **trial.settings, **shown, "error": problem}

    with Signals(_SAVE_TIMEOUT) as signals, ThreadPoolExecutor(slots, "xrl-trial") as pool:
        futures = [pool.submit(row, trial) for trial in trials]
        try:
            # In short waits: a signal that reaches another thread would not end a long one.
            while wait(futures, 0.2).not_done:
                pass
        finally:
            for trainable in list(running):
                xrl.kill(trainable.actor)
        rows = [future.result() for future in futures]
    if home:
        _write_summary(home, rows, plots.title_of(trials[0].about))
    return rows


def _combinations(grid: Mapping[str, Any], seeds: Any, first_seed: Any) -> dict[str, Any]:
    """Each trial's settings, under a name that is fit for a folder."""
    if "seed" in grid:
        raise ValueError("Give the seeds as seeds=, not in the grid.")
    if not isinstance(seeds, Iterable):
        first = checked("seed", first_seed, Whole)
        seeds = range(first, first + checked("seeds", seeds, Count))
    axes = {}
    for key, values in {**grid, "seed": seeds}.items():
        if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
            raise TypeError(f"A sweep takes a list of values for {key}, not {values!r:.80}.")
        axes[key] = list(itertools.islice(values, _MOST_TRIALS + 1))
    if not 0 < math.prod(map(len, axes.values())) <= _MOST_TRIALS:
        raise ValueError(f"A sweep has from 1 to {_MOST_TRIALS:,} trials. Change grid or seeds.")
    trials = {}
    for values in itertools.product(*axes.values()):
        settings = dict(zip(axes, values, strict=True))
        words = [f"{key}={value}" for key, value in settings.items()]
        name = ",".join(
            re.sub(r"[^\w.=+-]+", "_", word, flags=re.ASCII).strip("_") for word in words
        )
        name = base = name if len(name) <= 200 else f"{name[:170]},{words[-1]}"
        for copy in itertools.count(2):
            if name not in trials:
                break
            name = f"{base},{copy}"
        trials[name] = settings
    return trials


def _capacity(configs: list[RunConfig]) -> tuple[int, dict[str, Any]]:
    """How many trials can run at once with their samplers, and the options for a trial's actor."""
    workers = xrl.cluster_status()["workers"]
    free = sum(worker["vacant_cpus"] for worker in workers)
    each = 1 + max(c.num_workers * c.worker_options.get("n_cpu", 1) for c in configs)
    slots, on_gpu = int(free // each), any(c.device.startswith("cuda") for c in configs)
    if on_gpu:
        slots = min(slots, int(sum(worker["vacant_gpus"] for worker in workers)))
    for config in configs:
        resources = config.worker_options.get("resources") if config.num_workers else None
        xrl.remote_class(resources=resources)  # refuses what makes no sense
        for name, amount in (resources or {}).items():
            vacant = sum(worker["vacant_resources"].get(name, 0) for worker in workers)
            if amount:
                slots = min(slots, int(vacant / (amount * config.num_workers)))
    # Where there is no room for even one, the learner leaves its CPU to its samplers.
    return max(slots, 1), {"n_cpu": int(free >= each), "n_gpu": int(on_gpu)}


def _finished(trial: _Trial, steps: float, seconds: float, reward: float) -> Result | None:
    if not trial.folder or not checkpoints.in_run(trial.folder.path):
        return None
    checkpoint = checkpoints.load(trial.folder.path, lambda found: found)
    result = checkpoint.counters["result"]
    score = result.get(SCORE)
    is_over = result and (result["timesteps_total"] >= steps or result["time_total_s"] >= seconds)
    if not is_over and (score is None or score < reward):
        return None
    checkpoint.check_same_run(trial.about)
    return dict(result)


def _write_summary(home: Path, rows: list[Result], title: str) -> None:
    table = CSVLogger(home / "results.csv")
    try:
        for row in rows:
            table.log_dict(row)
    finally:
        table.close()
    curves = {row["trial"]: read_metrics(home / row["trial"]) for row in rows}
    plots.draw_curves(home / "curve.png", {title: curves})
