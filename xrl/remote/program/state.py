"""What a new actor inherits from the process that creates it: `capture` there, `apply` here."""

import linecache
import os
import sys
from collections.abc import Collection
from types import ModuleType
from typing import Any, NamedTuple

from xrl.remote.program import gym_ids, log_levels
from xrl.remote.program.gym_ids import PackedSpec
from xrl.remote.program.log_levels import Levels
from xrl.remote.program.modules import find_at, own_modules
from xrl.remote.protocol import snapshot
from xrl.remote.serialize import codec

#: Characters of a notebook's latest cells that an actor gets.
_SOURCE_LIMIT = 256 << 10


class ProgramState(NamedTuple):
    #: Whether a snapshot comes with it. The paths below then name places within that.
    shipped: bool
    cwd: str
    import_path: list[str]
    #: The file or folder of each of the program's own modules, even those off the import path.
    modules: dict[str, str]
    argv: list[str]
    #: None on a started cluster, whose hosts have environments of their own.
    environ: dict[str, str] | None
    log_levels: Levels
    gym_ids: list[PackedSpec]
    #: The lines of the script and of a notebook's cells, for tracebacks.
    sources: dict[str, list[str]]
    #: The pickle of `connect`'s `setup`, or nothing.
    setup: bytes


def script_source() -> dict[str, list[str]]:
    """The script's lines. Read them on connecting, because it may be edited while it runs."""
    script = getattr(sys.modules.get("__main__"), "__file__", None)
    return {script: linecache.getlines(script)} if script else {}


def capture(script: dict[str, list[str]], setup: bytes, with_environ: bool) -> ProgramState:
    """This process's state, with the paths as it sees them."""
    return ProgramState(
        shipped=False,
        cwd=os.getcwd(),
        import_path=[os.path.abspath(entry) for entry in sys.path],
        modules={name: os.path.abspath(spec.origin or "") for name, spec in own_modules().items()},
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

    own = {name: original(path) for name, path in state.modules.items() if is_shipped(path)}
    return state._replace(
        shipped=True,
        cwd=original(state.cwd),
        import_path=[original(entry) for entry in state.import_path if is_shipped(entry)],
        modules={**inherited.modules, **own},
    )


def _sources_in_memory() -> dict[str, list[str]]:
    """The sources that have no file: a notebook's cells, or those that an actor inherited."""
    found, room = {}, _SOURCE_LIMIT
    for name, entry in reversed(linecache.cache.copy().items()):
        if len(entry) == 4 and entry[1] is None and (size := sum(map(len, entry[2]))) < room:
            found[name], room = entry[2], room - size
    return found


def apply(state: ProgramState, root: str, own_variables: Collection[str]) -> None:
    """`root` is where the snapshot is, if there is one. `own_variables` keep their values."""

    def here(path: str) -> str:
        return snapshot.inside(root, path) if root else path

    if state.environ is not None:
        for name in os.environ.keys() - state.environ.keys() - {*own_variables}:
            del os.environ[name]
        changed = state.environ.items() - os.environ.items()
        os.environ.update({name: value for name, value in changed if name not in own_variables})
    os.chdir(here(state.cwd))
    sys.argv = state.argv  # a module may parse flags as it loads
    sys.path[:] = dict.fromkeys([*map(here, state.import_path), *sys.path])
    paths = {name: here(path) for name, path in state.modules.items()}
    # A library with compiled parts is not shipped, and the host's own copy must not be hidden.
    find_at({name: path for name, path in paths.items() if os.path.exists(path)})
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
