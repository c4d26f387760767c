"""`xrl profile`."""

import json
import os
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any

import click

from xrl.cli import params, target
from xrl.cli.logs import find_actor, title

if TYPE_CHECKING:
    from xrl.remote.protocol.profile_messages import Function, Samples

#: Seconds that one question covers. An actor's death, or Ctrl-C, loses no more than that.
_SLICE = 1.0
#: Seconds for which an actor may hold the GIL beyond the end of the profile.
_PATIENCE = 10.0
#: Rows for the actor's calls, and for each other thread; and how many other threads are shown.
_ROWS, _THREAD_ROWS, _THREADS = 15, 3, 5


class _Profile:
    def __init__(self) -> None:
        self.seconds, self.count = 0.0, 0
        #: For each thread, the seconds spent in each stack.
        self.threads: dict[str, dict[tuple[Function, ...], float]] = {}

    def add(self, samples: "Samples") -> None:
        self.seconds += samples.seconds
        self.count += samples.count
        for each in samples.stacks:
            stack = tuple(samples.functions[place] for place in each.stack)
            self.threads.setdefault(each.thread, defaultdict(float))[stack] += each.seconds


@click.command()
@click.argument("actor")
@click.option(
    "--seconds",
    callback=params.duration,
    default="5",
    metavar="N",
    show_default=True,
    help="How long to sample. Ctrl-C ends it early.",
)
@click.option(
    "--output",
    "-o",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    help="Also save the profile, as a file that speedscope opens.",
)
@target.flags
def profile(
    actor: str, seconds: float, output: Path | None, address: str | None, port: int | None
) -> None:
    """Sample ACTOR (a number, name or class), and print the functions that take its time."""
    from xrl.remote.cluster_query import NoAnswer, Unavailable, visible, worker_of
    from xrl.remote.protocol.profile_messages import AskSamples, Samples

    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    if output and not os.access(output.parent, os.W_OK):  # known now, not after the wait
        problem = f"{output.parent} is no folder that you can write to."
        raise click.BadParameter(problem, param_hint="--output")
    result, trouble = _Profile(), "It was interrupted."
    with target.query(address, port) as query, suppress(KeyboardInterrupt):
        report = query.status(detail=True)
        found = find_actor(report, actor)
        if found["command"]:
            raise click.ClickException(
                f"{visible(actor)!r} is a submitted run, and only actors can be sampled. "
                "`xrl status` lists its actors."
            )
        worker, end = worker_of(report, found), monotonic() + seconds
        try:
            while (left := end - monotonic()) > 0 or not result.count:
                question = AskSamples(found["id"], max(min(left, _SLICE), 0.01))
                result.add(*query.ask_many(worker, [question], Samples, left + _PATIENCE))
            trouble = ""
        except NoAnswer:
            trouble = (
                "It does not answer. If native code holds its GIL all the time, "
                f"`xrl stack {found['number']}` shows where. Otherwise, try `xrl doctor`."
            )
        except Unavailable as error:
            trouble = str(error)
    if not result.count:
        raise click.ClickException(f"No profile of {visible(actor)}. {trouble}")
    name = f"{title(found)} on {found['hostname']}"
    click.echo(visible("\n".join(_report(name, result))))
    if trouble:
        click.echo(f"\nThe profile ends early. {trouble}", err=True)
    if output:
        output.write_text(json.dumps(_speedscope(name, result)))
        click.echo(f"\nSaved {visible(output)}. Open it in speedscope.")


def _in_order(result: _Profile) -> list[str]:
    """The calls first, and then the threads that did the most different things."""
    from xrl.remote.protocol.profile_messages import CALLS

    return sorted(result.threads, key=lambda name: (name != CALLS, -len(result.threads[name])))


def _report(name: str, result: _Profile) -> Iterator[str]:
    calls, *others = _in_order(result)
    yield f"{name}: {result.count} samples in {result.seconds:.1f} s"
    yield f"\n{'Own':>7}{'Total':>8}  Function"
    yield from _rows(result.threads[calls], _ROWS)
    for thread in others[:_THREADS]:
        yield f"\nThread {thread}"
        yield from _rows(result.threads[thread], _THREAD_ROWS)
    if len(others) > _THREADS:
        yield f"\nIt has {len(others) - _THREADS} more threads, which --output saves too."


def _rows(stacks: "dict[tuple[Function, ...], float]", limit: int) -> Iterator[str]:
    """Each function's share of the time: in its own code, and with all that it calls."""
    own: Any = Counter()
    total: Any = Counter()
    whole = sum(stacks.values())
    for stack, seconds in stacks.items():
        own[stack[-1]] += seconds / whole
        total.update(dict.fromkeys(stack, seconds / whole))  # once, even if it is recursive
    for function in sorted(total, key=lambda each: (-own[each], -total[each]))[:limit]:
        place = f"  {_shorten(function.file)}:{function.line}" if function.file else ""
        yield f"{own[function]:7.1%}{total[function]:8.1%}  {function.name}{place}"


def _shorten(file: str) -> str:
    return file.rpartition("/site-packages/")[2].removeprefix(f"{os.getcwd()}/")


def _speedscope(name: str, result: _Profile) -> dict[str, Any]:
    """The format of https://www.speedscope.app/file-format-schema.json."""
    places: dict[Function, int] = {}
    profiles = [
        {
            "type": "sampled",
            "name": thread,
            "unit": "seconds",
            "startValue": 0,
            "endValue": sum((stacks := result.threads[thread]).values()),
            "samples": [[places.setdefault(f, len(places)) for f in stack] for stack in stacks],
            "weights": [*stacks.values()],
        }
        for thread in _in_order(result)
    ]
    return {
        "$schema": "https://www.speedscope.app/file-format-schema.json",
        "name": name,
        "exporter": "xrl",
        "shared": {"frames": [{"name": f.name, "file": f.file, "line": f.line} for f in places]},
        "profiles": profiles,
    }
