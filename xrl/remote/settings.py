"""What every process reads from its surroundings: addresses, versions, and where files go."""

import os
import re
import sys
from contextlib import AbstractContextManager

from xrl.remote.system import shortage

#: Seconds within which a dead or unreachable peer becomes an error, by default.
LIVENESS = 10.0
#: Seconds that a stopped worker gives its restartable actors to hand their state over.
LEAVING = 20.0
#: Libraries whose pickles may not load under another version.
KEY_LIBRARIES = ("cloudpickle", "numpy", "torch", "gymnasium")
#: The variable that leads a `multiprocessing` child to its parent's cluster. See session_info.py.
PARENT_VARIABLE = "XRL_PARENT"
#: Set for every descendant of a worker, so that the reaper can find those that are left.
WORKER_VARIABLE = "XRL_WORKER_FOLDER"
#: Set for a submitted command. It holds the `Holder` of client/holder.py, as JSON.
RUN_VARIABLE = "XRL_RUN"
#: Also set for it: the patterns of `--files`, as JSON, which its programs ship to their actors.
RUN_FILES_VARIABLE = "XRL_RUN_FILES"
#: The address of `connect(inline=True)`.
INLINE = "inline"
LOOPBACK = "127.0.0.1"


def is_loopback(ip: str) -> bool:
    return ip.startswith("127.")


def is_private(address: str) -> bool:
    """Whether a master's address is that of a private cluster."""
    return address.startswith("ipc://")


def new_id() -> str:
    return os.urandom(8).hex()


def python_version() -> str:
    return f"{sys.version_info[0]}.{sys.version_info[1]}"


def library_versions() -> dict[str, str]:
    from importlib import metadata

    found = {name: next(iter(metadata.distributions(name=name)), None) for name in KEY_LIBRARIES}
    return {name: package.version for name, package in found.items() if package is not None}


def library_differences(ours: dict[str, str], theirs: dict[str, str]) -> str:
    return "; ".join(
        f"{name} {theirs.get(name, 'missing')} there, {version} here"
        for name, version in ours.items()
        if theirs.get(name) != version
    )


def home() -> str:
    return os.path.abspath(os.path.expanduser(os.environ.get("XRL_HOME") or "~/.xrl"))


def writing_home() -> AbstractContextManager[None]:
    """Within it, a full disk is reported with the folder's name and advice."""
    return shortage.explained("xrl", home(), "XRL_HOME")


def split_address(address: object) -> tuple[str, int]:
    text = address.strip() if isinstance(address, str) else ""
    match = re.fullmatch(r"(?:tcp://)?([^\s:/]+):([0-9]{1,5})", text)
    if not match or not 0 < int(match[2]) < 65536:
        raise ValueError(
            f"{address!r} is not an address. Write HOST:PORT with a name or an IPv4 address, "
            "such as 'localhost:8010'."
        )
    return match[1], int(match[2])


def format_size(size: float) -> str:
    for unit in ("B", "KB", "MB"):
        if size < 1024:
            return f"{size:.0f} {unit}"
        size /= 1024
    return f"{size:.1f} GB"


def thread_variables(count: int) -> dict[str, str]:
    libraries = ("OMP", "MKL", "OPENBLAS", "NUMEXPR", "NUMBA")
    names = (*(f"{library}_NUM_THREADS" for library in libraries), "OPENCV_FOR_THREADS_NUM")
    return dict.fromkeys(names, str(count))


def printable(text: str) -> str:
    """A path may hold bytes that are not UTF-8, which no message can."""
    return text.encode(errors="replace").decode()


def forced_transport() -> str:
    """What XRL_TRANSPORT asks for: "tcp", "relay", or nothing."""
    transport = os.environ.get("XRL_TRANSPORT", "").strip().lower()
    if transport not in ("", "auto", "tcp", "relay"):
        raise ValueError(
            f"XRL_TRANSPORT is {transport!r}. Set it to tcp, relay or auto, or unset it."
        )
    return "" if transport == "auto" else transport
