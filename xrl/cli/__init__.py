"""The `xrl` command. Its flags are public; this package's Python names are not."""

from typing import Any

import click

import xrl
from xrl.cli.cluster import connect, start, stop
from xrl.cli.doctor import doctor
from xrl.cli.fetch import fetch
from xrl.cli.launch import launch
from xrl.cli.logs import logs, stack
from xrl.cli.profile import profile
from xrl.cli.status import status
from xrl.cli.submit import kill, submit
from xrl.cli.train import compare, evaluate, export, record, train
from xrl.remote import settings
from xrl.remote.system import shortage


class _Group(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            with shortage.explained("xrl"):
                return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except OSError as error:  # ClusterConnectionError is one
            is_home = str(error.filename).startswith(settings.home())
            advice = ". Set XRL_HOME to a folder that you can write to." if is_home else ""
            raise click.ClickException(f"{error}{advice}") from None


@click.group(
    cls=_Group,
    commands=[
        *(start, connect, launch, status, logs, stack, profile, fetch, doctor, stop),
        *(submit, kill),
        *(train, evaluate, export, compare, record),
    ],
    context_settings={
        "token_normalize_func": lambda flag: flag.replace("_", "-"),
        "help_option_names": ["-h", "--help"],
    },
)
@click.version_option(xrl.__version__)
def main() -> None:
    """Run and inspect xrl clusters."""
