"""Actors and the cluster that runs them. docs/architecture.md is the map."""

import importlib
import sys
from types import ModuleType
from typing import NoReturn


def __getattr__(name: str) -> object:
    # PARL programs reach these after a bare `import`.
    if name in ("client", "exceptions", "future_mode"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


class _Package(ModuleType):
    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError(
            "`@xrl.remote` is Ray's spelling. In xrl, put @xrl.remote_class on a class, with "
            "n_cpu and n_gpu for num_cpus and num_gpus. A function can be a small class's method."
        )


sys.modules[__name__].__class__ = _Package
