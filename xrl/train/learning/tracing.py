"""Records one update as a graph of tensor operations, or says why that would not be faithful.

The update runs once on fake tensors, which have shapes and no values, so it changes nothing. Every
real tensor that it touches (weights, optimizer states, schedules) becomes an input of the graph,
which changes them in place. Whatever Python did meanwhile is frozen into the graph, so an update
that reads values into Python, or depends on Python state that changes, is refused.
"""

import random
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, fx, nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import _disable_current_modes

from xrl.train.learning.batch import Batch, Stats

_READS = {"item", "tolist", "numpy", "__array__", "__bool__", "__float__", "__int__", "__index__"}


class NotCompilable(Exception):
    """Its text is the cause and the cure."""


class Trace(NamedTuple):
    #: Takes the batch's tensors and then `captured`. Gives a tensor for each of `stat_names`.
    graph: fx.GraphModule
    captured: list[Tensor]
    stat_names: list[str]

    def same_as(self, other: "Trace") -> bool:
        pairs = zip(self.captured, other.captured, strict=False)
        return self.graph.code == other.graph.code and all(a is b or a.equal(b) for a, b in pairs)


def trace_update(update: Callable[[Batch], Stats], batch: Batch) -> Trace:
    stat_names: list[str] = []
    guard = _Guard()

    def flat_update(*tensors: Tensor) -> list[Tensor]:
        with guard:
            stats = update(Batch(**dict(zip(vars(batch), tensors, strict=True))))
        stat_names.extend(stats)
        return [value.clone() for value in stats.values()]  # a stat may be a view of a weight

    before = _random_states()
    try:
        with _without_validation():
            tracer = make_fx(flat_update, tracing_mode="fake", _allow_non_fake_inputs=True)
            # Copies, because one tensor under two names would be traced as one input.
            graph = tracer(*(tensor.clone() for tensor in vars(batch).values()))
    except NotCompilable:
        raise
    except Exception as error:  # torch has dozens of types for what it cannot trace
        cause = str(error).strip().partition("\n")[0]
        raise NotCompilable(
            f"torch cannot trace {_user_line(traceback.walk_tb(error.__traceback__), -1)} "
            f"({type(error).__name__}: {cause:.200}). Use plain tensor operations there"
        ) from None
    finally:
        guard.restore()
    if _random_states() != before:
        raise NotCompilable("it draws from numpy's or Python's random numbers. Use torch's")
    if any(_has_unknown_shape(node.meta.get("val")) for node in graph.graph.nodes):
        raise NotCompilable(
            "a tensor's shape depends on its values, as in x[mask]. Multiply by the mask instead"
        )
    return Trace(*_with_tensors_as_inputs(graph, len(vars(batch))), stat_names)


class _Guard(torch.overrides.TorchFunctionMode):
    """Sees each call of torch. It refuses reads of values, and keeps copies of real tensors.

    The copies are needed because torch does run an operation such as `count += 1` for real, when
    none of its arguments is fake.
    """

    def __init__(self) -> None:
        super().__init__()
        self._originals: dict[int, tuple[Tensor, Tensor]] = {}

    def restore(self) -> None:
        for tensor, original in reversed(self._originals.values()):
            if not tensor.equal(original):
                tensor.detach().copy_(original)

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if getattr(func, "__name__", "") in _READS:
            frames = [*traceback.walk_stack(sys._getframe(1))]
            if any(f.f_globals.get("__name__", "").startswith("torch.optim") for f, _ in frames):
                raise NotCompilable(
                    "its optimizer reads a tensor into Python. Use one from xrl.train.parts"
                )
            raise NotCompilable(
                f"{_user_line(iter(frames), 0)} reads a tensor's value into Python. In place of an "
                "`if` use torch.where, and in place of .item() or numpy keep the tensor"
            )
        for arg in (*args, *(kwargs or {}).values()):
            if type(arg) in (Tensor, nn.Parameter) and id(arg) not in self._originals:
                with _disable_current_modes():
                    self._originals[id(arg)] = arg, arg.detach().clone()
        return func(*args, **kwargs or {})


def _user_line(frames: Iterator[tuple[Any, int]], which: int) -> str:
    """The first (0) or last (-1) of these frames that is in neither torch nor this file."""
    lines = [
        f"{frame.f_code.co_filename}, line {line},"
        for frame, line in frames
        if frame.f_globals.get("__name__", "torch").partition(".")[0] != "torch"
        and frame.f_globals is not globals()
    ]
    return lines[which] if lines else "it"


@contextmanager
def _without_validation() -> Iterator[None]:
    """torch's distributions check their arguments' values. The eager updates have done that."""
    distribution = torch.distributions.Distribution
    before = distribution._validate_args
    distribution.set_default_validate_args(False)
    try:
        yield
    finally:
        distribution.set_default_validate_args(before)


def _random_states() -> tuple[object, str]:
    return random.getstate(), repr(np.random.get_state())


def _has_unknown_shape(value: object) -> bool:
    if isinstance(value, Tensor):
        return not all(isinstance(size, int) for size in value.shape)
    return isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool)


def _with_tensors_as_inputs(
    module: fx.GraphModule, batch_inputs: int
) -> tuple[fx.GraphModule, list[Tensor]]:
    graph = module.graph
    captured: list[Tensor] = []
    inputs: dict[object, fx.Node] = {}
    last = [*graph.nodes][batch_inputs - 1]
    for node in reversed([*graph.nodes]):
        if getattr(node.target, "namespace", None) == "profiler":  # torch's optimizers add these
            graph.erase_node(node)
    for node in graph.find_nodes(op="get_attr"):
        tensor = getattr(module, node.target)
        if not isinstance(tensor, Tensor):
            raise NotCompilable(f"it uses a {type(tensor).__name__}. Use torch's default one")
        key = tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype  # `w.data` is `w`
        if key not in inputs:
            with graph.inserting_after(last):
                last = inputs[key] = graph.placeholder(f"captured_{len(captured)}")
            captured.append(tensor)
        node.replace_all_uses_with(inputs[key])
        graph.erase_node(node)
    return fx.GraphModule(nn.Module(), graph), captured
