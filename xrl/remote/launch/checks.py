"""Checks of the arguments that the back ends share."""

import os
import sys

from xrl._checks import NONE, check, integer


def cpu_flags(cpus: int | None) -> list[str]:
    return [] if cpus is None else ["--cpu-num", str(integer("cpus", cpus, 1))]


def interpreter(python: str | os.PathLike[str] | None) -> str:
    check("python", python, (str, os.PathLike, NONE), bool, "the path of an interpreter")
    return sys.executable if python is None else os.fspath(python)
