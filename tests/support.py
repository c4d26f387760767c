"""What the tests share: waiting on a condition, and a sandbox that knows what was left behind."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import textwrap
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import xrl

ROOT = Path(__file__).resolve().parent.parent
TRANSPORTS = ["auto", pytest.param("tcp", marks=pytest.mark.slow)]
DEVICE = os.environ.get("TEST_DEVICE", "cpu")  # where the training tests put their learners


def eventually(condition, timeout=20.0):
    """Wait until `condition()` is true, and return its value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still not true after {timeout} s"
        time.sleep(0.01)
    return value


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def need(available, what):
    """Skip for want of something that CI always has."""
    if not available:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


class Sandbox:
    """A home, a temporary folder and a project folder, for real scripts and commands."""

    def __init__(self):
        # Short, because a Unix socket's path is.
        self.root = Path(tempfile.mkdtemp(prefix="xt-", dir="/tmp"))
        self.home, self.tmp, self.project = (self.root / n for n in ("home", "tmp", "project"))
        self.tmp.mkdir()
        self.project.mkdir()
        self.variables = {
            "XRL_HOME": str(self.home),
            "TMPDIR": str(self.tmp),
            "XRL_TEST_SANDBOX": str(self.root),
        }
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("XRL_")}
        self.env = {**inherited, **self.variables, "PYTHONUNBUFFERED": "1"}
        # As on a user's machine. Otherwise each process would compile xrl afresh.
        self.env.pop("PYTHONDONTWRITEBYTECODE", None)
        self._started = []

    def write(self, name, text):
        path = self.project / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def popen(self, *args, env=(), prefix=(), **options):
        """Start `python ARGS`."""
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        options = {"cwd": self.project, "text": True, **pipes, **options}
        command = [*prefix, sys.executable, *map(str, args)]
        self._started.append(subprocess.Popen(command, env={**self.env, **dict(env)}, **options))
        return self._started[-1]

    def python(self, *args, check=True, timeout=250, **options):
        process = self.popen(*args, **options)
        stdout, stderr = process.communicate(timeout=timeout)
        assert not check or process.returncode == 0, f"{stdout}\n{stderr}"
        return subprocess.CompletedProcess(args, process.returncode, stdout, stderr)

    def script(self, source, **options):
        return self.python(self.write("main.py", source), **options)

    def xrl(self, *args, **options):
        return self.python("-m", "xrl", *args, **options)

    def start(self, *flags, port=None, **options):
        """`xrl start` on loopback. Returns the address."""
        while True:
            chosen = port or xrl.utils.get_free_tcp_port()
            command = "start", "--port", chosen, "--bind", "127.0.0.1", "--no-monitor", *flags
            result = self.xrl(*command, check=False, **options)
            if port or "already in use" not in result.stderr:  # a parallel test can take a port
                assert result.returncode == 0, result.stderr
                self.start_output = result.stdout
                return f"127.0.0.1:{chosen}"

    def join(self, address, *flags, **options):
        self.xrl("connect", "--address", address, "--bind", "127.0.0.1", *flags, **options)

    def status(self, address):
        return json.loads(self.xrl("status", "--json", "--address", address).stdout)

    def processes(self):
        """Everything that descends from this sandbox."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                ours = process.environ().get("XRL_TEST_SANDBOX") == str(self.root)
                if ours and process.pid != os.getpid() and is_alive(process.pid):
                    found.append(process)
        return found

    def ask_processes(self, question):
        """`question(process)` for each of them. One that ends meanwhile has no answer."""
        answers = []
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                answers.append(question(process))
        return answers

    def leftovers(self):
        return [*self.processes(), *self.tmp.glob("xrl-*")]

    def close(self):
        """Stop any cluster, then fail if anything is left."""
        try:
            for process in self._started:
                with process:
                    process.kill()
            if any(self.home.glob("run/*/*")):
                self.xrl("stop")
            with suppress(AssertionError):
                eventually(lambda: not self.leftovers(), timeout=5)
            assert not self.leftovers()
            log = self.home / "logs" / "daemons.log"
            assert not log.exists() or "Traceback" not in log.read_text(), log.read_text()
        finally:
            for process in self.processes():
                with suppress(psutil.Error):
                    process.kill()
            shutil.rmtree(self.root, ignore_errors=True)
