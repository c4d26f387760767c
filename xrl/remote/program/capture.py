"""In a client: notes the state of the program, for the actors that it is about to create."""

import linecache
import os
import sys

from xrl.remote.program import gym_ids, log_levels, modules
from xrl.remote.program.state import ProgramState

#: Characters of a notebook's latest cells that an actor gets.
_SOURCE_LIMIT = 256 << 10


def script_source() -> dict[str, list[str]]:
    """Read on connecting, because the script may be edited while it runs."""
    script = getattr(sys.modules.get("__main__"), "__file__", None)
    return {script: linecache.getlines(script)} if script else {}


def capture(script: dict[str, list[str]], setup: bytes, with_environ: bool) -> ProgramState:
    """With the paths as this process sees them."""
    return ProgramState(
        shipped=False,
        cwd=os.getcwd(),
        import_path=[os.path.abspath(entry) for entry in sys.path],
        modules={
            name: os.path.abspath(spec.origin or "") for name, spec in modules.own_modules().items()
        },
        argv=sys.argv,
        environ=dict(os.environ) if with_environ else None,
        log_levels=log_levels.capture(),
        gym_ids=gym_ids.capture(),
        sources={**_sources_in_memory(), **script},
        setup=setup,
    )


def with_original_paths(state: ProgramState, inherited: ProgramState, root: str) -> ProgramState:
    """For an actor that runs in a snapshot at `root`: name its paths as the first client did."""

    def is_shipped(path: str) -> bool:
        return f"{path}/".startswith(f"{root}/")

    def original(path: str) -> str:
        return path[len(root) :] or "/" if is_shipped(path) else path

    own = {
        name: original(location) for name, location in state.modules.items() if is_shipped(location)
    }
    return state._replace(
        shipped=True,
        cwd=original(state.cwd),
        import_path=[original(entry) for entry in state.import_path if is_shipped(entry)],
        modules={**inherited.modules, **own},
    )


def _sources_in_memory() -> dict[str, list[str]]:
    """A notebook's cells, or in an actor what it was given. These have no modification time."""
    found, room = {}, _SOURCE_LIMIT
    for name, entry in reversed(linecache.cache.copy().items()):
        if len(entry) == 4 and entry[1] is None and (size := sum(map(len, entry[2]))) < room:
            found[name], room = entry[2], room - size
    return found
