"""The detached actor that runs the command of `xrl submit`."""

import atexit
import glob
import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress

from xrl.remote import actor_host, job_context, settings
from xrl.remote.client import holder
from xrl.remote.job_context import JobInfo
from xrl.remote.protocol import snapshot
from xrl.remote.protocol.job_stats import BUILT
from xrl.remote.protocol.worker_messages import CommandEnded
from xrl.remote.system import processes, shortage


class CannotRun(Exception):
    """The message is for the user of `xrl submit`."""


class Run:
    """Runs `command` in this job's copy of the project, and ends the job when that ends.

    The worker then kills whatever the command has left running. `python_path` and `files`,
    which are patterns, have the submitter's absolute paths.
    """

    def __init__(
        self, command: Sequence[str], python_path: Sequence[str], files: Sequence[str]
    ) -> None:
        assert job_context.job is not None
        self._job, self._is_stopping = job_context.job, False
        try:
            self._child = subprocess.Popen(command, env=_environment(self._job, python_path, files))
        except OSError as error:
            raise CannotRun(_explain(error, command[0], self._job.context.host)) from None
        self._waiter = threading.Thread(target=self._wait, name="xrl-command", daemon=True)
        self._waiter.start()
        atexit.register(self._stop)

    def _wait(self) -> None:
        with suppress(ChildProcessError):  # there are none left
            while True:
                pid, status = os.wait()  # a job also inherits its descendants' orphans
                if pid == self._child.pid and not self._is_stopping:
                    while not actor_host.page[BUILT]:  # or it would count as a failure to start
                        time.sleep(0.001)
                    self._job.tell_worker(CommandEnded(status))
                    os._exit(0)

    def _stop(self) -> None:
        """The job was asked to end. Its processes have until the worker kills it."""
        self._is_stopping = True
        for pid in processes.descendants(os.getpid()):
            with suppress(ProcessLookupError, PermissionError):
                os.kill(pid, signal.SIGTERM)
        self._waiter.join()


def _environment(job: JobInfo, python_path: Sequence[str], files: Sequence[str]) -> dict[str, str]:
    env = {name: value for name, value in os.environ.items() if name != settings.PARENT_VARIABLE}
    assert job.program is not None
    # Packages that were shipped from outside the import path, as editable installs are.
    packages = [path for path in job.program.modules.values() if not path.endswith(".py")]
    folders = [*python_path, *map(os.path.dirname, packages)]
    import_path = [*(snapshot.inside(job.root, f) for f in folders), env.get("PYTHONPATH")]
    if any(import_path):
        env["PYTHONPATH"] = os.pathsep.join(dict.fromkeys(filter(None, import_path)))
    return env | {
        # So that `python` and `xrl` are the worker's own.
        "PATH": os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()]),
        "PWD": os.getcwd(),
        "PYTHONUNBUFFERED": "1",
        "XRL_ADDRESS": job.setup.master,
        "XRL_TOKEN": job.setup.token,
        settings.RUN_VARIABLE: json.dumps(holder.current()),
        settings.RUN_FILES_VARIABLE: json.dumps([glob.escape(job.root) + file for file in files]),
    }


def _explain(error: OSError, program: str, host: str) -> str:
    what = f"{program!r} cannot be run on {host}"
    if lack := shortage.explain(error):
        return f"{what}, because its worker {lack}."
    if os.path.isfile(program):
        return (
            f"{what}: it is not an executable file with a working #! line. "
            f"Name what runs it, as in `python {program}` or `sh {program}`."
        )
    if isinstance(error, FileNotFoundError) or not program:
        cure = "Check the name, and install it there or ship it with --files."
        if "=" in program and program.partition("=")[0].isidentifier():
            cure = "No shell reads it: to set a variable, write `env NAME=VALUE COMMAND`."
        elif any(character.isspace() for character in program):
            cure = "No shell splits it: leave the quotes out, or write `sh -c '...'`."
        return f"{what}: there is no such command. {cure}"
    return f"{what}: {error.strerror}."
