"""Turns what a user wrote into a checked config, or says what is wrong with it."""

import dataclasses
import difflib
import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any, TypeVar, get_type_hints

import msgspec

from xrl._checks import typed
from xrl.train.config.fields import Config, Dataset, RunConfig, Schedule, schedule_bounds
from xrl.train.config.other_names import OTHER_NAMES

C = TypeVar("C", bound=RunConfig)
_WORDS = {"yes": True, "on": True, "true": True, "no": False, "off": False, "false": False}
_NUMBER = re.compile(r"[-+]?(\d+(_\d+)*\.?\d*|\.\d+)([eE][-+]?\d+)?")
_TEXT, _TEXT_LISTS = (str, str | None), (tuple[str, ...], tuple[Any, ...])


def nearest(what: str, name: Any, known: Iterable[Any]) -> str:
    """A sentence about a name that is not known."""
    names = sorted(map(str, known))
    close = difflib.get_close_matches(str(name).lower(), names, 1, 0.5)
    advice = f"Did you mean {close[0]!r}?" if close else f"Choose from {', '.join(names)}."
    return f"There is no {what} {name!r:.80}. {advice}"


def as_dict(config: Any) -> dict[str, Any]:
    """Unlike `dataclasses.asdict`, it copies none of the user's objects."""
    if dataclasses.is_dataclass(config) and not isinstance(config, type):
        config = {field.name: getattr(config, field.name) for field in dataclasses.fields(config)}
    if not isinstance(config, Mapping | None):
        raise TypeError(f"A config is a dict or one of xrl.train's configs, not {config!r:.80}.")
    return {
        key: as_dict(value) if key == "model_config" and dataclasses.is_dataclass(value) else value
        for key, value in (config or {}).items()
    }


def chosen(kind: type[RunConfig], given: Any) -> dict[str, Any]:
    """The settings that the user chose, from a dict, a Hydra config or a config dataclass."""
    if isinstance(given, Config) and not issubclass(kind, type(given)):
        raise TypeError(
            f"This algorithm takes a {kind.__qualname__}, not a {type(given).__qualname__}."
        )
    values = as_dict(given)
    if isinstance(given, RunConfig):
        named, defaults = vars(given)["_named"], as_dict(kind())
        values = {k: v for k, v in values.items() if k in named or v != defaults.get(k)}
    return merged({}, {key: _builtin(value) for key, value in values.items()})


def _builtin(value: Any) -> Any:
    """Dicts and lists in place of other containers, such as OmegaConf's."""
    if isinstance(value, dict | list | tuple | str | bytes | range):
        return value
    if isinstance(value, Mapping):
        return {key: _builtin(inner) for key, inner in value.items()}
    return [*map(_builtin, value)] if isinstance(value, Sequence) else value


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


def make_config(kind: type[C], given: Any, defaults: Mapping[str, Any] | None = None) -> C:
    """`defaults`, such as a preset or a stored run's settings, stand in for the class's own."""
    values = chosen(kind, given)
    config: C = _changed(kind(), merged(merged({}, defaults or {}), values), "")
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
    if bounds := schedule_bounds(hint):
        _check_schedule(name, result, bounds)
    return result


def _check_schedule(name: str, schedule: Schedule, bounds: Any) -> None:
    points = schedule if isinstance(schedule, tuple) else ((0, schedule),)
    steps, values = [step for step, _ in points], [value for _, value in points]
    if any(a >= b for a, b in pairwise(steps)):
        raise ValueError(f"The steps of {name}'s schedule must rise, and are {steps}.")
    if len(values) > 1:  # it may end on a bound that it only approaches, as PPO's clip does on 0
        values[-1] = math.nextafter(values[-1], values[-2])
    typed(name, schedule, bounds, lambda _: min(values))
    typed(name, schedule, bounds, lambda _: max(values))


def _read(value: Any, hint: Any) -> Any:
    if hint == str | None and str(value).lower() == "none":
        return None
    if hint == Dataset and isinstance(value, list | tuple):
        return [_read(item, str) for item in value]
    if hint in (*_TEXT, Dataset):
        return os.fspath(value) if isinstance(value, os.PathLike) else value
    if hint in _TEXT_LISTS:
        return [value] if isinstance(value, str) or callable(value) else value or []
    if hasattr(value, "tolist"):  # numpy's
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [_read(item, hint) for item in value]
    if isinstance(value, str):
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
            raise ValueError(_unknown(key, hints, prefix))
        default = getattr(defaults, key)
        if dataclasses.is_dataclass(default):
            inner = checked(key, {} if value is None else value, dict[str, Any])
            changes[key] = _changed(default, inner, f"{key}.")
        elif value is None and isinstance(default, dict):  # a YAML key with nothing under it
            changes[key] = {}
        else:
            changes[key] = checked(prefix + key, value, hints[key])
    return dataclasses.replace(defaults, **changes)


def _unknown(key: Any, known: Iterable[str], prefix: str) -> str:
    for name, note in OTHER_NAMES.get(key, ()):
        if name.partition(".")[0] in known:
            return f"There is no setting {key!r}. Use {name}{note and f': {note}'}."
    return nearest(f"{prefix.replace('.', ' ')}setting", key, known)
