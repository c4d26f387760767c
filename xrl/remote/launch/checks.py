"""Checks of the arguments that the back ends share."""

import numbers
import os
import sys
from typing import Any

from xrl.remote.client.options import NONE, check


def count(name: str, value: Any, least: int) -> int:
    wanted = f"a whole number, {least} or more"
    check(name, value, numbers.Integral, lambda n: n >= least, wanted)
    return int(value)


def seconds(name: str, value: Any) -> float | None:
    check(name, value, (numbers.Real, NONE), lambda s: s > 0, "a positive number of seconds")
    return None if value in (None, float("inf")) else float(value)


def cpu_flags(cpus: int | None) -> list[str]:
    return [] if cpus is None else ["--cpu-num", str(count("cpus", cpus, 1))]


def interpreter(python: str | os.PathLike[str] | None) -> str:
    check("python", python, (str, os.PathLike, NONE), bool, "the path of an interpreter")
    return sys.executable if python is None else os.fspath(python)


def words(name: str, value: Any) -> list[str]:
    def are_text(items: Any) -> bool:
        return all(isinstance(item, (str, os.PathLike)) for item in items)

    check(name, value, (list, tuple), are_text, "a list of strings")
    return [*map(os.fspath, value)]
