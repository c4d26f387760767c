"""A user's env, model or recipe as `module:name`, as commands and checkpoints refer to one."""

import importlib
import re
import sys
from functools import reduce
from pathlib import Path
from typing import Any

_NAME = re.compile(r"[\w.]+:[\w.]+")


def is_name(value: Any) -> bool:
    return isinstance(value, str) and bool(_NAME.fullmatch(value))


def resolve(name: str) -> Any:
    if not is_name(name):
        raise ValueError(f"{name!r} is not of the form module:name, such as nets.small:Net.")
    module, _, attributes = name.partition(":")
    try:
        return reduce(getattr, attributes.split("."), importlib.import_module(module))
    except (ModuleNotFoundError, AttributeError) as error:
        raise ValueError(f"Cannot find {name}: {error}.") from None


def name_of(value: Any) -> str | None:
    if value is None or isinstance(value, str):
        return value
    if not hasattr(value, "__qualname__"):
        return f"<{type(value).__name__}>"
    return f"{value.__module__}:{value.__qualname__}"


def recall(name: str, kinds: tuple[type, ...], what: str, checkpoint: Path) -> type:
    """The class that a checkpoint names.

    Loading must not run what the checkpoint's author chose. So a function is never taken, nor
    a module that came in the run's own folder, nor a package's `__main__`.
    """
    module, run = name.partition(":")[0], checkpoint.resolve()
    run = run.parents[1] if run.parent.name == "checkpoints" else run
    places = [Path(entry, *module.split(".")).resolve() for entry in sys.path]
    shipped = any(
        part.is_relative_to(run) and (part.is_dir() or any(part.parent.glob(f"{part.name}.*")))
        for place in (places if is_name(name) else ())
        for part in [place, *place.parents][: module.count(".") + 1]
    )
    flag = what.removeprefix("eval_").removesuffix("s")
    advice = f"The run used the {what} {name}. Pass it again, with {what}= or --{flag}."
    if is_name(name) and not module.endswith(".__main__") and not shipped:
        try:
            found = resolve(name)
        except ValueError as error:
            raise ValueError(f"{advice} {error}") from None
        if isinstance(found, type) and issubclass(found, kinds):
            return found
    raise ValueError(advice)
