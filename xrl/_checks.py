"""Checks of the arguments that users pass. Each error names the argument and what it takes.

A value of the wrong type is a `TypeError`, and one out of range a `ValueError`. Every layer of xrl
uses this module, the client included, so it imports neither numpy nor anything else of xrl's.
"""

import math
import numbers
import os
from collections.abc import Callable
from typing import Any, Literal, get_args, get_origin

#: Among the `kinds` of `check`, it makes the argument optional.
NONE = type(None)


def check(
    name: str,
    value: Any,
    kinds: type | tuple[type, ...],
    fits: Callable[[Any], object] | None,
    wanted: str | Callable[[], str],
) -> None:
    """Raise "`name` must be `wanted`, not `value`." unless the value is acceptable.

    Args:
        kinds: The types that it may have. True and False are not numbers, unless `bool` is listed.
        fits: Whether a value of those types is in range. It is never asked about None.
        wanted: Text, or a function that gives it, so that a check that passes formats nothing.
    """
    right_type = isinstance(value, kinds)
    if right_type and isinstance(value, bool):
        right_type = bool in kinds if isinstance(kinds, tuple) else kinds in (bool, object)
    if not right_type or not (value is None or fits is None or fits(value)):
        text = wanted if isinstance(wanted, str) else wanted()
        raise (ValueError if right_type else TypeError)(f"{name} must be {text}, not {value!r}.")


def flag(name: str, value: Any) -> None:
    check(name, value, bool, None, "True or False")


def integer(name: str, value: Any, least: int, most: float = math.inf) -> int:
    """`value` as an int, from `least` to `most`. Floats are refused."""
    check(name, value, numbers.Integral, lambda n: least <= n <= most, lambda: _whole(least, most))
    return int(value)


def count(name: str, value: Any, least: int = 1) -> int:
    """Like `integer`, but a whole float passes, since sizes are often written as `1e6`."""
    check(
        name,
        value,
        (int, numbers.Real),  # int first, because asking an abstract class is slow
        lambda n: math.isfinite(n) and not n % 1 and n >= least,
        lambda: _whole(least, math.inf),
    )
    return int(value)


def _whole(least: int, most: float) -> str:
    bounds = f", {least} or more" if most == math.inf else f" from {least} to {most:,}"
    return f"a whole number{bounds}"


def number(name: str, value: Any, low: float = 0.0, high: float = math.inf) -> float:
    """`value` as a plain float, which can be saved with an optimizer, from `low` to `high`."""
    check(
        name,
        value,
        (float, bool, numbers.Real),  # float first, because asking an abstract class is slow
        lambda x: low <= float(x) <= high,
        lambda: f"between {low:g} and {high:g}" if isinstance(value, numbers.Real) else "a number",
    )
    return float(value)


def fraction(name: str, value: Any) -> float:
    """A `number` from 0 to 1. An array or a tensor that holds one number passes too."""
    return number(name, value.item() if hasattr(value, "item") else value, high=1)


def seconds(name: str, value: Any) -> float | None:
    """A positive time limit, or None for no limit. Infinity gives None too."""
    check(name, value, (numbers.Real, NONE), lambda s: s > 0, "a positive number of seconds")
    return None if value in (None, math.inf) else float(value)


def strings(name: str, value: Any) -> list[str]:
    """A list or a tuple of strings or paths, as a list of strings."""

    def are_text(items: Any) -> bool:
        return all(isinstance(item, (str, os.PathLike)) for item in items)

    check(name, value, (list, tuple), are_text, "a list of strings")
    return [*map(os.fspath, value)]


def typed(name: str, value: Any, hint: Any, parse: Callable[[Any], Any]) -> Any:
    """`parse(value)` as the type that a hint describes, within the hint's `msgspec.Meta` bounds.

    `parse` may refuse a value by raising `msgspec.ValidationError`.
    """
    import msgspec  # only configs need it

    try:
        return msgspec.convert(parse(value), hint)
    except msgspec.ValidationError as error:
        problem = str(error).replace("`", "")
        if get_origin(hint) is Literal:
            problem = f"Choose from {', '.join(get_args(hint))}"
        kind = TypeError if ", got " in problem else ValueError
        raise kind(f"{name} cannot be {value!r:.80}. {problem}.") from None
