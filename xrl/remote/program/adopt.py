"""In a job: takes on the state of the program that created the actor."""

import linecache
import os
import sys
from collections.abc import Collection
from types import ModuleType
from typing import Any

from xrl.remote.program import gym_ids, log_levels, modules
from xrl.remote.program.state import ProgramState
from xrl.remote.protocol import snapshot
from xrl.remote.serialize import codec


def apply(state: ProgramState, root: str, own_variables: Collection[str]) -> None:
    """`root` is where the snapshot is, if there is one. `own_variables` keep their values."""

    def here(path: str) -> str:
        return snapshot.inside(root, path) if root else path

    if state.environ is not None:
        for name in os.environ.keys() - state.environ.keys() - {*own_variables}:
            del os.environ[name]
        os.environ.update({k: v for k, v in state.environ.items() if k not in own_variables})
    os.chdir(here(state.cwd))
    sys.argv = state.argv  # a module may parse flags as it loads
    sys.path[:] = dict.fromkeys([*map(here, state.import_path), *sys.path])
    locations = {name: here(location) for name, location in state.modules.items()}
    # A library with compiled parts is not shipped, and the host's own copy must not be hidden.
    modules.find_at(
        {name: location for name, location in locations.items() if os.path.exists(location)}
    )
    sys.modules["__main__"] = script = ModuleType("__main__")
    vars(script)["__getattr__"] = _from_script
    for name, lines in state.sources.items():
        linecache.cache[name] = 0, None, lines, name  # with no time, it is never read from disk
    log_levels.apply(state.log_levels)
    gym_ids.apply(state.gym_ids)
    if state.setup:
        codec.loads(state.setup)()


def _from_script(name: str) -> Any:
    """Lets `pickle` and `torch.save` find by name what came by value."""
    try:
        return codec.script_names[name]
    except KeyError:
        raise AttributeError(
            f"this actor has only the script's classes and functions that its code or its "
            f"arguments refer to, and {name!r} is not among them"
        ) from None
