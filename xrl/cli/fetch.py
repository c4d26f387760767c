"""`xrl fetch`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import click

from xrl.cli import target
from xrl.cli.logs import find_actor, title
from xrl.remote.settings import format_size, is_private, printable

if TYPE_CHECKING:
    from xrl.remote.cluster_query import JsonDict
    from xrl.remote.fetch.download import Outcome

#: How many files are named for each kind of problem.
_SHOWN = 10


@click.command()
@click.argument("actor")
@click.argument("dest", required=False, type=click.Path(file_okay=False, path_type=Path))
@click.option("--overwrite", is_flag=True, help="Replace files in DEST that differ.")
@target.flags
def fetch(
    actor: str, dest: Path | None, overwrite: bool, address: str | None, port: int | None
) -> None:
    """Copy the files that ACTOR (a number, name or class) wrote to relative paths into DEST.

    The actor may be running, or have ended. DEST is by default a folder here, named after it.
    """
    from xrl.remote.cluster_query import Unavailable, worker_of
    from xrl.remote.fetch.destination import Destination
    from xrl.remote.fetch.download import Download, Outcome, folder_name
    from xrl.remote.protocol.file_messages import AskFolders, Folders

    @cache
    def destination() -> Destination:
        root.mkdir(parents=True, exist_ok=True)
        return Destination(root, overwrite)

    with target.query(address, port) as query:
        report = query.status(detail=True)
        found, outcome, errors = find_actor(report, actor), Outcome(), []
        root = dest or Path(folder_name(found["class"], found["name"], found["number"]))
        if root.is_symlink() and dest is None:
            raise click.ClickException(f"{root} is a link. To fetch through it, give it as DEST.")
        own = worker_of(report, found)
        if own is None and found["worker"]:
            errors.append(f"The worker of {title(found)} has left the cluster. {_where(found)}")
        # Its earlier incarnations may have run anywhere.
        workers = report["workers"] if found["incarnation"] else [own] if own else []
        incarnations = set()
        with _progress(outcome):
            for worker in workers:
                try:
                    for folder in query.ask(worker, AskFolders(found["id"]), Folders).folders:
                        Download(query, worker, folder, destination, outcome).run(patient=True)
                        incarnations.add(folder.incarnation)
                except Unavailable as error:
                    errors.append(f"{error} Running this again fetches only what is missing.")
    if outcome.fetched or outcome.unchanged:
        same = f" {_files(outcome.unchanged)} already there." if outcome.unchanged else ""
        size = format_size(outcome.size)
        _say(f"Fetched {_files(outcome.fetched)} ({size}) of {title(found)} to {root}.{same}")
    elif not (errors or outcome.problems):
        why = " On a private cluster, they go to the program's own folder."
        why = why if is_private(query.address) else ""
        _say(f"{title(found)} has no files that it wrote to relative paths.{why}")
    if found["incarnation"] and len(incarnations) <= found["incarnation"] and not errors:
        _say(
            f"Files were found for {len(incarnations)} of its {found['incarnation'] + 1} "
            "incarnations. The others wrote none, or ran on workers that have left.",
            err=True,
        )
    _show_problems(outcome, root, errors)


def _files(count: int) -> str:
    return f"{count} file{'s' * (count != 1)}"


def _clean(text: str) -> str:
    from xrl.remote.cluster_query import visible

    return visible(printable(text))


def _say(text: str, err: bool = False) -> None:
    click.echo(_clean(text), err=err)


def _where(actor: "JsonDict") -> str:
    pattern = f"$XRL_HOME/logs/*-{actor['worker'][:6]}-{actor['number']}.*/files"
    return f"Any files that it wrote there are kept on {actor['hostname']}, in {pattern}."


@contextmanager
def _progress(outcome: "Outcome") -> Iterator[None]:
    """A running count, if standard error is a terminal."""
    from rich.console import Console
    from rich.live import Live

    def count() -> str:
        return f"{_files(outcome.fetched)}, {format_size(outcome.size)}"

    console = Console(stderr=True, quiet=not sys.stderr.isatty())
    with Live(console=console, get_renderable=count, transient=True):
        yield


def _show_problems(outcome: "Outcome", root: Path, errors: list[str]) -> None:
    from xrl.remote.fetch.download import Kind

    headings = {
        Kind.IN_PROGRESS: "The actor is still writing these, so fetch them again, with --overwrite",
        Kind.OUTSIDE_LINK: "These links were left out, because they may lead out of the folder",
        Kind.CONFLICT: f"{root} holds other versions of these, which were left as they are. "
        "Give --overwrite, or another DEST",
        Kind.FAILED: f"These could not be fetched to {root}",
    }
    for kind, heading in headings.items():
        if problems := [problem for problem in outcome.problems if problem.kind is kind]:
            lines = [f"  {p.path}{': ' * bool(p.reason)}{p.reason}" for p in problems[:_SHOWN]]
            if len(problems) > _SHOWN:
                lines.append(f"  and {len(problems) - _SHOWN} more")
            text = "\n".join([f"{heading}:", *lines])
            if kind in (Kind.CONFLICT, Kind.FAILED):
                errors.append(text)
            else:
                _say(text, err=True)
    if errors:
        raise click.ClickException(_clean("\n".join(errors)))
