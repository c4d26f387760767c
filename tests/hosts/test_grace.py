"""A client that is cut off or asleep, for less and for more than its `reconnect_grace`."""

import itertools
import re
import signal
import sys
import time
from contextlib import contextmanager

import pytest

from tests.hosts import tunnel
from tests.hosts.cluster import ADDRESS, CLEAN_UP, LIVENESS, TIMEOUTS
from tests.hosts.console import Console
from tests.support import eventually

pytestmark = pytest.mark.slow

#: Long enough for every connection to be given up.
AWAY = max(TIMEOUTS.values()) + 2
SHORT_GRACE = 2
PAYLOAD = 4 << 20
FETCH = """
import sys, urllib.request as web
print(web.build_opener(web.ProxyHandler({}), web.HTTPCookieProcessor()).open(sys.argv[1]).read())
"""
QUICK = {
    ("direct", "cut", "within"),
    ("ssh", "tunnel killed", "within"),
    ("relay", "asleep", "past"),
}


def cells(when):
    pairs = [*itertools.product(("direct", "relay", "ssh"), ("cut", "frozen", "asleep"))]
    pairs += [("ssh", "tunnel killed"), ("ssh", "tunnel frozen")]
    return pytest.mark.parametrize(
        ("route", "fault"),
        [pytest.param(*p, marks=() if (*p, when) in QUICK else pytest.mark.matrix) for p in pairs],
    )


class Laptop:
    """A client that reaches the cluster by one kind of route."""

    def __init__(self, hosts, route, **options):
        self.hosts = hosts
        if route != "direct":
            hosts.leave_one_port()
        self.tunnel = tunnel.Tunnel(hosts) if route == "ssh" else None
        self.client = Console(hosts.laptop, tunnel.ADDRESS if self.tunnel else ADDRESS, **options)

    @contextmanager
    def away(self, fault):
        hosts, laptop = self.hosts, self.hosts.laptop
        frozen = [self.client.pid] if fault in ("frozen", "asleep") else []
        frozen += [self.tunnel.pid] if fault == "tunnel frozen" else []
        laptop.signal(signal.SIGSTOP, *frozen)
        if fault in ("cut", "asleep"):
            hosts.lab.cut(laptop)
        elif fault == "tunnel killed":
            self.tunnel.close()
        yield
        if fault in ("cut", "asleep"):
            hosts.lab.undo_cuts()
        laptop.signal(signal.SIGCONT, *frozen)
        if fault == "tunnel killed":
            self.tunnel.open()

    def __enter__(self):
        return self

    def __exit__(self, error, *details):
        if error is None:
            self.client.close()
            self.hosts.assert_clean()
        if self.tunnel:
            self.tunnel.close()
        self.hosts.lab.heal()


@cells("within")
def test_within_its_grace_a_client_loses_nothing(hosts, route, fault):
    with Laptop(hosts, route) as laptop:
        client = laptop.client
        client(f"""
            value = os.urandom({PAYLOAD})
            ref = xrl.put(value)
            mortal = Server("mortal")
            restartable = xrl.options(Restartable, host="b")("restartable")
            places = xrl.get([actor.where() for actor in (mortal, restartable)])
            stored = mortal.stored(ref).get()
            stream = mortal.items("stream", 300)
            items = [next(stream)]
            held = [actor.hold("held") for actor in (mortal, restartable)]
            large = mortal.add("large", ref, echo=True)
            said = mortal.apply(print, "said while away")
        """)
        eventually(lambda: [entry.call for entry in hosts.ledger()].count("held") == 2)
        calls = """
            added = []
            for number in range(5):
                added.append(restartable.add(number, xrl.put(value[number:])))
                time.sleep(1)
            late = Probe("late")
        """
        with laptop.away(fault):
            hosts.open_gates()
            client.send(calls)
            time.sleep(AWAY)
        client.receive()
        assert client("xrl.get(held, 30), large.get()[1] == value") == [[0, 0], True]
        assert client("xrl.get(added, 30) == [(n + 1, zlib.crc32(value[n:])) for n in range(5)]")
        assert client("[*items, *stream] == list(range(300)) and stored.get() == value")
        assert client("xrl.get([actor.where() for actor in (mortal, restartable)]) == places")
        assert client("late.add('first').get()[0]") == 1
        eventually(lambda: "said while away" in client.output())
        assert client.output().count("said while away") == 1


def test_status_and_the_dashboard_say_that_a_client_is_cut_off(hosts):
    def shown():
        status = hosts.head.xrl("status").stdout
        port, key = re.search(r":(\d+)/\?key=(\S+)", status).groups()
        link = f"http://127.0.0.1:{port}/clients?key={key}"
        page = hosts.head.run(sys.executable, "-c", FETCH, link).stdout
        return "; its actors end in" in status, ". Its actors end in 1 min" in page

    with Laptop(hosts, "direct") as laptop:
        laptop.client("Probe('held').where().get()")
        assert shown() == (False, False)
        with laptop.away("cut"):
            eventually(lambda: shown() == (True, True), 30)
        eventually(lambda: shown() == (False, False), 30)


@cells("past")
def test_past_its_grace_a_client_rebuilds_its_restartable_actors(hosts, route, fault):
    with Laptop(hosts, route, reconnect_grace=SHORT_GRACE) as laptop:
        client = laptop.client
        client("""
            mortal = Probe("mortal")
            mortal.where().get()  # or the constructor's reply could be what is lost
            kept = xrl.options(Untimed, name="kept", max_restarts=1)("kept")
            kept.add("first").get(), xrl.checkpoint(kept), kept.add("unsaved").get()
            held = mortal.hold("held")
        """)
        eventually(lambda: "held" in [entry.call for entry in hosts.ledger()])
        with laptop.away(fault):
            left_at = time.monotonic()
            eventually(lambda: not hosts.jobs(), SHORT_GRACE + LIVENESS + CLEAN_UP)
            if fault not in ("frozen", "asleep"):  # its calls fail although it stays away
                outcome = client("outcome(held)")
                assert "cannot be reached" in outcome["error"]
                assert outcome["at"] - left_at > SHORT_GRACE
        eventually(lambda: client("outcome(xrl.cluster_status)")["value"])
        assert client("outcome(held)")["error"].startswith("ActorDiedError")
        assert "reconnect_grace of 2 s" in client("outcome(mortal.where())")["error"]
        assert client("xrl.get_actor('kept').history().get(timeout=20)") == [1, 1, 1]
        assert [actor["restarts"] for actor in hosts.status()["actors"]] == [0]


@pytest.mark.parametrize("route", [pytest.param("relay", marks=pytest.mark.matrix), "ssh"])
def test_killed_client_gets_no_grace(hosts, route):
    with Laptop(hosts, route) as laptop:
        laptop.client("probe = Probe('probe'); probe.add('first', xrl.put(bytes(1 << 20))).get()")
        # A child of a fork must not hide the end of its parent.
        child = laptop.client("os.fork() or time.sleep(60) or os._exit(0)")
        hosts.laptop.signal(signal.SIGKILL, laptop.client.pid)
        eventually(lambda: not hosts.jobs(), CLEAN_UP)
        hosts.laptop.signal(signal.SIGKILL, child)


@pytest.mark.matrix
def test_grace_outlasts_a_restart_of_the_master(hosts):
    with Laptop(hosts, "direct") as laptop:
        place = laptop.client("probe = Probe('probe'); probe.where().get()")
        with laptop.away("frozen"):
            hosts.head.signal(signal.SIGKILL, *hosts.head.pids("xrl: master"))
            eventually(lambda: not hosts.head.pids("xrl: master"))
            hosts.repair()
            time.sleep(2 * LIVENESS)
        assert laptop.client("probe.where().get(timeout=20)") == place


@pytest.mark.matrix
def test_actor_that_crashes_while_its_owner_is_away_is_rebuilt_on_its_return(hosts):
    with Laptop(hosts, "relay") as laptop:
        client = laptop.client
        pid = client("kept = Untimed('kept'); kept.add('first').get(); kept.where().get()[1]")
        client("xrl.checkpoint(kept)")
        with laptop.away("cut"):
            time.sleep(AWAY)
            hosts.a.signal(signal.SIGKILL, pid)
            client("later = kept.history()")
        assert client("later.get(timeout=20)") == [1, 1, 1]
        assert "Calls wait up to 120 s (reconnect_grace)" in client.output()


@pytest.mark.matrix
@pytest.mark.parametrize("grace", [120, SHORT_GRACE], ids=["within", "past"])
def test_detached_actor_and_its_handle_outlast_any_absence(hosts, grace):
    with Laptop(hosts, "relay", reconnect_grace=grace) as laptop:
        client = laptop.client
        client("""
            kept = xrl.options(Untimed, name="kept", detached=True)("kept")
            ref = xrl.put(b"value")
            kept.add("first", ref).get()
            held = kept.hold("held")
        """)
        eventually(lambda: len(hosts.ledger()) == 2)
        jobs = hosts.jobs()
        with laptop.away("cut"):
            hosts.open_gates()
            time.sleep(AWAY + LIVENESS)
        eventually(lambda: client("outcome(xrl.cluster_status)")["value"])
        error = client("outcome(held)")["error"]
        assert "cannot be reached" in error if grace == SHORT_GRACE else error is None
        assert client("kept.add('second', ref).get(timeout=20)[0]") == 2
        assert hosts.jobs() == jobs
        client("xrl.kill(kept)")


@pytest.mark.matrix
def test_output_dir_goes_on_after_a_break(hosts):
    with Laptop(hosts, "ssh", output_dir="out") as laptop:
        laptop.client("""
            probe = xrl.options(Probe, name="probe")("probe")
            probe.apply(os.system, "echo 1 > before").get()
            calls = probe.hold("held"), probe.apply(os.system, "echo 2 > meanwhile")
        """)
        eventually(lambda: hosts.laptop.read("project/out/probe/before"))
        with laptop.away("tunnel killed"):
            hosts.open_gates()
            time.sleep(AWAY)
        eventually(lambda: hosts.laptop.read("project/out/probe/meanwhile") == "2\n")
