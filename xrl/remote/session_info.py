"""What `connect` was given, and how a `multiprocessing` child gets it."""

import binascii
import json
import os
import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from xrl.remote.settings import PARENT_VARIABLE

PLACEMENT_TIMEOUT = 300
RECONNECT_GRACE = 120
#: No program starts if one variable of its environment is over 128 KB.
_LONGEST_VARIABLE = 64 << 10


class SessionInfo(NamedTuple):
    """What a process needs to join a program's cluster, share its names, and create its actors."""

    address: str
    token: str
    session: str
    files: Sequence[str] = ()
    modules: Sequence[str] = ()
    env_vars: Mapping[str, str] = {}
    #: The pickle of `setup`, or nothing.
    setup: bytes = b""
    placement_timeout: float | None = PLACEMENT_TIMEOUT
    #: Where this process, or one that it descends from, copies the files of the program's actors.
    output_dir: str = ""
    reconnect_grace: float = RECONNECT_GRACE


def publish(info: SessionInfo | None) -> None:
    """Leave `info` for the children that are started from now on.

    The environment reaches a spawned child before it runs the script's top level. But a fork
    server that is already running keeps its old environment, so `info` also goes where
    `multiprocessing` keeps what each child inherits.
    """
    text = info and _encode(info)
    too_long = len(text or "") > _LONGEST_VARIABLE
    if info is None:
        os.environ.pop(PARENT_VARIABLE, None)
    else:
        short = SessionInfo(info.address, info.token, info.session)
        os.environ[PARENT_VARIABLE] = _encode(short if too_long else info)
    if too_long or "multiprocessing" in sys.modules:
        _inherited()[PARENT_VARIABLE] = text


def _encode(info: SessionInfo) -> str:
    return json.dumps({**info._asdict(), "setup": binascii.b2a_base64(info.setup).decode()})


def _inherited() -> dict[str, Any]:
    import multiprocessing

    config: dict[str, Any] = vars(multiprocessing.current_process())["_config"]
    return config


def from_parent() -> SessionInfo | None:
    """None unless this is a `multiprocessing` child of a connected program."""
    processes = sys.modules.get("multiprocessing")
    # A spawned child runs the entry script's top level before it knows its parent.
    is_child = processes is not None and (
        processes.parent_process() is not None
        or getattr(processes.current_process(), "_inheriting", False)
    )
    text = is_child and _inherited().get(PARENT_VARIABLE, os.environ.get(PARENT_VARIABLE))
    if not text:
        return None
    fields = json.loads(text)
    return SessionInfo(**{**fields, "setup": binascii.a2b_base64(fields["setup"])})
