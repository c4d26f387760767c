"""What a new actor takes over from the process that creates it."""

from typing import NamedTuple

from xrl.remote.program.gym_ids import PackedSpec
from xrl.remote.program.log_levels import Levels


class ProgramState(NamedTuple):
    #: Whether a snapshot comes with it. The paths below then name places within that.
    shipped: bool
    cwd: str
    import_path: list[str]
    #: The file or folder of each of the program's own modules, which a name may not lead to.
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
