"""What every process reads from its surroundings: addresses, the token, and where files go."""

import os
import re
import sys
from contextlib import AbstractContextManager, suppress

from xrl.remote.exceptions import ClusterConnectionError
from xrl.remote.system import shortage

#: Seconds within which a dead or unreachable peer becomes an error, by default.
LIVENESS = 10.0
#: Seconds that a stopped worker gives its restartable actors to hand their state over.
LEAVING = 20.0
#: Libraries whose pickles may not load under another version.
KEY_LIBRARIES = ("cloudpickle", "numpy", "torch", "gymnasium")
#: The variable that leads a `multiprocessing` child to its parent's cluster: a SessionInfo, in JSON.
PARENT_VARIABLE = "XRL_PARENT"


def new_id() -> str:
    return os.urandom(8).hex()


def python_version() -> str:
    return f"{sys.version_info[0]}.{sys.version_info[1]}"


def library_versions() -> dict[str, str]:
    from importlib import metadata

    versions = {}
    for name in KEY_LIBRARIES:
        for distribution in metadata.distributions(name=name):
            versions[name] = distribution.version
            break
    return versions


def library_differences(ours: dict[str, str], theirs: dict[str, str]) -> str:
    return "; ".join(
        f"{name} {theirs.get(name, 'missing')} there, {version} here"
        for name, version in ours.items()
        if theirs.get(name) != version
    )


def home() -> str:
    return os.path.abspath(os.path.expanduser(os.environ.get("XRL_HOME") or "~/.xrl"))


def writing_home() -> AbstractContextManager[None]:
    """Within it, a full disk is reported with the folder's name and the cure."""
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


def decode_text(data: bytes) -> str:
    """A small text file, as an editor or a Windows shell may have saved it."""
    wide = data[:2] in (b"\xff\xfe", b"\xfe\xff")
    try:
        return data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("utf-16" if wide else "cp1252", "replace")


def clean_token(text: str) -> str:
    """Without what an editor adds, which `cat` and `open().read()` pass on."""
    return text.strip().lstrip("\ufeff").strip()


def token_path() -> str:
    return os.path.join(home(), "token")


def read_token() -> str:
    token = clean_token(os.environ.get("XRL_TOKEN", ""))
    if token:
        return token
    try:
        with open(token_path(), "rb") as file:
            token = clean_token(decode_text(file.read(4096)))
        problem = "is empty"
    except FileNotFoundError:
        problem = "does not exist"
    except OSError as error:
        problem = f"cannot be read ({error})"
    if not token:
        raise ClusterConnectionError(
            f"There is no token: XRL_TOKEN is not set, and {token_path()} {problem}. "
            "`xrl start` makes that file; copy it from the master's host."
        )
    return token


def ensure_token() -> str:
    """Read the token, making one first if there is none."""
    path = token_path()
    if not clean_token(os.environ.get("XRL_TOKEN", "")) and not os.path.exists(path):
        with writing_home():
            _make_token(path)
    return read_token()


def _make_token(path: str) -> None:
    os.makedirs(home(), mode=0o700, exist_ok=True)
    draft = f"{path}.{new_id()}"
    fd = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        with open(fd, "w") as file:
            file.write(os.urandom(32).hex() + "\n")
        with suppress(FileExistsError):
            os.link(draft, path)  # unlike a rename, it lets the first of two racing starts win
    finally:
        os.unlink(draft)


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


def forces_tcp() -> bool:
    transport = os.environ.get("XRL_TRANSPORT", "").strip().lower()
    if transport not in ("", "auto", "tcp"):
        raise ValueError(f"XRL_TRANSPORT is {transport!r}. Set it to tcp or auto, or unset it.")
    return transport == "tcp"
