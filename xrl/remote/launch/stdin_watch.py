"""A launched `xrl connect`'s standard input: it brings the token, and its end means "leave"."""

import os
import signal
import stat
import sys
import threading
from contextlib import suppress

from xrl.remote import settings
from xrl.remote.exceptions import ClusterConnectionError


def accept(python: str) -> str:
    """Returns the token, if this interpreter can serve a client that runs that Python."""
    if python != settings.python_version():
        raise ClusterConnectionError(
            f"{sys.executable} is Python {settings.python_version()}, and the client runs "
            f"Python {python}. Name an interpreter of that version with `python`."
        )
    if not (token := sys.stdin.buffer.readline().strip()):
        raise ClusterConnectionError("The launcher has gone, or its token did not arrive.")
    return token.decode()


def watch() -> None:
    """Have the input's end stop this process. A batch job's is a file, and is exempt."""
    if not stat.S_ISREG(os.fstat(0).st_mode):
        threading.Thread(target=_await_end, daemon=True).start()


def _await_end() -> None:
    with suppress(OSError):
        while os.read(0, 4096):
            pass
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
