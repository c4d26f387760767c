"""What a handle knows of its actor's class, so that a process without the class can call it."""

import dis
import functools
import inspect
from typing import Any

import msgspec

from xrl.remote.actor_host import is_async
from xrl.remote.batching import limits_of

FORWARDED = ("__call__", "__getitem__", "__setitem__", "__delitem__", "__contains__", "__len__")


class ClassInfo(msgspec.Struct, array_like=True):
    class_name: str
    wait: bool
    #: Each method's positional parameters.
    methods: dict[str, list[str]]
    generators: list[str]
    #: Methods that `__init__` may hide behind an attribute.
    maybe_shadowed: list[str]
    has_iter: bool
    has_async_methods: bool
    has_batched_methods: bool


def describe(cls: type, wait: bool) -> ClassInfo:
    members = {name: value for base in reversed(cls.__mro__) for name, value in vars(base).items()}
    methods, functions = {}, {}
    for name, member in members.items():
        if name.startswith(("__", "_xrl")) and name not in FORWARDED:
            continue
        if isinstance(member, (functools.partialmethod, functools.singledispatchmethod)):
            member = member.func
        function = getattr(member, "__func__", member)
        if callable(function) and hasattr(type(member), "__get__"):
            methods[name], functions[name] = parameters(member), function
    assigned = [name for base in cls.__mro__ for name in _assigned_methods(base, methods)]
    return ClassInfo(
        cls.__name__,
        wait,
        methods,
        generators=[name for name, function in functions.items() if _is_generator(function)],
        maybe_shadowed=assigned,
        has_iter="__iter__" in members,
        has_async_methods=any(map(is_async, functions.values())),
        has_batched_methods=any(map(limits_of, functions.values())),
    )


def _is_generator(function: Any) -> bool:
    return inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)


def parameters(member: Any) -> list[str]:
    code = getattr(inspect.unwrap(getattr(member, "__func__", member)), "__code__", None)
    first = 0 if isinstance(member, staticmethod) else 1
    return list(code.co_varnames[first : code.co_argcount]) if code else []


def _assigned_methods(cls: type, methods: dict[str, Any]) -> list[str]:
    """The methods that `__init__` assigns to. With wait=False, the job's report comes too late."""
    code = getattr(vars(cls).get("__init__"), "__code__", None)
    if code is None or methods.keys().isdisjoint(code.co_names):
        return []
    stores = (op.argval for op in dis.get_instructions(code) if op.opname == "STORE_ATTR")
    return [name for name in stores if name in methods]
