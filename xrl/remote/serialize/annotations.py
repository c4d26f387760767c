"""How the annotations of a class or function travel, when it is sent by value.

Python 3.14 evaluates annotations only when they are read, and 3.12 does so for `type` aliases and
the bounds of type parameters. So a working program can hold some that cannot be evaluated, such
as a name imported under `TYPE_CHECKING`. Those travel as a `ForwardRef`, which is just their text.
"""

import functools
import sys
import types
import typing
from collections.abc import Callable
from typing import Any

ARE_DEFERRED = sys.version_info >= (3, 14)

_lib: Any = None
if sys.version_info >= (3, 14):
    import annotationlib as _lib


def _evaluate(read: Callable[..., dict[str, Any]], owner: Any) -> dict[str, Any]:
    try:
        return read(owner, format=_lib.Format.FORWARDREF)
    except Exception:  # as for `"Node" | None`, which Python cannot even give as text
        return {}


def _annotate(annotations: dict[str, Any], format: int) -> Any:
    """With its first argument given, an `__annotate__` that needs nothing from the sender."""
    if format == _lib.Format.STRING:
        return _lib.annotations_to_string(annotations)
    return dict(annotations)


def reduce_function(function: Any, reduce: Callable[[Any], Any]) -> Any:
    """For deferred annotations. `reduce` is cloudpickle's way, which evaluates them."""
    if function.__name__ == "__annotate__":
        # `update_wrapper` copies these to any object. A method's holds its class's whole namespace.
        return functools.partial, (_annotate, _evaluate(_lib.call_annotate_function, function))
    try:
        return reduce(function)
    except Exception:
        copy = types.FunctionType(
            function.__code__, function.__globals__, closure=function.__closure__
        )
        for name in "name", "qualname", "module", "doc", "defaults", "kwdefaults", "dict":
            setattr(copy, f"__{name}__", getattr(function, f"__{name}__"))
        copy.__annotations__ = _evaluate(_lib.get_annotations, function)
        return reduce(copy)


def keep_in_class(cls: type, members: dict[str, Any]) -> None:
    """Put a class's deferred annotations among the members that cloudpickle will set on it."""
    members.pop("__annotations_cache__", None)
    if annotate := vars(cls).get("__annotate_func__"):
        members["__annotate_func__"] = annotate
    elif "__annotations_cache__" in vars(cls):  # they were assigned
        members["__annotations__"] = cls.__annotations__


def _reduce_forward_ref(reference: Any) -> Any:
    """Send only its text, because it holds all the globals of the module that wrote it."""
    text = reference.evaluate(format=_lib.Format.STRING)
    return functools.partial(_lib.ForwardRef, module=reference.__forward_module__), (text,)


def _is_importable(thing: Any) -> bool:
    home = thing.__module__
    return home != "__main__" and getattr(sys.modules.get(home), thing.__name__, None) is thing


def _reduce_parameter(parameter: Any) -> Any:
    return NotImplemented if _is_importable(parameter) else (type(parameter), (parameter.__name__,))


def _reduce_type_var(variable: Any) -> Any:
    try:
        _ = variable.__bound__, variable.__constraints__
    except Exception:
        return _reduce_parameter(variable)
    return NotImplemented


def _reduce_alias(alias: Any) -> Any:
    if _is_importable(alias):
        return NotImplemented
    try:
        value = alias.__value__
        _walk(value)
    except Exception:  # it cannot be evaluated, or it contains itself and so cannot be rebuilt
        value = typing.ForwardRef(alias.__name__)
    return _build_alias, (type(alias), alias.__name__, value, alias.__type_params__)


def _walk(hint: Any) -> None:
    """Raises RecursionError for a hint that contains itself."""
    parts = hint if isinstance(hint, list) else typing.get_args(hint)
    for part in (*parts, *([hint.__value__] if hasattr(hint, "__value__") else ())):
        _walk(part)


def _build_alias(cls: Any, name: str, value: Any, parameters: tuple[Any, ...]) -> Any:
    return cls(name, value, type_params=parameters)


#: By exact type. Pickle would look for most of these by name, in the receiver's `__main__`.
REDUCERS: dict[type, Callable[[Any], Any]] = {
    typing.TypeVar: _reduce_type_var,
    typing.ParamSpec: _reduce_parameter,
    typing.ParamSpecArgs: lambda part: (getattr, (part.__origin__, "args")),
    typing.ParamSpecKwargs: lambda part: (getattr, (part.__origin__, "kwargs")),
}
if sys.version_info >= (3, 11):
    REDUCERS[typing.TypeVarTuple] = _reduce_parameter
if sys.version_info >= (3, 12):
    REDUCERS[typing.TypeAliasType] = _reduce_alias
if ARE_DEFERRED:
    REDUCERS[_lib.ForwardRef] = _reduce_forward_ref
