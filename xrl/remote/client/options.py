"""The options of an actor, checked where the user writes them."""

import math
import numbers
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from xrl._checks import NONE, check
from xrl.remote import user_resources
from xrl.remote.user_resources import is_amount


class Options(NamedTuple):
    wait: bool = True
    n_cpu: float = 1
    n_gpu: float = 0
    resources: Mapping[str, float] | None = None
    placement: str | None = None
    max_memory: float | None = None
    max_restarts: int = 0
    checkpoint_every: float | None = None
    env_vars: Mapping[str, str] | None = None
    host: str | None = None
    max_concurrency: int | None = None

    def updated(self, changes: Mapping[str, Any]) -> "Options":
        for name, value in changes.items():
            if name not in _RULES:
                raise TypeError(_unknown(name))
            check(name, value, *_RULES[name])
        if changes.get("env_vars"):  # a copy, so that what was checked is what is used
            changes = {**changes, "env_vars": dict(changes["env_vars"])}
        if "resources" in changes:
            changes = {**changes, "resources": user_resources.checked(changes["resources"])}
        return self._replace(**changes)


class Naming(NamedTuple):
    """The options that are for one actor, and so not for `remote_class`."""

    name: str | None = None
    detached: bool = False
    get_if_exists: bool = False
    #: For a submitted run: its command, to show.
    command: str = ""


def check_timeout(timeout: Any) -> None:
    if timeout is not None:
        check("timeout", timeout, numbers.Real, lambda s: not math.isnan(s), "seconds, or None")


def is_text(value: str) -> bool:
    return 0 < len(value) <= 200 and value.isprintable()


def _is_environment(variables: Mapping[Any, Any]) -> bool:
    if not all(isinstance(text, str) for pair in variables.items() for text in pair):
        return False
    everything = "".join([*variables, *variables.values()])
    named = all(name and "=" not in name for name in variables)
    try:
        return named and "\0" not in everything and len(everything.encode()) < 16_000
    except UnicodeError:
        return False


_RULES: dict[str, tuple[Any, Callable[[Any], bool] | None, str]] = {
    "wait": (bool, None, "True or False"),
    "n_cpu": (numbers.Real, is_amount, "a number of CPUs: 0, or from 0.001 up"),
    "n_gpu": (
        numbers.Real,
        lambda value: is_amount(value) and (value < 1 or value == int(value)),
        "a whole number of GPUs, or a fraction of one",
    ),
    "resources": ((Mapping, NONE), None, "a dict of names and amounts, such as {'robot': 1}"),
    "placement": ((str, NONE), lambda how: how in ("pack", "spread"), "'pack', 'spread' or None"),
    "max_concurrency": ((numbers.Integral, NONE), lambda n: 1 <= n <= 10**6, "from 1 to 1,000,000"),
    "max_memory": ((numbers.Real, NONE), lambda mb: 0 < mb < math.inf, "a positive number of MB"),
    "max_restarts": (numbers.Integral, lambda n: -1 <= n < 2**31, "a count, or -1 for always"),
    "checkpoint_every": ((numbers.Real, NONE), lambda s: 0.001 <= s < 1e9, "a number of seconds"),
    "env_vars": ((Mapping, NONE), _is_environment, "a dict of strings, under 16 KB in all"),
    "host": ((str, NONE), is_text, "a host name or address that `xrl status` lists"),
}


def _unknown(name: str) -> str:
    import difflib

    near = difflib.get_close_matches(name, _RULES, n=1)
    hint = f" Did you mean {near[0]}?" if near else ""
    if name == "name":
        hint = " A name is for one actor: xrl.options(Cls, name=...)(...)."
    elif name in ("detached", "get_if_exists", "lifetime"):  # the last is Ray's
        hint = " One actor can outlive its program: xrl.options(Cls, name=..., detached=True)(...)."
    return f"{name} is not an option of an actor.{hint} The options are {', '.join(_RULES)}."
