"""Files and profiles come home from hosts that share no disk with the laptop."""

import hashlib
import re
import sys

import pytest

from tests.hosts.cluster import ADDRESS
from tests.support import eventually

pytestmark = pytest.mark.slow


def test_files_of_an_actor_that_moved_come_from_both_hosts(hosts):
    client = hosts.client(output_dir="out")
    save = "probe.apply(os.system, f'echo {probe.where().get()[0]} > model').get()"
    client(f"probe = xrl.options(Restartable, name='mover')('p'); {save}")
    eventually(lambda: hosts.laptop.read("project/out/mover/model") == "a\n")
    has_left = hosts.stop_worker(hosts.a)
    eventually(has_left)
    client(save)
    client.close()
    assert hosts.laptop.read("project/out/mover/incarnation-1/model") == "b\n"
    hosts.repair()
    result = hosts.laptop.xrl("fetch", "mover", "--address", ADDRESS)
    assert hosts.laptop.read("project/mover/incarnation-1/model") == "b\n"
    assert "1 of its 2 incarnations" in result.stderr


def test_worker_that_has_left_is_named_with_the_place_of_the_files(hosts, client):
    client("probe = xrl.options(Probe, host='b', name='left')('p')")
    client("probe.apply(os.system, 'echo kept > model').get()")
    eventually(hosts.stop_worker(hosts.b))
    result = hosts.laptop.xrl("fetch", "left", "--address", ADDRESS, check=False)
    hosts.repair()
    pattern = re.search(r"kept on b, in \$XRL_HOME/(\S+)\.", result.stderr)[1]
    assert [path.read_text() for path in hosts.b.disk.glob(f"home/{pattern}/*")] == ["kept\n"]


@pytest.mark.matrix
def test_large_file_on_a_slow_link_costs_no_actor(hosts, client):
    """It takes longer than the liveness timeout, on the links that carry the heartbeats."""
    client("probe = xrl.options(Probe, host='a', name='large')('p')")
    client("probe.apply(os.system, 'head -c 6M /dev/urandom > model').get()")
    expected = client("probe.apply(lambda: os.popen('sha256sum model').read()).get()").split()[0]
    limit = "root", "tbf", "rate", "8mbit", "burst", "32kb", "limit", "64mb"
    hosts.a.run("tc", "qdisc", "add", "dev", "eth0", *limit)
    hosts.laptop.xrl("fetch", "large", "--address", ADDRESS)
    hosts.a.run("tc", "qdisc", "del", "dev", "eth0", "root")
    fetched = (hosts.laptop.disk / "project/large/model").read_bytes()
    assert hashlib.sha256(fetched).hexdigest() == expected
    assert client("probe.where().get()")[::2] == ["a", 0]


@pytest.mark.matrix
def test_fetch_that_is_cut_short_keeps_whole_files_and_the_next_brings_the_rest(hosts, client):
    laptop, fetch = hosts.laptop, ("fetch", "cut", "--address", ADDRESS)
    client("probe = xrl.options(Probe, name='cut')('p')")
    client("probe.apply(os.system, 'echo 1 > a; head -c 8M /dev/urandom > b').get()")
    client("xrl.close(probe)")
    hosts.leave_one_port()
    hosts.lab.throttle(laptop, "8mbit")
    terminal = laptop.popen(sys.executable, "-m", "xrl", *fetch)
    eventually(lambda: laptop.read("project/cut/a"))
    hosts.lab.cut(laptop)
    assert "fetches only what is missing" in terminal.communicate(timeout=60)[1]
    assert [path.name for path in (laptop.disk / "project/cut").iterdir()] == ["a"]
    hosts.lab.throttle(laptop, None)
    hosts.lab.heal()
    assert re.search(r"Fetched 1 file \(8 MB\).* 1 file already there", laptop.xrl(*fetch).stdout)


def test_profile_of_an_actor_on_another_host_is_saved_here(hosts, client):
    client("probe = xrl.options(Probe, host='b', name='held')('p'); call = probe.hold('call')")
    eventually(hosts.ledger)
    flags = "--seconds", 0.3, "--output", "held.json", "--address", ADDRESS
    report = hosts.laptop.xrl("profile", "held", *flags).stdout
    assert re.search(r"on b: \d+ samples", report)
    assert re.search(r"100.0%  (Probe\.)?hold  actors.py:", report)
    assert "hold" in hosts.laptop.read("project/held.json")
    hosts.open_gates()
    client("call.get()")
