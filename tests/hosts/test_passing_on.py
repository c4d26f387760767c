"""A value that many hosts need leaves its sender once. The fault matrix has the hosts that die."""

import pytest

from tests.hosts.cluster import LIVENESS, Cluster
from tests.hosts.conftest import new_lab
from tests.support import eventually

pytestmark = pytest.mark.slow

SIZE = 12 << 20
PROBES = "probes = [xrl.options(Probe, host=host)(host) for host in 'abcd']"
READ = "[checksum for _, checksum in xrl.get([p.add(time.time(), ref) for p in {}], 30)]"


@pytest.fixture(scope="module")
def _four_workers():
    with new_lab() as lab:
        yield Cluster(lab, more_workers="cd")


@pytest.fixture
def hosts(_four_workers):
    yield _four_workers
    _four_workers.assert_clean()


class Traffic:
    """Counts how many copies of the value each host sends and receives from now on."""

    def __init__(self, hosts):
        self._start = {host: (host.sent(), host.received()) for host in hosts.lab.hosts.values()}

    def sent(self, *hosts):
        return [round((host.sent() - self._start[host][0]) / SIZE) for host in hosts]

    def received(self, *hosts):
        return [round((host.received() - self._start[host][1]) / SIZE) for host in hosts]


def make_value(client):
    """Returns its checksum."""
    client(f"{PROBES}; xrl.get([probe.where() for probe in probes])")
    return client(f"value = os.urandom({SIZE}); ref = xrl.put(value); zlib.crc32(value)")


@pytest.mark.parametrize("turns", [["probes"], ["probes[:1]", "probes[1:2]", "probes[2:]"]])
def test_put_leaves_the_client_once(hosts, client, turns):
    checksum, traffic = make_value(client), Traffic(hosts)
    assert [each for turn in turns for each in client(READ.format(turn))] == [checksum] * 4
    assert traffic.sent(hosts.laptop, hosts.head) == [1, 0]
    assert traffic.received(*hosts.workers, hosts.head) == [1, 1, 1, 1, 0]


def test_hosts_pass_a_put_on_before_they_have_all_of_it(hosts, client):
    checksum, before = make_value(client), [host.received() for host in hosts.workers]
    hosts.laptop.throttle_uploads("2mbit")
    client("futures = [probe.add('read', ref) for probe in probes]")

    def progress():
        return [host.received() - was for host, was in zip(hosts.workers, before, strict=True)]

    eventually(lambda: min(progress()) > SIZE // 50)
    assert max(progress()) < SIZE // 2
    hosts.laptop.throttle_uploads(None)
    assert client("[future.get(timeout=30)[1] for future in futures]") == [checksum] * 4


def test_returned_ref_leaves_its_worker_once(hosts, client):
    client(f"{PROBES}; ref = probes[0].apply(lambda: xrl.put(bytes({SIZE}))).get()")
    traffic = Traffic(hosts)
    assert client(READ.format("probes")) == [client(f"zlib.crc32(bytes({SIZE}))")] * 4
    assert traffic.sent(hosts.a, hosts.laptop) == [1, 0]
    assert traffic.received(*hosts.workers, hosts.laptop) == [0, 1, 1, 1, 0]


def test_snapshot_leaves_the_client_once(hosts):
    hosts.laptop.write("project/table.dat", "x" * SIZE)
    client, traffic = hosts.client(distributed_files=["table.dat"]), Traffic(hosts)
    sizes = f"{PROBES}; xrl.get([probe.apply(os.path.getsize, 'table.dat') for probe in probes])"
    assert client(sizes) == [SIZE] * 4
    assert traffic.sent(hosts.laptop) == [1]
    client.close()
    (hosts.laptop.disk / "project/table.dat").unlink()


def test_workers_that_cannot_reach_each_other_delay_only_the_first_put(hosts, client):
    checksum = make_value(client)
    hosts.block_relay(hosts.a)
    hosts.lab.cut(hosts.b, peer=hosts.a)
    assert client(READ.format("probes[:2]")) == [checksum] * 2
    client("ref = xrl.put(value[:100_000]); start = time.monotonic()")
    assert client(f"{READ.format('probes[:2]')}; time.monotonic() - start") < LIVENESS / 2
    hosts.lab.heal()
