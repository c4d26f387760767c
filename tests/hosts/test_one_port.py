"""Every host's firewall refuses all new connections, apart from those to the master's port."""

import pytest

from tests.hosts.cluster import ADDRESS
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
