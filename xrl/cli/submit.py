"""`xrl submit` and `xrl kill`."""

import os
import re
import shlex
import sys
import time
from typing import TYPE_CHECKING, Any

import click

from xrl.cli import target
from xrl.remote import settings

if TYPE_CHECKING:
    from xrl.remote.cluster_query import ClusterQuery, JsonDict

_POLL_EVERY = 0.25


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, required=True)
@click.option("--name", help="What the other commands call it. [default: after its script]")
@click.option("--files", multiple=True, metavar="GLOB", help="More files to ship. Repeatable.")
@click.option("--follow", "-f", is_flag=True, help="Print its output, and exit with its code.")
@click.option("--n-cpu", type=float, default=1, show_default=True, help="CPUs for its own use.")
@click.option("--n-gpu", type=float, default=0, show_default=True, help="GPUs for its own use.")
@click.option("--host", help="Run it on the worker of this name or address.")
@target.flags
def submit(
    command: tuple[str, ...],
    name: str | None,
    files: tuple[str, ...],
    follow: bool,
    address: str | None,
    port: int | None,
    **options: Any,
) -> None:
    """Ship this folder's project, and run COMMAND on the cluster, where it outlives the terminal.

    For example: xrl submit --name ppo -- python train.py --lr 3e-4
    """
    from xrl.remote.cluster_query import visible

    cluster = target.choose(address, port)
    if settings.is_private(cluster):
        raise click.ClickException(
            "A private cluster ends with its program. Give --address, or run `xrl start`."
        )
    name = _default_name(command) if name is None else name
    actor, host = _start(cluster, command, name, files, options)
    flag = f" --address {cluster}" if address and "XRL_ADDRESS" not in os.environ else ""
    what = f"{shlex.quote(name)}{f' --port {port}' if port else flag}"
    started = f"Started {name} on {host}. Follow it with: xrl logs --follow {what}"
    click.echo(visible(started), err=follow)
    if follow:
        try:
            with target.query(cluster, None) as query:
                sys.exit(_follow(query, actor))
        except KeyboardInterrupt:
            click.echo(f"\nIt is still running. To end it: xrl kill {what}", err=True)
            sys.exit(130)


def _default_name(command: tuple[str, ...]) -> str:
    scripts = [word.removesuffix(".py") for word in command if word.endswith(".py")]
    words = map(os.path.basename, scripts[:1] or command[:3])
    stem = re.sub(r"\W+", "-", " ".join(words)).strip("-")
    return f"{stem[:40] or 'run'}-{settings.new_id()[:4]}"


def _named_files(command: tuple[str, ...]) -> list[str]:
    """The command runs in a copy of this folder, so a file that it names has to be there."""
    folder, program = os.path.split(command[0])
    if folder and not os.path.isabs(folder) and os.path.isfile(f"{folder}/../pyvenv.cfg"):
        raise click.ClickException(
            f"{command[0]} is in a virtual environment, which is not shipped. "
            f"Write `{program}`, for the worker's own."
        )
    words = [part for word in command for part in (word, word.partition("=")[2])]
    for word in words[1:]:
        if word.startswith(os.getcwd() + os.sep):
            click.echo(
                f"xrl: {word} names the worker's disk, and not the copy of this folder in which "
                f"the command runs. For the copy, write {os.path.relpath(word)}",
                err=True,
            )
    return [f"./{word}" for word in words if os.path.isfile(word) and not os.path.isabs(word)]


def _start(
    cluster: str, command: tuple[str, ...], name: str, files: tuple[str, ...], options: "JsonDict"
) -> tuple[str, str]:
    """Returns the id of the run's actor, and its host."""
    import xrl
    from xrl.remote.client import creation, project, session
    from xrl.remote.client.failure import NameInUse
    from xrl.remote.client.options import Naming, Options, is_text
    from xrl.remote.job.submitted import CannotRun, Run

    if not is_text(name) or name.lstrip("#").isdecimal() or name.startswith("-"):
        raise click.BadParameter(
            "Give one line of at most 200 characters, which is not a number or a flag.",
            param_hint="--name",
        )
    for pattern in files:
        if not project.expand(pattern):
            raise click.BadParameter(f"Nothing matches {pattern!r} here.", param_hint="--files")
    named = _named_files(command)
    python_path = [*map(os.path.abspath, filter(None, os.getenv("PYTHONPATH", "").split(":")))]
    sys.path.append(os.getcwd())  # which makes it part of the project, wherever this script is
    try:
        chosen = Options().updated(options)
        with xrl.connect(cluster, [*files, *named], placement_timeout=None):
            (run,) = creation.start(
                session.current(),
                Run,
                chosen,
                Naming(name, detached=True, command=settings.printable(shlex.join(command))[:1000]),
                1,
                (command, python_path, [*map(project.anchor, files)]),
                {},
                wait=True,
            )
            return run._xrl_link.id, run._xrl_link.host_name
    except NameInUse:
        raise click.ClickException(
            f"The name {name!r} is taken by a living run or detached actor. Choose another "
            f"--name, or end that one with: xrl kill {shlex.quote(name)}"
        ) from None
    except (xrl.RemoteError, xrl.ResourceError, ValueError) as error:
        cause = getattr(error, "cause", None)
        text = str(cause if isinstance(cause, (CannotRun, xrl.ResourceError)) else error)
        raise click.ClickException(text.replace("distributed_files", "--files")) from None


def _row(query: "ClusterQuery", actor: str) -> "tuple[JsonDict, JsonDict | None]":
    report = query.status(detail=True)
    return report, next((a for a in (*report["actors"], *report["dead"]) if a["id"] == actor), None)


def _follow(query: "ClusterQuery", actor: str) -> int:
    """Print the run's output until it ends, through any break. Returns its exit code."""
    from xrl.cli.logs import LogReader
    from xrl.remote.cluster_query import NoAnswer, Unavailable, visible

    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    reader, trouble, missing_since = LogReader("", 0), "", None
    while True:
        run = None
        try:
            report, run = _row(query, actor)
            # A master that has just restarted knows of it only once its worker is back.
            missing_since = None if run else missing_since or time.monotonic()
            if missing_since and time.monotonic() - missing_since > query.master.liveness:
                raise click.ClickException("The run was lost while the master was down.")
            if run:
                reader.catch_up(query, report, run)
            trouble = ""
        except (ConnectionError, Unavailable) as error:
            if isinstance(error, (ConnectionError, NoAnswer)):  # the end of its output may follow
                run, missing_since = None, None
            if trouble != (trouble := visible(error)):
                click.echo(f"xrl: {trouble}", err=True)
        if run and run["state"] == "dead":
            if run["exit_code"] != 0:
                click.echo(visible(f"{run['name']} {run['death']}."), err=True)
            return 1 if run["exit_code"] is None else int(run["exit_code"])
        time.sleep(_POLL_EVERY)


@click.command()
@click.argument("name")
@target.flags
def kill(name: str, address: str | None, port: int | None) -> None:
    """End the submitted run or the detached actor NAME, with its processes and its own actors."""
    from xrl.remote.cluster_query import visible

    with target.query(address, port) as query:
        report = query.status(detail=True)
        living = {a["name"]: a for a in report["actors"] if a["detached"] and a["name"]}
        if name not in living:
            raise click.ClickException(visible(_no_such_name(report, name, sorted(living))))
        row: JsonDict | None = living[name]
        while row and row["state"] != "dead":
            query.kill(row["id"])
            time.sleep(_POLL_EVERY / 2)
            row = _row(query, row["id"])[1]
    click.echo(visible(f"Ended {name}."))


def _no_such_name(report: "JsonDict", name: str, living: list[str]) -> str:
    for actor in (*report["actors"], *reversed(report["dead"])):
        if actor["name"] == name and actor["state"] != "dead":
            return f"{name!r} is not detached. It ends with {actor['user']}'s {actor['program']}."
        if actor["name"] == name and actor["detached"]:
            return f"{name!r} has ended already: it {actor['death']}."
    others = f"There are: {', '.join(living[:20])}." if living else "There are none."
    return f"No submitted run or detached actor is named {name!r}. {others}"
