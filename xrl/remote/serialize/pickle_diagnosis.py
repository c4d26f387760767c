"""Explains why a value cannot be pickled, down to the part at fault, or cannot be unpickled."""

import functools
import inspect
import json
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from xrl.remote.exceptions import RemoteDeserializeError, RemoteSerializeError
from xrl.remote.serialize import codec
from xrl.remote.system import shortage

_SEARCH_SECONDS = 2.0


def explain(what: str, roots: Iterable[tuple[str, Any]], error: Exception) -> RemoteSerializeError:
    """The error for `what`, which is made of the named values in `roots`."""
    if isinstance(error, (MemoryError, OSError)) and (lack := shortage.explain(error)):
        return RemoteSerializeError(f"Cannot send {what}, because its process {lack}.")
    deadline = time.monotonic() + _SEARCH_SECONDS
    seen: dict[int, Any] = {}
    path, kind = "", ""
    while len(seen) < 50 and (found := _first_unpicklable(roots, seen, deadline)):
        path, value = found
        kind, seen[id(value)] = type(value).__name__, value
        roots = _parts(path, value)
    where = f"{path} (a {kind})" if path else "it"
    return RemoteSerializeError(
        f"Cannot send {what}: {where} cannot be pickled ({type(error).__name__}: {error}). "
        "Leave it out, or create it where it is used."
    )


def undecodable(error: Exception, who: str, remedy: str = "") -> RemoteDeserializeError:
    problem = f"unpickle what it was sent ({type(error).__name__}: {error}).{remedy}"
    if isinstance(error, (MemoryError, OSError)) and (lack := shortage.explain(error)):
        problem = f"take in what it was sent, because it {lack}."
    return RemoteDeserializeError(f"{who} cannot {problem}")


def _first_unpicklable(
    candidates: Iterable[tuple[str, Any]], seen: dict[int, Any], deadline: float
) -> tuple[str, Any] | None:
    with suppress(Exception):  # looking into the user's objects runs their code
        for path, value in candidates:
            if time.monotonic() > deadline:
                break
            # A part that merely points back at its parent is not to blame.
            if not codec.can_dump(value, seen.values()):
                return path, value
    return None


def _parts(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for key, item in value.items():
            shown = json.dumps(key, ensure_ascii=False) if isinstance(key, str) else repr(key)
            yield f"{path}[{shown}]", item
    elif isinstance(value, (list, tuple, deque)):
        for index, item in enumerate(value):
            yield f"{path}[{index}]", item
    elif inspect.ismethod(value):
        yield f"{path}.__self__", value.__self__
    elif inspect.isfunction(value):
        for name, item in _variables(value).items():
            yield f"{path} uses {name}", item
    elif not type(value).__module__.startswith("xrl.remote."):  # a Future or a Ref says why itself
        for name, item in _fields(value).items():
            if not name.startswith(("__", "_abc_", "_xrl")) or inspect.isfunction(item):
                yield f"{path}.{name}", item


def _variables(function: Any) -> dict[str, Any]:
    code, known = function.__code__, function.__globals__
    variables = {name: known[name] for name in code.co_names if name in known}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not assigned yet
            variables[name] = cell.cell_contents
    return variables


def _fields(value: Any) -> dict[str, Any]:
    if isinstance(value, functools.partial):
        return {"func": value.func, "args": value.args, "keywords": value.keywords}
    if inspect.isfunction(getattr(type(value), "__getstate__", None)):
        state = value.__getstate__()  # what it leaves out is not to blame
        if isinstance(state, dict):
            return state
    slots = [name for cls in type(value).__mro__ for name in vars(cls).get("__slots__", ())]
    return {
        **{name: getattr(value, name, None) for name in slots},
        **getattr(value, "__dict__", {}),
    }
