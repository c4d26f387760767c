"""Recognises the errors that mean a resource has run out, and gives the cure for each."""

import errno

from xrl.remote.system import files


class Shortage(str):
    """Completes a sentence whose subject is a process: what ran out, and what to do."""


def explain(error: BaseException, folder: str = "") -> Shortage | None:
    """None unless `error` is a shortage. `folder` names the place that was being written to."""
    code = errno.ENOMEM if isinstance(error, MemoryError) else getattr(error, "errno", None)
    if code == errno.ENOMEM:
        text = "memory. Send or hold less at once, or raise its limit (`ulimit -v`) or the host's"
    elif code in (errno.EMFILE, errno.ENFILE):
        text = (
            f"file descriptors, at a limit of {files.limit()}. "
            "Close files or actors, or raise the limit with `ulimit -n`"
        )
    # For fork and spawn, EAGAIN is the limit on processes. Python reports a thread's as text.
    elif code == errno.EAGAIN or error.args == ("can't start new thread",):
        text = (
            "processes and threads. Run fewer actors on that host, "
            "or raise `ulimit -u` or the container's limit on pids"
        )
    elif code in (errno.ENOSPC, errno.EDQUOT):
        text = f"disk space in {folder or getattr(error, 'filename', '')}. Free some there"
    else:
        return None
    return Shortage(f"ran out of {text}")
