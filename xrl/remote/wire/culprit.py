"""Finds the part of a value that cannot be pickled, and says how to reach it."""

import inspect
import json
import time
from collections.abc import Iterable, Iterator
from typing import Any

from xrl.remote.exceptions import RemoteSerializeError
from xrl.remote.wire import codec

_SEARCH_SECONDS = 2.0


def explain(what: str, roots: Iterable[tuple[str, Any]], error: Exception) -> RemoteSerializeError:
    """The error for `what`, which is made of the named values in `roots`."""
    deadline = time.monotonic() + _SEARCH_SECONDS
    seen: dict[int, Any] = {}
    path, kind = "", ""
    while len(seen) < 50 and (found := _first_bad(roots, seen, deadline)):
        path, value = found
        kind, seen[id(value)] = type(value).__name__, value
        roots = _parts(path, value)
    where = f"{path} (a {kind})" if path else "it"
    return RemoteSerializeError(
        f"Cannot send {what}: {where} cannot be pickled ({type(error).__name__}: {error}). "
        "Leave it out, or create it where it is used."
    )


def _first_bad(
    candidates: Iterable[tuple[str, Any]], seen: dict[int, Any], deadline: float
) -> tuple[str, Any] | None:
    for path, value in candidates:
        if time.monotonic() > deadline:
            break
        if id(value) not in seen:
            try:
                codec.dumps(value)
            except Exception:
                return path, value
    return None


def _parts(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for key, item in value.items():
            shown = json.dumps(key, ensure_ascii=False) if isinstance(key, str) else repr(key)
            yield f"{path}[{shown}]", item
    elif isinstance(value, (list, tuple)):
        for index, item in enumerate(value):
            yield f"{path}[{index}]", item
    elif inspect.ismethod(value):
        yield f"{path}.__self__", value.__self__
    elif inspect.isfunction(value):
        variables = inspect.getclosurevars(value)
        for name, item in {**variables.globals, **variables.nonlocals}.items():
            yield f"{path} uses {name}", item
    else:
        slots = [name for cls in type(value).__mro__ for name in vars(cls).get("__slots__", ())]
        fields = {name: getattr(value, name, None) for name in slots}
        for name, item in {**fields, **getattr(value, "__dict__", {})}.items():
            if not name.startswith(("__", "_abc_", "_xrl")) or inspect.isfunction(item):
                yield f"{path}.{name}", item
