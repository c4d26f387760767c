"""Gives an actor the Gymnasium ids that its program can make, however they were registered."""

import dataclasses
import functools
import sys
import warnings
from contextlib import suppress
from typing import Any

from xrl.remote.program.modules import importing_frame
from xrl.remote.serialize import codec

#: The fields that Gymnasium reads of every spec when it looks an id up, and the whole spec.
PackedSpec = tuple[dict[str, Any], bytes]
_LISTED = ("id", "namespace", "name", "version")


def capture() -> list[PackedSpec]:
    packed = []
    for spec in list(getattr(sys.modules.get("gymnasium"), "registry", {}).values()):
        with suppress(Exception):  # an id that is never used must not stop the others
            listed = {field: getattr(spec, field) for field in _LISTED}
            packed.append((listed, getattr(spec, "_xrl_pickle", None) or _pickle(spec)))
    return packed


def _pickle(spec: Any) -> bytes:
    return codec.dumps_in_band(load_from_script(spec, "entry_point", "vector_entry_point"))


def load_from_script(spec: Any, *fields: str) -> Any:
    """Resolve `__main__:Name` in these fields: no actor can import it, but it pickles by value."""
    from gymnasium.envs.registration import load_env_creator

    for field in fields:
        if isinstance(entry := getattr(spec, field), str) and entry.startswith("__main__:"):
            spec = dataclasses.replace(spec, **{field: load_env_creator(entry)})
    return spec


@functools.cache
def _lazy_spec_class() -> Any:
    from gymnasium.envs.registration import EnvSpec

    class LazySpec(EnvSpec):
        """Turns into the real spec on first use. Unpickling one may import a whole simulator."""

        def __getattribute__(self, name: str) -> Any:
            fields = object.__getattribute__(self, "__dict__")
            if name in fields:
                return fields[name]
            real = codec.loads(fields["_xrl_pickle"])
            fields.update({**vars(real), **fields})
            fields.pop("_xrl_pickle", None)
            self.__class__ = type(real)
            return getattr(self, name)

    return LazySpec


class _Registry(dict[str, Any]):
    """Keeps an import from registering an inherited id again: the program may have changed it."""

    inherited: frozenset[str] = frozenset()

    def __setitem__(self, name: str, spec: Any) -> None:
        if name not in self.inherited or name not in self or importing_frame() is None:
            super().__setitem__(name, spec)


def apply(specs: list[PackedSpec]) -> None:
    if not specs:
        return
    try:
        import gymnasium
    except ImportError:  # an actor that needs it will say so
        return
    lazy, registry = _lazy_spec_class(), _Registry(gymnasium.registry)
    for listed, pickled in specs:
        spec = registry[listed["id"]] = object.__new__(lazy)
        object.__getattribute__(spec, "__dict__").update(listed, _xrl_pickle=pickled)
    registry.inherited = frozenset(listed["id"] for listed, _ in specs)
    for module in (gymnasium, gymnasium.envs, gymnasium.envs.registration):
        vars(module)["registry"] = registry
    warnings.filterwarnings("ignore", ".*Overriding environment")
