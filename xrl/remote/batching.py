"""`batched`: a method that takes lists, and that each caller gives one item."""

import functools
import inspect
from collections.abc import Callable, Coroutine, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar, overload

from xrl._checks import integer, number

S = TypeVar("S")
A = TypeVar("A")
R = TypeVar("R")
#: `return actions, values` would pass for the results of a batch of two, so tuples are refused.
_NOT_ROWS = (Mapping, str, bytes, set, tuple)


class Limits(NamedTuple):
    max_size: int
    wait_s: float


class Columns(NamedTuple):
    """The arguments of several calls, as a list for each parameter."""

    size: int
    args: list[list[Any]]
    kwargs: dict[str, list[Any]]


class _Decorator(Protocol):
    @overload
    def __call__(self, method: Callable[[S, list[A]], Sequence[R]], /) -> Callable[[S, A], R]: ...
    @overload
    def __call__(
        self, method: Callable[..., Coroutine[Any, Any, Sequence[R]]], /
    ) -> Callable[..., Coroutine[Any, Any, R]]: ...
    @overload
    def __call__(self, method: Callable[..., Any], /) -> Callable[..., Any]: ...


def batched(max_size: int, wait_s: float = 0.002) -> _Decorator:
    """Run the waiting calls of an actor's method, from any callers, as one.

    The method gets a list for each argument, and returns one result for each call. A caller passes
    single items and gets a single result. Outside an actor, each call is a batch of one.

    Args:
        max_size: The most calls in a batch. A full batch runs at once.
        wait_s: How many seconds the first call of a batch waits for others.
    """
    if callable(max_size):
        raise TypeError("xrl.batched needs a size, as in @xrl.batched(max_size=64).")
    limits = Limits(integer("max_size", max_size, 1), number("wait_s", wait_s, high=3600))

    def decorate(method: Any, /) -> Any:
        is_generator = inspect.isgeneratorfunction(method) or inspect.isasyncgenfunction(method)
        if is_generator or not inspect.isfunction(method):
            raise TypeError(f"xrl.batched goes on a method that returns a list, not on {method!r}.")

        def call(self: object, /, *args: Any, **kwargs: Any) -> Any:
            batch = _columns(args, kwargs)
            return _results(method(self, *batch.args, **batch.kwargs), batch, args, method)

        async def call_async(self: object, /, *args: Any, **kwargs: Any) -> Any:
            batch = _columns(args, kwargs)
            return _results(await method(self, *batch.args, **batch.kwargs), batch, args, method)

        wrapper = call_async if inspect.iscoroutinefunction(method) else call
        vars(functools.update_wrapper(wrapper, method))["_xrl_batched"] = limits
        return wrapper

    return decorate


def limits_of(member: object) -> Limits | None:
    """The limits of a class's member, if it is a batched method."""
    return vars(member).get("_xrl_batched") if inspect.isfunction(member) else None


def _columns(args: Sequence[Any], kwargs: dict[str, Any]) -> Columns:
    """A job passes a whole batch as the only argument, through any decorators on the method."""
    if args and type(args[0]) is Columns:
        return args[0]
    return Columns(1, [[arg] for arg in args], {name: [arg] for name, arg in kwargs.items()})


def _results(returned: Any, batch: Columns, args: Sequence[Any], method: Any) -> Any:
    is_list = hasattr(returned, "__len__") and not isinstance(returned, _NOT_ROWS)
    is_list = is_list and getattr(returned, "ndim", 1) != 0
    if not is_list or len(returned) != batch.size:
        what = f"{len(returned)} results" if is_list else f"a {type(returned).__name__}"
        raise ValueError(
            f"{method.__qualname__} returned {what} for a batch of {batch.size}. A batched "
            "method returns a list with one result for each call, in their order, such as "
            "list(zip(actions, values))."
        )
    results = list(returned)
    return results if args and args[0] is batch else results[0]
