"""Which modules are the program's own, and how an actor finds them where the program did."""

import importlib.util
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import FrameType, ModuleType

import cloudpickle

import xrl

_ENTRY_SCRIPT = ("__main__", "__mp_main__")
#: The loaded modules that are not the program's own. With torch there are thousands.
_foreign: set[str] = set(_ENTRY_SCRIPT)


def is_installed(path: str) -> bool:
    """Whether the worker's own Python provides `path`."""
    parts = path.split(os.sep)
    provided = (os.path.dirname(os.__file__), os.path.dirname(os.path.abspath(xrl.__file__)))
    return (
        "site-packages" in parts
        or "dist-packages" in parts
        or any(f"{path}/".startswith(f"{folder}/") for folder in provided)
        # An environment's commands. Its other folders can hold a project.
        or (parts[-1] == "bin" and os.path.exists(f"{os.path.dirname(path)}/pyvenv.cfg"))
    )


def own_modules() -> dict[str, ModuleSpec]:
    """The loaded modules whose files are outside the Python installation, parents first.

    Those that `pickle` could not refer to are set to travel by value instead: one that was made
    with `exec`, or one with a dotted name and no package above it.
    """
    found, loaded = {}, sys.modules.copy()
    for name in sorted(loaded.keys() - _foreign):
        module = loaded[name]
        # Not by `vars` or `isinstance`: touching a lazy module would load it.
        is_module = issubclass(type(module), ModuleType)
        members = object.__getattribute__(module, "__dict__") if is_module else {}
        spec = members.get("__spec__")
        if isinstance(spec, ModuleSpec) and spec.has_location:
            if spec.name == name and not is_installed(spec.origin or ""):
                if name.partition(".")[0] in loaded:
                    found[name] = spec
                    continue
                cloudpickle.register_pickle_by_value(module)
        elif members.get("__name__") == name and _was_made_by_exec(name, members):
            cloudpickle.register_pickle_by_value(module)
        _foreign.add(name)
    return found


def _was_made_by_exec(name: str, members: dict[str, object]) -> bool:
    is_imported = members.get("__loader__") is not None or "__file__" in members
    return "__builtins__" in members and not is_imported and name.isidentifier()


def location_of(spec: ModuleSpec | None) -> str:
    """A package's folder or a module's file. Empty if it has neither, as a built-in does."""
    if spec is None or not (spec.has_location or spec.submodule_search_locations):
        return ""
    return os.path.abspath(next(iter(spec.submodule_search_locations or ()), spec.origin or ""))


def importing_frame() -> FrameType | None:
    """The top level of the module that this thread is importing, if it is importing one."""
    frame: FrameType | None = sys._getframe()
    while frame and not (frame.f_code.co_name == "<module>" and frame.f_globals.get("__spec__")):
        frame = frame.f_back
    return frame


class _Finder:
    def __init__(self, locations: dict[str, str]) -> None:
        self._locations = locations

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: object = None
    ) -> ModuleSpec | None:
        location = self._locations.get(name)
        if location is None:
            return None
        file = os.path.join(location, "__init__.py") if os.path.isdir(location) else location
        if os.path.isfile(file):
            return importlib.util.spec_from_file_location(name, file)
        if location and file == location:  # it was not shipped, or has been deleted
            return None
        spec = ModuleSpec(name, None, is_package=True)
        spec.submodule_search_locations = [location] if location else []
        return spec


def find_at(locations: dict[str, str]) -> None:
    """From now on, import these modules from these files or folders."""
    sys.meta_path.insert(0, _Finder(locations))
    # A package with no `__init__.py` is not listed, and the import path may not lead to it.
    parents = {name[:i] for name in locations for i, letter in enumerate(name) if letter == "."}
    sys.meta_path.append(_Finder(dict.fromkeys(parents - locations.keys(), "")))
