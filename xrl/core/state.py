"""Checking saved state against the objects that it is for, and loading all of it or none."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn


def name_mismatch(expected: Mapping[str, Any], given: Any) -> str | None:
    """How the names in `given` differ from those expected, if they do."""
    if not isinstance(given, Mapping):
        return f"it holds a {type(given).__name__} in place of a dict"
    problems = []
    for verb, names in (
        ("lacks", [name for name in expected if name not in given]),
        ("has unexpected", [name for name in given if name not in expected]),
    ):
        if names:
            more = f" and {len(names) - 4} more" if len(names) > 4 else ""
            problems.append(f"it {verb} {', '.join(map(repr, names[:4]))}{more}")
    return "; ".join(problems) or None


def tensor_mismatch(expected: Mapping[str, Any], given: Any) -> str | None:
    """How `given` differs in names or shapes from a module's state dict, if it does."""
    if problem := name_mismatch(expected, given):
        return problem
    for name, tensor in expected.items():
        # A module's extra state can be anything, and a lazy layer has no shape yet.
        if not torch.is_tensor(tensor) or nn.parameter.is_lazy(tensor):
            continue
        if not torch.is_tensor(given[name]):
            return f"{name!r} is a {type(given[name]).__name__} in place of a tensor"
        if given[name].shape != tensor.shape:
            return f"{name!r} has shape {list(given[name].shape)} in place of {list(tensor.shape)}"
    return None


def _optimizer_mismatch(optimizer: torch.optim.Optimizer, given: Any) -> str | None:
    # torch accepts moments of any shape here, and fails only at the next step.
    if problem := name_mismatch({"state": None, "param_groups": None}, given):
        return problem
    groups = optimizer.param_groups
    sizes, saved_sizes = ([len(g["params"]) for g in x] for x in (groups, given["param_groups"]))
    if sizes != saved_sizes:
        return f"it has groups of {saved_sizes} parameters in place of {sizes}"
    for group, saved in zip(groups, given["param_groups"], strict=True):
        for setting in ("betas", "alpha", "momentum"):
            if (setting in group) != (setting in saved):
                return f"it is for another kind of optimizer than {type(optimizer).__name__}"
        for parameter, index in zip(group["params"], saved["params"], strict=True):
            for name, value in given["state"].get(index, {}).items():
                if torch.is_tensor(value) and value.numel() > 1 and value.shape != parameter.shape:
                    shapes = f"{list(value.shape)} in place of {list(parameter.shape)}"
                    return f"{name!r} of parameter {index} has shape {shapes}"
    return None


def snapshot(part: Any) -> Any:
    """A copy of the state of a parameter, or of anything that has `state_dict`."""
    return part.detach().clone() if torch.is_tensor(part) else copy.deepcopy(part.state_dict())


def mismatch(part: Any, state: Any) -> str | None:
    """How `state` does not fit a parameter, a module or an optimizer, or None if it does."""
    if torch.is_tensor(part):
        return tensor_mismatch({"value": part}, {"value": state})
    if isinstance(part, nn.Module):
        return tensor_mismatch(part.state_dict(), state)
    if isinstance(part, torch.optim.Optimizer):
        return _optimizer_mismatch(part, state)
    return None


def load(part: Any, state: Any) -> None:
    """Load a copy of what `snapshot` gave."""
    if torch.is_tensor(part):
        part.detach().copy_(state)
    else:
        # An optimizer keeps the tensors that it is given, and would write to the caller's.
        part.load_state_dict(copy.deepcopy(state))


@contextmanager
def all_or_nothing(*parts: Any) -> Iterator[None]:
    """Put the parts back as they were if the block fails, even by Ctrl-C."""
    before = [snapshot(part) for part in parts]
    try:
        yield
    except BaseException:
        for part, state in zip(parts, before, strict=True):
            load(part, state)
        raise
