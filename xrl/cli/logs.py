"""`xrl logs` and `xrl stack`."""

import codecs
import sys
import time
from typing import TYPE_CHECKING

import click

from xrl.cli import target

if TYPE_CHECKING:
    from xrl.remote.cluster_query import ClusterQuery, JsonDict
    from xrl.remote.protocol.worker_messages import Profile

#: With no actor named, this much of the end of each log is shown.
_TAIL = 4 << 10


def find_actor(report: "JsonDict", wanted: str) -> "JsonDict":
    """By number, name or class. The living come before the dead, and the latest before the rest."""
    for pool in (report["actors"], report["dead"][::-1]):
        found = [a for a in pool if wanted.lstrip("#") == str(a["number"]) or wanted == a["name"]]
        found = found or [actor for actor in pool if wanted == actor["class"]]
        if len(found) > 1 and pool is report["actors"]:
            numbers = ", ".join(str(actor["number"]) for actor in found[:20])
            raise click.ClickException(
                f"Several actors match {wanted!r}. Give a number: {numbers}."
            )
        if found:
            return found[0]  # type: ignore[no-any-return]
    raise click.ClickException(f"There is no actor {wanted!r}. `xrl status` lists them.")


def title(actor: "JsonDict") -> str:
    from xrl.remote import cluster_query
    from xrl.remote.protocol import master_messages

    return cluster_query.visible(
        master_messages.label(actor["class"], actor["name"], actor["number"])
    )


class LogReader:
    """Follows one actor's log, across its restarts, unless it is to read `only` one incarnation."""

    def __init__(self, prefix: str, offset: int, only: int | None = None) -> None:
        self._only = only
        self._prefix, self._offset, self._incarnation = prefix, offset, -1
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._mid_line = False
        #: The last incarnation whose log was said to be incomplete.
        self._told_of = -1

    def catch_up(self, query: "ClusterQuery", report: "JsonDict", actor: "JsonDict") -> None:
        from xrl.remote.cluster_query import describe_loss, worker_of
        from xrl.remote.protocol import worker_messages

        end = None
        while end is None or self._offset < end:
            question = worker_messages.AskLog(actor["id"], self._offset, self._only)
            chunk = query.ask(worker_of(report, actor), question, worker_messages.LogChunk)
            before, self._incarnation = self._incarnation, chunk.incarnation
            if before not in (-1, chunk.incarnation):
                self._offset, end = 0, None
                continue
            is_new = (self._offset == 0 or chunk.unwritten) and self._told_of != chunk.incarnation
            if is_new and (loss := describe_loss(chunk)):
                self._told_of = chunk.incarnation
                click.echo(f"{self._prefix}{loss}", err=True)
            self._offset = chunk.start + len(chunk.data)
            end = min(end or chunk.written, chunk.written if chunk.data else 0)
            self._print(self._decoder.decode(chunk.data))
        if self._prefix and self._mid_line:
            self._print("\n")

    def _print(self, text: str) -> None:
        from xrl.remote.cluster_query import visible

        for line in visible(text.replace("\r\n", "\n")).splitlines(keepends=True):
            sys.stdout.write(line if self._mid_line else self._prefix + line)
            self._mid_line = not line.endswith("\n")
        sys.stdout.flush()


@click.command()
@click.argument("actor", required=False)
@click.option("--follow", "-f", is_flag=True, help="Keep printing what is written, until Ctrl-C.")
@click.option("--incarnation", type=click.IntRange(0), help="Which of ACTOR's lives, from 0.")
@target.flags
def logs(
    actor: str | None, follow: bool, incarnation: int | None, address: str | None, port: int | None
) -> None:
    """Print the log of ACTOR (a number, name or class), or the end of every actor's log."""
    from xrl.remote.cluster_query import NoAnswer, Unavailable, visible

    if incarnation is not None and not actor:
        raise click.UsageError("--incarnation needs an ACTOR.")
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    with target.query(address, port) as query:
        report = query.status(detail=True)
        wanted = find_actor(report, actor) if actor else None
        if wanted and incarnation not in (None, wanted["incarnation"]):
            return _print_earlier(query, report, wanted, incarnation)
        if wanted and wanted["incarnation"] and incarnation is None:
            latest = wanted["incarnation"]
            click.echo(f"This is incarnation {latest}. --incarnation N gives another's.", err=True)
        readers: dict[str, LogReader] = {}
        if not (follow or wanted or report["actors"] or report["recent_deaths"]):
            click.echo(
                "There are no actors. A dead one's log can be asked for by number.", err=True
            )
        # Of the dead, only recent crashes are shown. Actors that start later are read whole.
        old = {each["id"] for each in (*report["actors"], *report["dead"])}
        skipped = {a["id"] for a in report["dead"]} - {a["id"] for a in report["recent_deaths"]}
        reported: set[str] = set()
        while True:
            silent: set[str] = set()
            for each in (*report["dead"], *report["actors"]):
                key = each["id"]
                if (key != wanted["id"] if wanted else key in skipped) or each["worker"] in silent:
                    continue
                prefix = "" if wanted else f"({title(each)}) "
                start = -_TAIL if key in old and not wanted else 0
                try:
                    readers.setdefault(key, LogReader(prefix, start)).catch_up(query, report, each)
                except Unavailable as error:
                    if wanted and (each["state"] == "dead" or not follow):
                        raise _no_log(each, error) from None
                    if isinstance(error, NoAnswer):  # each of its actors would cost the same wait
                        silent.add(each["worker"])
                        if each["worker"] not in reported:
                            click.echo(visible(error), err=True)
                if each["state"] == "dead":
                    if wanted and each["command"]:
                        click.echo(visible(f"{each['name']} {each['death']}."), err=True)
                    if wanted:
                        return
                    skipped.add(key)
            reported |= silent
            if not follow:
                return
            time.sleep(0.5)
            report = query.status(detail=True)


def _print_earlier(
    query: "ClusterQuery", report: "JsonDict", actor: "JsonDict", incarnation: int | None
) -> None:
    from xrl.remote.cluster_query import Unavailable

    deaths = {death["incarnation"]: death for death in query.deaths(actor["id"])}
    if incarnation not in deaths:
        known = ", ".join(map(str, {**deaths, actor["incarnation"]: None}))
        raise click.ClickException(f"Of {title(actor)}, these incarnations are known: {known}.")
    actor = actor | deaths[incarnation]
    try:
        LogReader("", 0, incarnation).catch_up(query, report, actor)
    except Unavailable as error:
        raise _no_log(actor, error) from None


def _no_log(actor: "JsonDict", error: Exception) -> click.ClickException:
    where = f" It was at {actor['log']} on {actor['hostname']}." if actor["log"] else ""
    return click.ClickException(f"No log of {title(actor)}. {error}{where}")


@click.command()
@click.argument("actor")
@target.flags
def stack(actor: str, address: str | None, port: int | None) -> None:
    """Print what ACTOR (a number, name or class) is executing. It need not answer calls."""
    from xrl.remote.cluster_query import Unavailable, visible, worker_of
    from xrl.remote.protocol import worker_messages

    with target.query(address, port) as query:
        report = query.status(detail=True)
        found = find_actor(report, actor)
        worker = worker_of(report, found)
        try:
            text = query.ask(
                worker, worker_messages.AskStack(found["id"]), worker_messages.Stack
            ).text
            profile = query.ask(
                worker, worker_messages.AskProfile(found["id"]), worker_messages.Profile
            )
        except Unavailable as error:
            raise click.ClickException(f"No stack of {title(found)}. {error}") from None
    doing = _doing(profile)
    click.echo(visible(f"{title(found)} on {found['hostname']} {doing}.\n\n{text}".rstrip()))


def _doing(profile: "Profile") -> str:
    sample = profile.sample
    text = (
        f"has been in {sample.method} for {sample.running_s:.1f} s" if sample.method else "is idle"
    )
    if sample.queued and not sample.method:
        text = "is starting a call"
    if sample.running > 1:
        counts = ", ".join(f"{count} of {name}" for name, count in profile.active.items())
        text += f". {sample.running} calls are running: {counts}"
    return f"{text}. Calls queued: {sample.queued}" if sample.queued else text
