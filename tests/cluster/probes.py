"""An actor that runs whatever it is sent, for tests and for their scripts."""

import json
import textwrap

import xrl
from tests.support import is_alive


@xrl.remote_class
class Probe:
    def run(self, function, *args):
        return function(*args)

    def eval(self, expression):
        import os

        return eval(expression, {"os": os})


#: The start of a script. `hold` reports a value, and waits for `release`.
PRELUDE = """\
import json, os, shutil, signal, subprocess, sys, time
import xrl

@xrl.remote_class
class Probe:
    def run(self, function, *args):
        return function(*args)

def load(name):
    import importlib
    return importlib.import_module(name).VALUE

def read(path):
    with open(path, encoding="utf-8") as file:
        return file.read()

def listing():
    return sorted(os.path.join(d, name)[2:] for d, _, names in os.walk(".") for name in names)

def report(value):
    print(json.dumps(value))

def hold(value=None):
    report(value)
    sys.stdin.readline()
"""


def write(box, source, name="main.py"):
    return box.write(name, PRELUDE + textwrap.dedent(source))


def run(box, source, name="main.py", **options):
    """Run a script, and return the last thing that it reported."""
    return json.loads(box.python(write(box, source, name), **options).stdout.splitlines()[-1])


def begin(box, source, name="main.py", **options):
    """Start a script, and return it with what it gave to `hold`."""
    process = box.popen(write(box, source, name), **options)
    line = process.stdout.readline()
    assert line, process.stderr.read()
    return process, json.loads(line)


def release(process):
    stdout, stderr = process.communicate("\n", timeout=60)
    assert process.returncode == 0, stderr
    return json.loads(stdout.splitlines()[-1])


def all_gone(pids):
    return not any(map(is_alive, pids))
