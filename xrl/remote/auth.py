"""The cluster's token: where it is kept, and how it is read or made."""

import os
from contextlib import suppress

from xrl._text import decode_text
from xrl.remote.exceptions import ClusterConnectionError
from xrl.remote.settings import home, new_id, writing_home


def clean_token(text: str) -> str:
    """Strip the whitespace and the byte order mark that an editor may have added."""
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
