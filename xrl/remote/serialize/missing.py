"""In a job: finds what an error says is missing, for client/advice.py to explain."""

import os
import re
import traceback
from contextlib import suppress
from typing import NamedTuple

#: Simulators report a missing file in their own words and types, so any path in a message counts.
_PATHS = re.compile(r"""'([^'\n]+)'|"([^"\n]+)"|([^\s'",:()]*[./][^\s'",:()]*\w)""")
_MAX_PATHS = 20
_NO_RESOLVER = "UnsupportedInterpolationType"  # OmegaConf's


class Missing(NamedTuple):
    host: str
    #: Whether the actor runs in a snapshot, rather than among its program's own files.
    shipped: bool
    module: str
    #: Paths that the snapshot lacks, as the first client would name them.
    paths: list[str]
    #: Whether an earlier incarnation may have written those.
    is_restarted: bool
    variable: str
    #: Whether absl flags or OmegaConf resolvers are missing, which only `setup` can bring.
    needs_setup: bool


def find(error: BaseException, host: str, root: str, is_restarted: bool) -> Missing:
    cause = error if isinstance(error, ModuleNotFoundError) else error.__cause__
    module = cause.name if isinstance(cause, ModuleNotFoundError) else None
    paths = []
    if root:
        with suppress(Exception):  # the user's `__str__` failed, or gave what no path can hold
            for found in _PATHS.findall(str(error)[:4000])[:_MAX_PATHS]:
                path = os.path.realpath("".join(found))
                if path.startswith(root + os.sep) and not os.path.exists(path):
                    paths.append(path[len(root) :])
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    raiser = frames[-1].f_globals.get("__name__", "") if frames else ""
    key = error.args[0] if isinstance(error, KeyError) and error.args else None
    variable = key if raiser == "os" and isinstance(key, str) else ""
    needs_setup = raiser.startswith("absl.flags") or type(error).__name__ == _NO_RESOLVER
    return Missing(host, bool(root), module or "", paths, is_restarted, variable, needs_setup)
