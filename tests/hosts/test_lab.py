import os
import subprocess
import sys

import psutil
import pytest

from tests.support import ROOT, eventually, is_alive

pytestmark = pytest.mark.slow

ABANDONED = """
import signal, sys
from tests.hosts.lab import Lab
host = Lab().add("a")
program = host.popen(sys.executable, "-c", "import signal; print(flush=True); signal.pause()")
program.stdout.readline()
host.signal(signal.SIGSTOP, *host.pids())
print(flush=True)
signal.pause()
"""


def test_hosts_share_no_files_processes_or_route_out(lab):
    a, b = lab.add("a"), lab.add("b")
    a.write("project/secret", "")
    assert (a.run("ls").stdout, b.run("ls").stdout) == ("secret\n", "")
    assert b.run("cat", "/proc/1/comm", "/proc/sys/kernel/hostname").stdout == "cat\nb\n"
    assert [line.split()[0] for line in b.run("ip", "route").stdout.splitlines()] == [
        "10.77.0.0/24"
    ]


def test_lab_of_a_killed_test_run_vanishes_with_its_frozen_programs(lab):
    interfaces = os.listdir("/sys/class/net")
    command = [sys.executable, "-c", ABANDONED]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE) as run:
        try:
            assert run.stdout.readline()
            family = psutil.Process(run.pid).children(recursive=True)
            assert os.listdir("/sys/class/net") == interfaces
        finally:
            run.kill()
    assert len(family) > 4
    eventually(lambda: not any(is_alive(process.pid) for process in family))
