"""Checks the counted resources that users name themselves, such as {"robot": 1}."""

import numbers
import re
from collections.abc import Iterable, Mapping
from typing import Any

from xrl._checks import NONE, check

_MOST_KINDS = 100
_NAME = re.compile(r"\w[\w.:/-]{0,62}")
_BUILT_IN = {
    "cpu": "n_cpu for an actor, and --cpu-num for a worker",
    "gpu": "n_gpu for an actor, and --gpu for a worker",
}


def is_amount(value: float) -> bool:
    """Of CPUs and GPUs too. The master counts in thousandths."""
    return value == 0 or 0.001 <= value <= 1e6


def checked(resources: Any) -> dict[str, float]:
    """A copy of `resources`, sorted by name, and without those whose amount is 0."""
    wanted = f"a dict of at most {_MOST_KINDS} names and amounts, such as {{'robot': 1}}"
    check("resources", resources, (Mapping, NONE), lambda given: len(given) <= _MOST_KINDS, wanted)
    for name, amount in (resources or {}).items():
        wanted = "up to 63 letters, digits, _ or, after the first, any of . : / -"
        check("A resource's name", name, str, _NAME.fullmatch, wanted)
        if instead := _BUILT_IN.get(name.lower().removesuffix("s")):
            raise ValueError(f"{name!r} cannot be the name of a resource. Use {instead}.")
        wanted = "a number: 0, or from 0.001 to 1,000,000"
        check(f"The amount of the resource {name!r}", amount, numbers.Real, is_amount, wanted)
    return {str(name): float(n) for name, n in sorted((resources or {}).items()) if n}


def from_flags(texts: Iterable[str]) -> dict[str, float]:
    """The resources of any number of `--resource NAME=AMOUNT` flags."""
    resources = {}
    for text in texts:
        name, _, amount = map(str.strip, text.partition("="))
        if name in resources:
            raise ValueError(f"{name!r} is given twice. Give its whole amount once.")
        try:
            resources[name] = float(amount)
        except ValueError:
            raise ValueError(
                f"{text!r} is not NAME=AMOUNT, such as robot=1. For several, repeat the flag."
            ) from None
    return checked(resources)


def to_flags(resources: Mapping[str, float]) -> list[str]:
    return [word for name, n in resources.items() for word in ("--resource", f"{name}={n!r}")]
