"""Every host's firewall refuses all new connections, apart from those to the master's port."""

import pytest

from tests.hosts import tunnel
from tests.hosts.cluster import ADDRESS, Cluster
from tests.hosts.console import Console
from tests.support import eventually

pytestmark = pytest.mark.slow

LARGE = 8 << 20


@pytest.fixture
def walled(hosts):
    hosts.leave_one_port()
    yield hosts
    hosts.lab.heal()


def test_calls_values_code_and_output_pass_through_the_masters_port(walled, client):
    client(f"""
        near, far = (xrl.options(Server, host=h, max_restarts=1)(h) for h in "ab")
        value = os.urandom({LARGE})
        ref = xrl.put(value)
    """)
    assert client("near.add('argument', value, echo=True).get()[1] == value")
    assert client("far.add('put', ref).get()[1] == zlib.crc32(value)")
    # From worker to worker, and from a worker to the laptop.
    client("stored = near.stored(ref).get()")
    assert client("far.add('stored', stored).get()[1] == zlib.crc32(value)")
    assert client("stored.get() == value")
    assert client("near.relay(far, 'between').get()[0]") == 3
    assert client("list(far.items('stream', 3))") == [0, 1, 2]
    client("xrl.checkpoint(near); outcome(near.apply(os._exit, 1))")
    assert client("near.history().get()") == [1, 1, 1]
    client("far.apply(print, 'from afar').get()")
    eventually(lambda: "from afar" in client.output())


def test_commands_work_through_the_masters_port(walled, client):
    client("probe = xrl.options(Probe, name='probe')('probe'); probe.apply(print, 'logged').get()")
    client("held = probe.hold('held')")
    eventually(walled.ledger)

    def xrl(*args):
        return walled.laptop.xrl(*args, "--address", ADDRESS).stdout

    assert "logged" in xrl("logs", "probe")
    assert "in hold" in xrl("stack", "probe")
    report = xrl("doctor")
    assert "through the master's port" in report and "--port-range" in report
    walled.open_gates()
    submit = "submit", "--address", ADDRESS, "-f", "--name=run", "sh", "-c", "echo done | tee out"
    assert walled.laptop.xrl(*submit).stdout == "done\n"
    xrl("fetch", "run")
    assert walled.laptop.read("project/run/out") == "done\n"


def test_direct_route_is_taken_while_there_is_one_and_again_once_it_is_back(hosts, client):
    def bytes_through_the_master():
        before = hosts.head.received()
        client(f"Probe(str(time.time())).add('large', bytes({LARGE})).get()")
        return hosts.head.received() - before

    assert bytes_through_the_master() < LARGE / 8
    hosts.lab.cut(hosts.a, peer=hosts.laptop)
    assert bytes_through_the_master() > LARGE
    hosts.lab.heal()
    assert bytes_through_the_master() < LARGE / 8


@pytest.mark.matrix
@pytest.mark.parametrize(("route", "send_buffer"), [("relay", 0), ("ssh", 0), ("ssh", 4 << 20)])
def test_transfers_that_fill_a_slow_link_cost_no_call_and_no_new_actor(lab, route, send_buffer):
    hosts = Cluster(lab, liveness=10)
    hosts.leave_one_port()
    if send_buffer:  # the kernel sometimes grows it this far by itself
        for host in (hosts.laptop, hosts.head):
            sizes = f"4096 {send_buffer} {send_buffer}"
            host.run("sh", "-c", f"echo {sizes} > /proc/sys/net/ipv4/tcp_wmem")
    ssh = tunnel.Tunnel(hosts) if route == "ssh" else None
    # With no grace, a lost heartbeat would end the actors. In ssh's one queue, it can be late,
    # and behind a large send buffer so late that the connections break during the transfers.
    client = Console(hosts.laptop, tunnel.ADDRESS) if ssh else hosts.client(reconnect_grace=0)
    client("probes = xrl.spawn(Probe, 4, 'probe')")
    for host in (hosts.laptop, hosts.head):
        lab.throttle(host, "8mbit")
    client(f"""
        import random
        began, value = time.monotonic(), random.Random(0).randbytes({LARGE // 2})
        down = [probe.apply(random.Random(0).randbytes, len(value)) for probe in probes]
        up = [probe.apply(zlib.crc32, value) for probe in probes]
        time.sleep(3)
        late = Probe("late").where()
    """)
    checksums = client("[*map(zlib.crc32, xrl.get(down)), *xrl.get(up)]", 120)
    assert checksums == [client("zlib.crc32(value)")] * 8
    assert client("late.get()[2], time.monotonic() - began > 15") == [0, True]
    client.close()
    if ssh:
        ssh.close()
