"""Whole programs, unchanged, from a laptop that reaches the cluster only through `ssh -L`."""

import json
import signal
import sys
import time

import pytest

from tests.hosts import tunnel
from tests.hosts.cluster import Cluster
from tests.support import ROOT, eventually

pytestmark = pytest.mark.matrix

CUT = 60
TUNNELLED = {"XRL_ADDRESS": tunnel.ADDRESS}


@pytest.fixture
def hosts(lab):
    cluster = Cluster(lab, liveness=10)
    cluster.leave_one_port()
    cluster.tunnel = tunnel.Tunnel(cluster)
    yield cluster
    cluster.tunnel.close()


def test_doctor_takes_the_relay_for_granted(hosts):
    report = hosts.laptop.xrl("doctor", "--address", tunnel.ADDRESS).stdout
    assert "as usual behind a tunnel" in report and "--advertise" not in report


def test_quickstart_runs(hosts):
    hosts.laptop.write("project/quickstart.py", (ROOT / "examples/quickstart.py").read_text())
    run = hosts.laptop.popen(sys.executable, "quickstart.py", env=TUNNELLED)
    output, errors = run.communicate(timeout=280)
    assert run.returncode == 0 and "Mean return over 100 episodes" in output, errors
    hosts.assert_clean()


@pytest.mark.timeout(600)
def test_training_carries_on_through_a_minute_without_network_and_one_without_the_tunnel(hosts):
    laptop = hosts.laptop
    command = "train ppo CartPole-v1 --steps 1e9 --set num_workers=2 --run-dir run"
    with (laptop.disk / "train.log").open("w") as log:
        run = laptop.popen(
            sys.executable, "-m", "xrl", *command.split(), env=TUNNELLED, stdout=log, stderr=log
        )

    def rows():
        assert run.poll() is None, laptop.read("train.log")
        return [*map(json.loads, laptop.read("project/run/metrics.jsonl").split("\n")[:-1])]

    def await_progress():
        before = len(rows())
        eventually(lambda: time.sleep(0.5) or len(rows()) > before + 1, 150)

    await_progress()
    jobs = hosts.jobs()
    assert len(jobs) == 2

    hosts.lab.cut(laptop)
    time.sleep(CUT)
    hosts.lab.undo_cuts()
    await_progress()

    hosts.tunnel.close()
    time.sleep(CUT)
    hosts.tunnel.open()
    await_progress()

    assert hosts.jobs() == jobs and not any(row["restarts"] for row in rows())
    assert laptop.read("train.log").count("The cluster can be reached again") == 2
    laptop.signal(signal.SIGTERM, *laptop.pids("xrl train"))
    run.wait(60)
    hosts.assert_clean()
