"""What a back end does: start, list and stop `xrl connect --block` processes."""

import enum
import importlib.util
import shlex
import shutil
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

from xrl.remote import settings
from xrl.remote.cluster_query import visible
from xrl.remote.exceptions import ResourceError

#: Seconds that a stopped worker gets to leave, before it is ended by force.
STOP_LIMIT = settings.LEAVING + 10
_TOOL_LIMIT = 60
# `-m xrl` would take a checkout named xrl in the working directory for the package.
_ENTRY = "import sys; sys.path[:] = filter(None, sys.path); from xrl.cli import main; main()"


class LaunchError(ResourceError):
    """A scheduler or a host did not give a worker. The message quotes its output."""


class Stage(enum.Enum):
    QUEUED = enum.auto()
    RUNNING = enum.auto()
    ENDING = enum.auto()
    ENDED = enum.auto()


class WorkerState(NamedTuple):
    stage: Stage
    label: str  # such as "Slurm job 12 on node-7"
    detail: str = ""  # why it is queued, or its last output


@dataclass(frozen=True)
class Command:
    """How a worker is run. It reads the token from its input, and leaves if that pipe closes."""

    host: str  # the master's. Empty for this host, under whatever name suits the back end
    port: int
    flags: list[str]
    token: str = field(repr=False)

    def argv(self, python: str, worker: str, this_host: str) -> list[str]:
        address = f"{self.host or this_host}:{self.port}"
        launched = ["--launched", worker, settings.python_version()]
        connect = ["connect", "--block", "--address", address, *launched, *self.flags]
        return [python, "-c", _ENTRY, *connect]


class Backend(ABC):
    """Owns a launch's workers. The client makes it, and the supervisor's `Pool` calls a copy."""

    #: Finite for a back end that runs one worker on each of a list of hosts.
    max_workers = inf
    #: The longest wait between two listings, in seconds.
    interval = 1.0

    def open(self, command: Command) -> None:
        self.command = command

    def has_room(self) -> bool:
        """False while every host has a worker, even one that is leaving."""
        return True

    @abstractmethod
    def start(self, worker: str) -> WorkerState:
        """Ask for a worker that has this id, without waiting for it."""

    @abstractmethod
    def states(self) -> dict[str, WorkerState]:
        """Every worker, by id. One that has ended is listed once."""

    @abstractmethod
    def stop(self, workers: list[str]) -> None:
        """Tell these to leave, without waiting for them."""

    def abort(self, workers: list[str]) -> None:
        """As `stop`, for workers that have not joined, and so have no actors to move."""
        self.stop(workers)

    @abstractmethod
    def close(self) -> None:
        """Give back whatever is left. If the supervisor has died, the client calls its copy."""


def need_program(name: str, advice: str) -> None:
    if not shutil.which(name):
        raise LaunchError(f"There is no `{name}` on this host's PATH. {advice}")


def need_extra(module: str, extra: str) -> None:
    if importlib.util.find_spec(module) is None:
        raise ImportError(f"xrl.launch.{extra} needs {module}, on every host: pip install {module}")


def run(*command: str, env: Mapping[str, str] | None = None) -> str:
    """The output of one of the scheduler's tools."""
    try:
        done = subprocess.run(
            command, env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TOOL_LIMIT
        )
    except subprocess.TimeoutExpired:
        raise LaunchError(f"`{shlex.join(command)}` gave no answer in {_TOOL_LIMIT} s.") from None
    if done.returncode:
        raise LaunchError(f"`{shlex.join(command)}` failed:\n{quote(done.stderr)}")
    return done.stdout.decode(errors="replace")


def quote(output: bytes | str) -> str:
    """The end of a program's output, indented for a message."""
    text = output if isinstance(output, str) else output.decode(errors="replace")
    lines = [line for line in text[-4000:].splitlines() if line.strip()]
    return "\n".join(f"    {visible(line)}" for line in lines[-12:])
