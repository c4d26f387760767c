"""Actors and the cluster that runs them. docs/architecture.md is the map."""

import importlib


def __getattr__(name: str) -> object:
    # PARL programs reach these after a bare `import`.
    if name in ("client", "exceptions", "future_mode"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
