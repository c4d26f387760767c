"""Breaks that end just before or just after a timeout, on links with no call open.

Nothing fails at the time, so these tests look afterwards for state that was silently lost.
"""

import signal
import time

import pytest

from tests.hosts.cluster import LIVENESS, TIMEOUTS
from tests.support import eventually

pytestmark = pytest.mark.slow

MARGIN = 0.4
_TCP = "caller", "listener"
_CONTROL = "master's heartbeat", "master's silence limit", "peer's heartbeat"
LINKS = {
    "owner to actor": _TCP,
    "borrower to actor": _TCP,
    "client to worker": _TCP,
    "worker to master": _CONTROL,
}


def breaks(links, quick):
    return pytest.mark.parametrize(
        ("link", "seconds"),
        [
            pytest.param(
                link,
                TIMEOUTS[timeout] + margin,
                id=f"{link}, {side} {timeout}",
                marks=() if (link, side, timeout) == quick else pytest.mark.matrix,
            )
            for link in links
            for timeout in LINKS[link]
            # TCP's keepalive probes are a second apart, so a timeout can inject that much late.
            for side, margin in (("under", -MARGIN), ("over", MARGIN + (timeout == "listener")))
        ],
    )


def cut(hosts, link):
    """Returns when the break began."""
    hosts.block_relay(hosts.a)
    if link == "owner to actor":
        ports = hosts.a.ports() - hosts.a.ports(hosts.worker_pid(hosts.a))
        hosts.lab.cut(hosts.a, ports=ports, peer=hosts.laptop)
    elif link == "client to worker":
        hosts.lab.cut(hosts.a, ports=hosts.a.ports(hosts.worker_pid(hosts.a)), peer=hosts.laptop)
    else:
        hosts.lab.cut(hosts.a, peer=hosts.b if link == "borrower to actor" else hosts.head)
    return time.monotonic()


def sleep_until(moment):
    time.sleep(max(moment - time.monotonic(), 0))


def lend(client, **actors):
    """Create actors on host a, and hand them to `friend` on host b."""
    client("friend = xrl.options(Probe, host='b')('friend')")
    for name, maker in actors.items():
        client(f"{name} = {maker}({name!r})")
    client(f"friend.keep({', '.join(actors)}).get(timeout=20)")


def count_after_a_crash(hosts, client, *names):
    """Only the friend calls before the crash, because a call by the owner mends its link."""
    places = [client(f"friend.apply(place_of, {name}).get()") for name in names]
    for host, pid, _ in places:
        hosts.lab.hosts[host].signal(signal.SIGKILL, pid)
    return [
        count_in_incarnation(hosts, client, name, place[2] + 1)
        for name, place in zip(names, places, strict=True)
    ]


def count_in_incarnation(hosts, client, name, incarnation):
    def history():
        value = client(f"outcome({name}.history())")["value"]
        return value if value and value[0] >= incarnation else None

    assert eventually(history)[0] == incarnation
    return history()[2]


@breaks(LINKS, quick=("owner to actor", "over", "listener"))
def test_checkpoints_and_moves_keep_the_latest_state_after_a_break(hosts, client, link, seconds):
    lend(client, timed="Restartable", theirs="Untimed", ours="Untimed", mover="Untimed")
    began = cut(hosts, link)
    sleep_until(began + seconds)
    hosts.lab.heal()
    if link == "worker to master":  # whether the worker counts as lost is still open
        sleep_until(began + LIVENESS + 1)
        hosts.repair()
        eventually(lambda: len(hosts.jobs()) == 5)
        assert all(actor["restarts"] <= 1 for actor in hosts.status()["actors"])
    else:
        assert [actor["restarts"] for actor in hosts.status()["actors"]] == [0] * 5

    client("""
        ours.add("first", xrl.put(bytes(1 << 20))).get(timeout=20)
        xrl.checkpoint(ours)
        xrl.get([friend.relay(actor, "first") for actor in (theirs, mover)], 20)
        friend.apply(xrl.checkpoint, theirs).get(timeout=20)
    """)
    for count in (1, 2):  # the timer takes a state only once the owner holds the one before
        client(f"friend.relay(timed, {count}).get(timeout=20)")
        saved = f"friend.apply(read, timed, 'saved_count').get() == {count}"
        eventually(lambda saved=saved: client(saved), 2 * LIVENESS)
    timed, theirs, ours = count_after_a_crash(hosts, client, "timed", "theirs", "ours")
    assert timed in (1, 2) and (theirs, ours) == (1, 1)

    client("ours.apply(print, 'still heard').get()")
    eventually(lambda: "still heard" in client.output())

    host, _, incarnation = client("friend.apply(place_of, mover).get()")
    eventually(hosts.stop_worker(hosts.lab.hosts[host]), 30)
    assert count_in_incarnation(hosts, client, "mover", incarnation + 1) == 1
    hosts.repair()


@breaks(["owner to actor", "borrower to actor", "client to worker"], quick=None)
def test_move_begun_during_a_break_keeps_the_latest_state(hosts, client, link, seconds):
    lend(client, mover="Untimed")
    client("friend.relay(mover, 'first').get()")
    began = cut(hosts, link)
    has_left = hosts.stop_worker(hosts.a)
    sleep_until(began + seconds)
    hosts.lab.heal()
    eventually(has_left, 30)
    assert client("friend.relay(mover, 'second').get(timeout=20)")[0] == 2
    assert client("mover.where().get()")[::2] == ["b", 1]
    hosts.repair()


@pytest.mark.matrix
@pytest.mark.parametrize("link", ["owner to actor", "client to worker"])
def test_call_made_after_the_heal_does_not_fail_with_an_earlier_redial(hosts, client, link):
    lend(client, counter="Untimed")
    cut(hosts, link)

    def dials():
        lines = hosts.laptop.run("ss", "-tnH", "state", "syn-sent").stdout.splitlines()
        return {line.split()[-2] for line in lines if f"{hosts.a.ip}:" in line}

    (dial,) = eventually(dials)
    # Silence this one attempt for good, as if the heal came just after its last packet.
    hosts.a.run("nft", "-f", "-", input=_ONLY_PORT.format(dial.rpartition(":")[2]))
    hosts.laptop.heal()
    time.sleep(0.5)
    assert client("outcome(counter.add('after', xrl.put(bytes(1 << 20))))")["error"] is None
    hosts.lab.heal()


_ONLY_PORT = """flush ruleset
table ip lab {{
    chain incoming {{ type filter hook input priority 0; tcp sport {} drop
    }}
}}
"""


@pytest.mark.parametrize(
    "delay", [0, pytest.param(LIVENESS, marks=pytest.mark.matrix)], ids=["at once", "later"]
)
def test_checkpoint_that_cannot_reach_the_owner_fails_and_works_after_the_heal(
    hosts, client, delay
):
    lend(client, counter="Untimed")
    client("friend.relay(counter, 'first').get()")
    sleep_until(cut(hosts, "owner to actor") + delay)
    asked_at = time.monotonic()
    outcome = client("outcome(friend.apply(xrl.checkpoint, counter))")
    assert "ClusterConnectionError" in (outcome["error"] or "no error"), outcome
    assert "was not stored" in outcome["error"]
    assert outcome["at"] - asked_at < LIVENESS
    hosts.lab.heal()
    client("friend.apply(xrl.checkpoint, counter).get(timeout=20)")
    assert count_after_a_crash(hosts, client, "counter") == [1]
