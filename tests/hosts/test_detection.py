"""How long faults take to be reported, and that nothing else is, with the default timeout."""

import os
import signal
import time

import pytest

from tests.hosts.cluster import Cluster
from tests.support import eventually

pytestmark = pytest.mark.matrix

FAULTS = {
    "killed actor": (1, lambda c, pid: c.a.signal(signal.SIGKILL, pid)),
    "frozen actor": (10, lambda c, pid: c.a.signal(signal.SIGSTOP, pid)),
    "killed worker": (10, lambda c, pid: c.a.signal(signal.SIGKILL, c.worker_pid(c.a))),
    "frozen host": (10, lambda c, pid: c.a.signal(signal.SIGSTOP, *c.a.pids())),
    "cut-off host": (10, lambda c, pid: c.lab.cut(c.a)),
    "broken path": (10, lambda c, pid: (c.block_relay(c.a), c.lab.cut(c.a, peer=c.laptop))),
}


@pytest.fixture
def hosts(lab):
    return Cluster(lab, liveness=10)


@pytest.mark.parametrize("fault", FAULTS)
def test_fault_is_reported_within_its_bound(hosts, client, fault):
    bound, inject = FAULTS[fault]
    client("probe = Probe('probe'); held = probe.hold('held')")
    (entry,) = eventually(hosts.ledger)
    injected_at = time.monotonic()
    inject(hosts, entry.pid)
    outcome = client("outcome(held)")
    delay = outcome["at"] - injected_at
    print(f"{fault}: reported after {delay:.2f} s, as {outcome['error'].splitlines()[0]}")
    assert outcome["error"].startswith("ActorDiedError") and delay < bound


def test_call_made_just_after_its_path_was_found_broken_fails_within_the_bound(hosts, client):
    client("probe = Probe('probe'); probe.where().get()")
    hosts.block_relay(hosts.a)
    hosts.lab.cut(hosts.a, peer=hosts.laptop)
    eventually(lambda: hosts.a.ip not in hosts.laptop.run("ss", "-tnH").stdout)
    # The first waits for the master's word as well as for a new connection; the second does not.
    for _ in range(2):
        called_at = time.monotonic()
        outcome = client("outcome(probe.where())")
        assert "cannot be reached" in outcome["error"] and outcome["at"] - called_at < 10


def test_nobody_is_declared_dead_for_holding_the_gil_for_40_s(hosts, client):
    place = client("probe = Probe('probe'); probe.where().get()")
    client("busy = probe.apply(hold_gil, 40); hold_gil(40)", timeout=60)
    assert client("busy.get(), probe.where().get()") == [None, place]


def test_nobody_is_declared_dead_while_every_core_is_saturated(hosts, client):
    count = min(2 * len(os.sched_getaffinity(0)), 48)
    client(f"""
        def spin(until):
            while time.monotonic() < until:
                pass

        probes, until = xrl.spawn(Probe, {count}, "probe"), time.monotonic() + 12
        spinning = [probe.apply(spin, until) for probe in probes]
        spin(until)
    """)
    assert client("xrl.get(spinning)") == [None] * count
    assert not hosts.status()["recent_deaths"]
