"""Whom the cluster shows as holding this process's actors."""

import json
import os
import socket
import sys
from typing import NamedTuple

from xrl.remote import job_context, settings
from xrl.remote.system import processes


class Holder(NamedTuple):
    user: str
    #: A script and its host, a submitted run or a detached actor.
    program: str
    #: The key of the job that this process is, or whose submitted command it is part of.
    job: str | None = None


def script() -> str:
    """This program's script, or for a package that is run, its command."""
    main = sys.modules.get("__main__")
    path = getattr(main, "__file__", None) or ""
    package = os.path.basename(path) == "__main__.py" and getattr(main, "__package__", None)
    if (package or os.path.basename(path)) == "xrl":
        return settings.printable(" ".join(["xrl", *sys.argv[1:2]]))
    if settings.RUN_VARIABLE in os.environ:  # the rest is a long path in the worker's folder
        path = os.path.basename(path)
    return settings.printable(f"python -m {package}" if package else path or os.getcwd())


def current() -> Holder:
    """An actor's own actors count for the program that it is part of."""
    if job := job_context.job:
        return Holder(job.spec.user, job.spec.program, job.setup.assignment.key)
    if run := os.environ.get(settings.RUN_VARIABLE):
        return Holder(*json.loads(run))
    folder, name = os.path.split(script())
    name = os.path.basename(folder) if name == "__main__.py" else name
    return Holder(settings.printable(processes.user_name()), f"{name} on {socket.gethostname()}")
