"""A client on the master's host may be paused for any time. One that is cut off is not paused."""

import signal
import time
from contextlib import contextmanager

import pytest

from tests.hosts.cluster import CLEAN_UP, LIVENESS, TIMEOUTS
from tests.hosts.test_breaks import count_after_a_crash, lend
from tests.support import eventually

pytestmark = pytest.mark.slow

#: More than the buffers of a TCP connection hold.
LARGE = 24 << 20
PAUSE = max(TIMEOUTS.values()) + 2


@contextmanager
def paused(client):
    client.host.signal(signal.SIGSTOP, client.pid)
    try:
        yield
    finally:
        client.host.signal(signal.SIGCONT, client.pid)


def calls_run(hosts):
    return [entry.call for entry in hosts.ledger()]


@pytest.mark.parametrize("seconds", [PAUSE, pytest.param(4 * PAUSE, marks=pytest.mark.matrix)])
def test_results_queued_calls_and_output_all_arrive_after_a_pause(hosts, neighbour, seconds):
    neighbour(f"""
        def chatter(seconds):
            # As fast as a worker passes output on, and in all more than a TCP window.
            for line in range(1000 + 100 * seconds):
                print(f"line {{line}} ".ljust(200, "."), flush=True)
                time.sleep(0.01 * (line > 1000))

        near, far, talker = (xrl.options(Probe, host=h)(h + n) for h, n in ("a1", "b1", "a2"))
        value = os.urandom({LARGE})
        ref = xrl.put(value)
        xrl.get([actor.add("first", ref) for actor in (near, far)])
        held = [actor.hold("held") for actor in (near, far, talker)]
        large = [actor.add("large", ref, echo=True) for actor in (near, far)]
        talk = talker.apply(chatter, {PAUSE})
    """)
    eventually(lambda: calls_run(hosts).count("held") == 3)
    hosts.lab.throttle(hosts.b, "8mbit")  # so that the pause comes in the middle of an upload
    neighbour("queued = [far.add(n, xrl.put(value[n : 4 << 20])) for n in range(3)]")
    with paused(neighbour):
        hosts.lab.throttle(hosts.b, None)
        hosts.open_gates()
        time.sleep(seconds)
        assert calls_run(hosts).count("large") == 2 and "2" not in calls_run(hosts)
    assert neighbour("[reply == value for _, reply in xrl.get(large, 30)]") == [True, True]
    assert neighbour("[checksum for _, checksum in xrl.get(queued, 30)]") == neighbour(
        "[zlib.crc32(value[n : 4 << 20]) for n in range(3)]"
    )
    neighbour("talk.get(timeout=30)")
    lines = 1000 + 100 * PAUSE
    eventually(lambda: f"line {lines - 1} " in neighbour.output())
    assert neighbour.output().count(") line ") == lines
    assert neighbour("near.add('last', ref).get()[1] == zlib.crc32(value)")


@pytest.mark.matrix
@pytest.mark.parametrize("size", [0, LARGE], ids=["small state", "large state"])
def test_checkpoint_waits_for_a_paused_owner(hosts, neighbour, size):
    lend(neighbour, counter="Untimed")
    neighbour(f"""
        counter.ballast = bytes({size})
        counter.add("first").get()
        held, saved = friend.hold("held"), friend.apply(xrl.checkpoint, counter)
        after = friend.add("after")
    """)
    eventually(lambda: "held" in calls_run(hosts))
    with paused(neighbour):
        hosts.open_gates()
        time.sleep(PAUSE)
        assert "after" not in calls_run(hosts), "the checkpoint did not wait"
    assert neighbour("outcome(saved)")["error"] is None
    assert count_after_a_crash(hosts, neighbour, "counter") == [1]


@pytest.mark.matrix
def test_worker_notices_a_client_that_is_cut_off_with_data_in_flight(hosts, client):
    def values_kept():
        return sum("memfd:" in name for name in hosts.a.open_files(hosts.worker_pid(hosts.a)))

    client("""
        xrl.connect(reconnect_grace=0)

        def chatter():
            while not gate_is_open():
                print("." * 200, flush=True)
                time.sleep(0.01)

        probe = Probe("probe")
        probe.where().get()
    """)
    before = values_kept()
    client("ref = xrl.put(bytes(1 << 20)); probe.add('first', ref).get(); probe.apply(chatter)")
    assert values_kept() > before
    eventually(lambda: "...." in client.output())
    hosts.block_relay(hosts.a)
    hosts.lab.cut(hosts.a, peer=hosts.laptop)  # the master still sees both, and so cannot help
    eventually(lambda: values_kept() < before, LIVENESS)
    hosts.open_gates()
    hosts.lab.heal()


@pytest.mark.matrix
def test_actors_end_if_their_busy_owner_and_the_master_are_both_cut_off(hosts, client):
    client(f"""
        xrl.connect(reconnect_grace=0)
        probe = Probe("probe")
        held, large = probe.hold("held"), probe.apply(bytes, {LARGE})
        talk = probe.apply(print, "." * 100_000)
    """)
    eventually(hosts.ledger)
    hosts.lab.cut(hosts.a)
    hosts.open_gates()
    eventually(lambda: not hosts.jobs(), LIVENESS + CLEAN_UP)
    hosts.repair()
