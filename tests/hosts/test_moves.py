"""An actor whose worker is stopped moves with all that its callers have done to it."""

import time

import pytest

from tests.hosts.cluster import LIVENESS
from tests.hosts.test_breaks import lend
from tests.hosts.test_pauses import paused
from tests.support import eventually

pytestmark = pytest.mark.slow

#: Seconds for which a move waits for the holders of a handle.
DRAIN_TIMEOUT = 10


@pytest.mark.parametrize(
    "slow_link", [True, pytest.param(False, marks=pytest.mark.matrix)], ids=["slow", "fast"]
)
def test_move_loses_and_fails_no_call_of_busy_borrowers(hosts, client, neighbour, slow_link):
    client("""
        mover, friends = Untimed("mover"), xrl.spawn(xrl.options(Probe, host="b"), 2, "friend")
        busy = [f.apply(add_many, mover, f"f{i}.", gate_is_open) for i, f in enumerate(friends)]
    """)
    borrow(client, neighbour)
    neighbour.send("add_many(mover, 'n.', gate_is_open)")

    def callers(host):
        return {entry.call.partition(".")[0] for entry in hosts.ledger() if entry.host == host}

    eventually(lambda: len(callers("a")) == 3)
    if slow_link:  # their calls are then still on the way when the owner hears of the move
        hosts.a.firewall(f"ip saddr {hosts.b.ip} drop")
    began = time.monotonic()
    has_left = hosts.stop_worker(hosts.a)
    time.sleep(0.3)
    hosts.a.heal()
    eventually(has_left, 30)
    assert time.monotonic() - began < DRAIN_TIMEOUT, "the move waited for its time limit"
    eventually(lambda: len(callers("b")) == 3)
    hosts.open_gates()
    hosts.head.write("gate", "")
    counts = [*neighbour.receive(), *client("sum(xrl.get(busy, 20), [])")]
    (hosts.head.disk / "gate").unlink()
    assert sorted(counts) == list(range(1, len(counts) + 1))
    hosts.repair()


def borrow(owner, borrower):
    pickled = owner("import pickle; pickle.dumps(mover).hex()")
    borrower(f"import pickle; mover = pickle.loads(bytes.fromhex({pickled!r}))")


@pytest.mark.matrix
def test_paused_borrower_delays_a_move_only_so_long(hosts, client, neighbour):
    lend(client, mover="Untimed")
    borrow(client, neighbour)
    neighbour("mover.add('first').get()")
    with paused(neighbour):
        began = time.monotonic()
        has_left = hosts.stop_worker(hosts.a)
        eventually(lambda: client("outcome(mover.where())")["value"][0] == "b")
        assert time.monotonic() - began < DRAIN_TIMEOUT + LIVENESS / 2  # and the time to start anew
        assert client("friend.relay(mover, 'second').get(timeout=20)")[0] == 2
    # Until it has heard of the move, it may still send a call to where the actor was.
    error = neighbour("outcome(mover.where())")["error"]
    assert error is None or "was moved" in error
    assert neighbour("mover.add('third').get(timeout=20)")[0] == 3
    eventually(has_left)
    hosts.repair()
