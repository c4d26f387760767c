"""Actors that serve, between hosts that share nothing."""

import signal
import sys

import pytest

from tests.hosts.cluster import ADDRESS
from tests.serving import examples
from tests.support import ROOT, eventually

pytestmark = pytest.mark.slow

SIZE = 4 << 20
PAIR = f"""
maker, reader = (xrl.options(Probe, host=host)(host) for host in "ab")
ref = maker.apply(lambda: xrl.put(os.urandom({SIZE}))).get()
"""


@pytest.mark.parametrize("example", examples.EXAMPLES)
def test_example_runs_on_two_hosts(hosts, example):
    laptop = hosts.laptop
    laptop.write(f"project/{example}.py", (ROOT / f"examples/{example}.py").read_text())
    before = laptop.received()
    run = laptop.run(sys.executable, f"{example}.py", env={"XRL_ADDRESS": ADDRESS})
    examples.check(example, run)
    assert laptop.received() - before < 800_000  # less than one of the parameter server's arrays
    assert example != "data_parallel" or "Hosts: 2" in run.stdout


def test_returned_ref_goes_to_each_host_once_and_not_through_its_owner(hosts, client):
    before = {host: host.received() for host in (hosts.b, hosts.laptop, hosts.head)}
    client(PAIR)
    assert client("xrl.get([each.apply(len, ref) for each in [maker, reader] * 3])") == [SIZE] * 6
    assert [round((host.received() - was) / SIZE) for host, was in before.items()] == [1, 0, 0]
    assert client("len(ref.get())") == SIZE


@pytest.mark.parametrize("ending", ["del ref", "killed"])
def test_workers_free_a_returned_ref_with_its_owner(hosts, ending):
    def blobs():
        files = (host.open_files(hosts.worker_pid(host)) for host in hosts.workers)
        return [sum("xrl-blob" in name for name in names) for names in files]

    client = hosts.client()
    client(f"{PAIR}reader.apply(len, ref).get()")
    assert blobs() == [2, 2]  # the other is the project's snapshot
    if ending == "killed":
        hosts.laptop.signal(signal.SIGKILL, client.pid)
    else:
        client(ending)
    eventually(lambda: blobs() == [int(ending != "killed")] * 2)
    if ending != "killed":
        client.close()


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP])
def test_ref_whose_worker_is_lost_gives_an_error(hosts, client, how):
    client(PAIR)
    hosts.a.signal(how, hosts.worker_pid(hosts.a))
    client("reading = reader.apply(len, ref)")
    for action in ("lambda: ref.get()", "reading"):
        assert "could not be fetched from a" in client(f"outcome({action})")["error"]
    assert client("reader.add('after').get()")[0] == 1
    hosts.clear_faults()
    hosts.repair()
