"""Turns what a user wrote into a checked config, or says what is wrong with it."""

import dataclasses
import difflib
import math
import re
from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import Any, TypeVar, get_type_hints

import msgspec

from xrl._checks import typed
from xrl.train.config.fields import Config, RunConfig, Schedule

C = TypeVar("C", bound=RunConfig)
_WORDS = {"yes": True, "on": True, "true": True, "no": False, "off": False, "false": False}
_NUMBER = re.compile(r"[-+]?(\d+(_\d+)*\.?\d*|\.\d+)([eE][-+]?\d+)?")


def nearest(what: str, name: Any, known: Iterable[Any]) -> str:
    """A sentence about a name that is not known."""
    names = sorted(map(str, known))
    close = difflib.get_close_matches(str(name).lower(), names, 1, 0.5)
    advice = f"Did you mean {close[0]!r}?" if close else f"Choose from {', '.join(names)}."
    return f"There is no {what} {name!r:.80}. {advice}"


def as_dict(config: Any) -> dict[str, Any]:
    """Unlike `dataclasses.asdict`, it copies none of the user's objects."""
    if dataclasses.is_dataclass(config) and not isinstance(config, type):
        config = vars(config)
    if not isinstance(config, Mapping | None):
        raise TypeError(f"A config is a dict or one of xrl.train's configs, not {config!r:.80}.")
    return {
        key: as_dict(value) if key == "model_config" and dataclasses.is_dataclass(value) else value
        for key, value in (config or {}).items()
    }


def is_plain(value: Any) -> bool:
    """Whether a checkpoint can hold it."""
    if type(value) is dict:
        value = [*value, *value.values()]
    if type(value) in (list, tuple):
        return all(map(is_plain, value))
    return value is None or type(value) in (bool, int, float, str)


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """`base` with changes. A key such as `model_config.hidden` changes one inner value."""
    result = dict(base)
    for key, value in changes.items():
        outer, dot, inner = str(key).partition(".")
        if dot or (key == "model_config" and isinstance(value, Mapping)):
            old = result.get(outer)
            value = merged(
                old if isinstance(old, Mapping) else {}, {inner: value} if dot else value
            )
        result[outer] = value
    return result


def make_config(kind: type[C], given: Any) -> C:
    if isinstance(given, Config) and not issubclass(kind, type(given)):
        raise TypeError(
            f"This algorithm takes a {kind.__qualname__}, not a {type(given).__qualname__}."
        )
    values = merged({}, as_dict(given))
    config: C = _changed(kind(), values, "")
    if "num_envs" not in values:
        config = dataclasses.replace(config, num_envs=max(config.num_envs, config.num_workers))
    if config.num_envs < config.num_workers:
        raise ValueError(
            f"num_envs ({config.num_envs}) is the total, so it must be at least num_workers "
            f"({config.num_workers})."
        )
    return config


def checked(name: str, value: Any, hint: Any) -> Any:
    """`value` as that type. `1e6` is a whole number, and `"3e-4"` a number."""
    result = typed(name, value, hint, lambda given: _read(given, hint))
    if hint == Schedule and isinstance(result, tuple):
        steps = [step for step, _ in result]
        if any(a >= b for a, b in pairwise(steps)):
            raise ValueError(f"The steps of {name}'s schedule must rise, and are {steps}.")
    return result


def _read(value: Any, hint: Any) -> Any:
    if hasattr(value, "tolist"):  # numpy's
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [_read(item, hint) for item in value]
    if isinstance(value, str) and hint is not str:
        value = value.strip().lower()
        value = float(value) if _NUMBER.fullmatch(value) else _WORDS.get(value, value)
        value = None if value == "none" else value
    if isinstance(value, float) and not math.isfinite(value):
        raise msgspec.ValidationError("Expected a finite number")
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _changed(defaults: Any, values: Mapping[str, Any], prefix: str) -> Any:
    hints, changes = get_type_hints(type(defaults), include_extras=True), {}
    for key, value in values.items():
        if key not in hints:
            raise ValueError(nearest(f"{prefix.replace('.', ' ')}setting", key, hints))
        default = getattr(defaults, key)
        if dataclasses.is_dataclass(default):
            inner = checked(key, {} if value is None else value, dict[str, Any])
            changes[key] = _changed(default, inner, f"{key}.")
        elif value is None and isinstance(default, dict):  # a YAML key with nothing under it
            changes[key] = {}
        else:
            changes[key] = checked(prefix + key, value, hints[key])
    return dataclasses.replace(defaults, **changes)
