"""`xrl train`, `eval`, `export`, `compare` and `record`. They import torch only once they run."""

import json
import os
import shlex
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import click

from xrl.cli import params
from xrl.utils._extras import install_command

_PLAYERS = "random", "keyboard"
_NUMBER: dict[str, Any] = {"metavar": "N", "type": float}
_set = click.option(
    "--set", "changes", metavar="KEY=VALUE", multiple=True, help="One setting, such as lr=3e-4."
)
_model = click.option("--model", metavar="MODULE:NAME", help="Your own network.")
_algo = click.option(
    "--algo", metavar="MODULE:NAME", help="The run's recipe, if it was in a script."
)
_wrapper = click.option(
    "--wrapper", "wrappers", metavar="MODULE:NAME", multiple=True, help="Wrap each env in this."
)
_checkpoint = click.option(
    "--checkpoint", metavar="NAME", help="best, latest or step_N. [default: latest]"
)
_run = click.argument("path", type=click.Path(exists=True, path_type=Path))
_FILE = click.Path(dir_okay=False, path_type=Path)
_address = click.option(
    "--address", metavar="HOST:PORT", callback=params.address, help="A cluster for the actors."
)


@click.command()
@click.argument("algo")
@click.argument("env", required=False)
@click.option("--steps", **_NUMBER, help="Stop at this many env steps in all, such as 1e5.")
@click.option("--seconds", **_NUMBER, help="Stop after this long.")
@click.option("--reward", **_NUMBER, help="Stop when an evaluation's mean return reaches this.")
@click.option("--config", type=click.Path(dir_okay=False), help="Settings, in YAML or JSON.")
@_set
@_model
@_wrapper
@click.option("--init-from", type=click.Path(), help="Start with the weights of this run.")
@click.option("--run-dir", type=click.Path(), help="[default: runs/ALGO-ENV-TIME]")
@click.option("--resume", is_flag=True, help="Go on from the run folder's latest checkpoint.")
@_address
@click.option("--monitor", is_flag=True, help="Show the run on a dashboard, and print its link.")
@click.option("--seeds", type=click.IntRange(1), help="Sweep over this many seeds.")
@click.option("--grid", metavar="KEY=A,B", multiple=True, help="Sweep over these values.")
def train(
    algo: str,
    env: str | None,
    config: str | None,
    changes: tuple[str, ...],
    model: str | None,
    wrappers: tuple[str, ...],
    init_from: str | None,
    run_dir: str | None,
    resume: bool,
    address: str | None,
    monitor: bool,
    seeds: int | None,
    grid: tuple[str, ...],
    **limits: float | None,
) -> None:
    """Train ALGO, such as ppo, on ENV, a Gymnasium id. Either may be MODULE:NAME, for your own.

    An offline algorithm, such as bc, needs ENV only to evaluate, and its steps are updates.
    """
    if all(limit is None for limit in limits.values()):
        raise click.UsageError("Say when to stop, with --steps, --seconds or --reward.")
    if resume and not run_dir:
        raise click.UsageError("--resume needs --run-dir.")
    label = "".join(c if c.isalnum() else "-" for c in f"{algo.lower()} {env or 'offline'}")
    run_dir = run_dir or f"runs/{label}-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}"
    advice = f" To go on, repeat the command with --resume --run-dir {shlex.quote(run_dir)}"
    with _training(address, advice, monitor):
        from xrl.cli import progress
        from xrl.train import Trainer, parts, sweep
        from xrl.train.config import checks as settings
        from xrl.train.config import files as config_file
        from xrl.train.config import names
        from xrl.train.config.fields import RunConfig
        from xrl.train.run import loop as run

        values = settings.merged({}, config_file.read_config(config) if config else {})
        values = settings.merged(values, _pairs("--set", changes, "{}"))
        values |= {"wrappers": wrappers} if wrappers else {}
        if names.is_name(values.get("advisor")):  # only here: a checkpoint's text never names code
            values["advisor"] = names.resolve(values["advisor"])
        run.checked_limits(**limits, config=RunConfig())
        options: dict[str, Any] = {"model": model, "run_dir": run_dir, "resume": resume}
        options["init_from"] = init_from
        if seeds or grid:
            options |= {"grid": _pairs("--grid", grid, "[{}]"), "seeds": seeds or 1, **limits}
            with progress.Bars(limits["steps"], limits["seconds"]) as bars:
                rows = sweep(algo, env, values, on_result=bars.show, **options)
            progress.print_table(rows)
            click.echo(f"The trials and results.csv are in {run_dir}")
            _keep_dashboard()
            sys.exit(any(row["error"] for row in rows))
        bars = progress.Bars(limits["steps"], limits["seconds"])
        with Trainer(algo, env, values, hooks=[bars], **options) as trainer, bars:
            used = trainer.config
            rollouts = f"{used.num_envs} envs and rollouts of {used.rollout_length} steps each"
            is_offline = isinstance(used, parts.Offline.Config)
            steps = "one update for each step" if is_offline else rollouts
            click.echo(f"The preset is {used.preset}, with {steps}.", err=True)
            result = trainer.fit(**limits)
        click.echo(f"{progress.describe(result)}\nThe run is in {run_dir}")
        _keep_dashboard()


def _keep_dashboard() -> None:
    """A private cluster's dashboard ends with this command, so at a terminal, wait for the user."""
    import xrl

    if click.get_current_context().params["monitor"] and (link := xrl.connect().monitor_url):
        click.pause(f"The dashboard stays at {link} until you press a key.", err=True)


@click.command("eval")
@_run
@_checkpoint
@click.option("--episodes", type=click.IntRange(1), default=10, show_default=True)
@click.option("--video", type=_FILE, help="Record an episode in this .gif or .mp4.")
@click.option("--env", metavar="ENV", help="In place of the run's own.")
@_algo
@_model
@_wrapper
@click.option("--policy-for", metavar="MODULE:NAME", help="The run's function, if it had one.")
@_set
@_address
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
def evaluate(
    path: Path,
    checkpoint: str | None,
    episodes: int,
    video: Path | None,
    env: str | None,
    algo: str | None,
    model: str | None,
    wrappers: tuple[str, ...],
    policy_for: str | None,
    changes: tuple[str, ...],
    address: str | None,
    as_json: bool,
) -> None:
    """Evaluate the policy in PATH, a run folder or a checkpoint. The run is left as it is."""
    if video and video.suffix.lower() not in (".gif", ".mp4"):
        raise click.UsageError("Give --video a name that ends in .gif or .mp4.")
    if video and not {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys():
        os.environ.setdefault("MUJOCO_GL", "egl")  # by default it draws in a hidden window
    with _training(address):
        from xrl.train import Trainer, stored
        from xrl.train.config import names
        from xrl.train.run import checkpoints
        from xrl.train.sampling.video import record_video

        path = _checkpoint_in(path, checkpoint)
        overrides = checkpoints.load(path, stored.without_memories)
        overrides |= {"device": "cpu", "worker_options": {}}
        overrides |= {"wrappers": wrappers} if wrappers else {}
        if not address:  # the run may have had a cluster's worth of samplers
            overrides |= {"num_workers": 0, "env_actors": 0, "step_timeout": None}
        overrides |= {"env": env, "eval_env": None} if env else {}
        overrides |= {"algo": algo} if algo else {}
        overrides |= {"model": model} if model else {}
        overrides |= {"policy_for": names.resolve(policy_for)} if policy_for else {}
        overrides |= _pairs("--set", changes, "{}")
        with Trainer.load(path, **overrides) as trainer:
            result = trainer.evaluate(episodes)
            lines = [f"{key}: {'-' if x is None else f'{x:g}'}" for key, x in result.items()]
            click.echo(json.dumps(result) if as_json else "\n".join(lines))
            if video:
                click.echo(f"Recording an episode in {video}", err=True)
                record_video(video, trainer._training.spec, trainer._training.nets)


@click.command()
@_run
@click.argument("file", type=_FILE)
@_checkpoint
@click.option("--policy", metavar="NAME", help="Which policy, if the run trained several.")
@_algo
@_model
def export(path: Path, file: Path, checkpoint: str | None, policy: str | None, **own: Any) -> None:
    """Write the policy in PATH, a run folder or a checkpoint, to FILE: .onnx or .pt2."""
    with _training(None):
        from xrl.train import load_policy

        load_policy(_checkpoint_in(path, checkpoint), policy, **own).export(file)
    click.echo(f"The policy is in {file}")


@click.command()
@click.argument("runs", nargs=-1, required=True, type=click.Path(file_okay=False, path_type=Path))
@click.option("--metric", metavar="KEY", help="A result. [default: the evaluations' mean return]")
@click.option("--out", type=_FILE, help="Draw the curves in this .pdf, .svg or .png.")
def compare(runs: tuple[Path, ...], metric: str | None, out: Path | None) -> None:
    """Compare RUNS, which are run folders or folders of them, with their seeds grouped."""
    if out and out.suffix.lower() not in (".pdf", ".svg", ".png"):
        raise click.UsageError("Give --out a name that ends in .pdf, .svg or .png.")
    with _training(None):
        from xrl.cli import progress
        from xrl.train.run import compare, plots

        groups, metric = compare.compare(runs, metric)
        progress.print_groups(groups, metric)
        if out:
            plots.draw_groups(out, groups, metric)


@click.command()
@click.argument("env")
@click.option("--policy", required=True, metavar="RUN|random|keyboard", help="Who plays.")
@click.option("--episodes", type=click.IntRange(1), default=10, show_default=True)
@click.option("--out", required=True, type=click.Path(path_type=Path), help="A new folder.")
@_checkpoint
@click.option("--explore", is_flag=True, help="Let the run's policy act as it did in training.")
@click.option("--key", "keys", metavar="KEY=ACTION", multiple=True, help="Such as left=0.")
@click.option("--fps", type=click.FloatRange(0, min_open=True), help="The keyboard's pace.")
@_algo
@_model
@_wrapper
@_set
def record(
    env: str,
    policy: str,
    episodes: int,
    out: Path,
    checkpoint: str | None,
    keys: tuple[str, ...],
    wrappers: tuple[str, ...],
    changes: tuple[str, ...],
    **options: Any,
) -> None:
    """Play ENV, and store its episodes as a Minari dataset."""
    if policy not in _PLAYERS and not Path(policy).expanduser().exists():
        raise click.UsageError(f"--policy is a run folder, random or keyboard, not {policy!r}.")
    if (keys or options["fps"]) and policy != "keyboard":
        raise click.UsageError("--key and --fps need --policy keyboard.")
    player = policy if policy in _PLAYERS else _checkpoint_in(Path(policy), checkpoint)
    with _training(None, f" The finished episodes are in {out}"):
        from xrl.train import recording

        settings = _pairs("--set", changes, "{}") | ({"wrappers": wrappers} if wrappers else {})
        options |= {"keys": _pairs("--key", keys, "{}"), "report": partial(click.echo, err=True)}
        returns = recording.record(env, player, episodes, out.expanduser(), settings, **options)
    if not returns:
        raise click.ClickException("No episode was finished, so there is no dataset.")
    click.echo(f"{len(returns)} episodes, with a mean return of {fmean(returns):g}, are in {out}")


def _checkpoint_in(path: Path, name: str | None) -> Path:
    return path if name in (None, "latest") else path / "checkpoints" / str(name)


@contextmanager
def _training(address: str | None, advice: str = "", monitor: bool = False) -> Iterator[None]:
    sys.path.insert(0, os.getcwd())  # as for `python -m`, so that MODULE:NAME finds the user's own
    try:
        import gymnasium

        import xrl.train  # before connecting, so that actors start with torch loaded
    except ModuleNotFoundError as error:
        raise click.ClickException(
            f"Training needs {error.name}. Run: {install_command('train')}"
        ) from None
    try:
        if address or monitor:
            xrl.connect(address, monitor=monitor)
        yield
    except KeyboardInterrupt:
        click.echo(f"Interrupted.{advice}", err=True)
        sys.exit(130)
    except Exception as error:
        expected = ValueError, TypeError, ImportError, FloatingPointError, gymnasium.error.Error
        if isinstance(error, xrl.RemoteError | xrl.ResourceError) or (
            isinstance(error, expected) and _is_from_a_library(error)
        ):
            raise click.ClickException(str(error)) from None
        raise


def _is_from_a_library(error: Exception) -> bool:
    """An error that passed through the user's own code needs its traceback."""
    trace = error.__traceback__
    while trace:
        package = trace.tb_frame.f_globals.get("__name__", "").partition(".")[0]
        if package not in {"xrl", "gymnasium", *sys.stdlib_module_names}:
            return False
        trace = trace.tb_next
    return True


def _pairs(flag: str, texts: tuple[str, ...], form: str) -> dict[str, Any]:
    from xrl.train.config.files import parse

    values = {}
    for text in texts:
        key, equals, value = (part.strip() for part in text.partition("="))
        if not key or not equals or key in values:
            raise click.UsageError(f"{flag} takes KEY=VALUE, once for each key, not {text!r}.")
        values[key] = parse(form.format(value), f"{flag} {key}")
    return values
