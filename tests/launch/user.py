"""What a user runs on a lab's host."""

import re
import sys
import textwrap
from contextlib import suppress

from tests.support import ROOT, eventually

_PRELUDE = """
import multiprocessing, os, signal, subprocess, sys, time
import xrl

def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)

def hostnames():
    return sorted(worker["hostname"] for worker in xrl.cluster_status()["workers"])

def gpu_counts():
    return [worker["vacant_gpus"] for worker in xrl.cluster_status()["workers"]]

def refused(words, function, *args, **kwargs):
    try:
        function(*args, **kwargs)
    except (ValueError, TypeError, xrl.launch.LaunchError) as error:
        assert words in str(error), error
    else:
        raise AssertionError(f"Nothing said {words!r}.")

def pause():
    print(os.getpid(), flush=True)
    input()

@xrl.remote_class(max_restarts=1)
class Tally:
    total = 0

    def add(self):
        self.total += 1
        return self.total, xrl.context().host, xrl.context().incarnation

    def terminate_a_child(self):
        child = multiprocessing.Process(target=signal.pause)
        child.start()
        child.terminate()
        child.join(20)
        return child.exitcode
"""


def _command(host, source):
    host.write("project/main.py", _PRELUDE + textwrap.dedent(source))
    return sys.executable, "main.py"


def script(host, source, prefix=(), **options):
    return host.run(*prefix, *_command(host, source), **options)


def paused_script(host, source, **options):
    """Runs until its `pause()`. Returns the process, and its id on that host."""
    process = host.popen(*_command(host, source), **options)
    line = process.stdout.readline()
    assert line, process.stderr.read()
    return process, int(line)


def finish(process):
    stderr = process.communicate("\n", timeout=60)[1]
    assert process.returncode == 0, stderr
    return stderr


def refusal(host, *arguments, **options):
    """What `xrl launch` says as it fails."""
    result = host.xrl("launch", *arguments, "true", check=False, **options)
    assert result.returncode == 1 and "Error: " in result.stderr, result.stderr
    return result.stderr


def quickstart_return(host, *arguments):
    result = host.xrl("launch", *arguments, "--", sys.executable, ROOT / "examples/quickstart.py")
    assert "Connected to localhost:" in result.stderr
    return int(re.search(r"Mean return over 100 episodes: (\d+)", result.stdout)[1])


def sample(call):
    """The deployment page's one sample that makes this call."""
    page = (ROOT / "docs/deployment.md").read_text()
    (found,) = [s for s in re.findall(r"^```py\n(.*?)^```", page, re.S | re.M) if call in s]
    return found


def assert_goes(leftovers, within=5):
    with suppress(AssertionError):
        eventually(lambda: not leftovers(), within)
    left = leftovers()
    assert not left, f"left behind: {left}"
