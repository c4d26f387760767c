"""Each part of a cluster, hit by each fault, at each moment.

Every cell has three actors: `mortal` and `restartable` on host a, where the faults
strike, and `bystander` on host b. The `hosts` fixture then checks that no call ran twice, and that
nothing is left behind.
"""

import itertools
import signal
import time

import pytest

from tests.hosts.cluster import ADDRESS, CLEAN_UP, LIVENESS, TIMEOUTS
from tests.support import eventually

pytestmark = pytest.mark.slow

SUBJECTS = "mortal", "restartable"
PAYLOAD = 8 << 20
QUICK = {
    ("actor", "SIGKILL", "mid-transfer"),
    ("actor", "drop", "mid-call"),
    ("fork server", "SIGKILL", "start-up"),
    ("worker", "SIGKILL", "start-up"),
    ("worker", "SIGSTOP", "mid-call"),
    ("worker", "drop", "mid-transfer"),
    ("master", "SIGKILL", "mid-call"),
    ("relay", "SIGKILL", "mid-transfer"),
    ("client", "SIGKILL", "mid-transfer"),
}


def cells(victim, faults=("SIGKILL", "SIGSTOP", "drop")):
    pairs = itertools.product(faults, ("idle", "mid-call", "mid-transfer", "start-up"))
    return pytest.mark.parametrize(
        ("fault", "moment"),
        [
            pytest.param(*pair, marks=() if (victim, *pair) in QUICK else pytest.mark.matrix)
            for pair in pairs
        ],
    )


def names(outcome, causes):
    return any(cause in outcome["error"] for cause in causes)


class Scenario:
    """Brings the actors to a moment, injects a fault, and collects what becomes of their calls."""

    def __init__(self, hosts, client, moment):
        self.hosts, self.client, self.moment = hosts, client, moment
        client(f"""
            bystander = xrl.options(Probe, host="b")("bystander")
            gated = {moment == "start-up"}
            subjects = Probe("mortal", gated), Restartable("restartable", gated)
            mortal, restartable = subjects
            bystander.where().get()
        """)
        if moment != "start-up":
            client("xrl.get([actor.add('first') for actor in subjects])")
        if moment == "mid-transfer":
            hosts.lab.throttle(hosts.a, "8mbit")
            before = hosts.a.received()
            self._submit(PAYLOAD)
            eventually(lambda: hosts.a.received() > before + PAYLOAD // 32)
        elif moment != "idle":
            self._submit()
            call = "held" if moment == "mid-call" else "__init__"
            eventually(lambda: sum(entry.call == call for entry in hosts.ledger()) == 2)
        self.pids = sorted({entry.pid for entry in hosts.ledger()})
        assert {entry.host for entry in hosts.ledger()} == {"a"}

    def _submit(self, size=0):
        self.client(f"""
            held = [actor.hold("held", bytes({size})) for actor in subjects]
            queued = [actor.add("queued") for actor in subjects]
        """)

    def inject(self, fault, host, pids, ports=(), client_lives=True, peer=None):
        if fault == "drop":
            self.hosts.lab.cut(host, ports=ports, peer=peer)
        else:
            host.signal(getattr(signal, fault), *pids)
        self.injected_at = time.monotonic()
        if self.moment == "mid-transfer":
            assert all(entry.call == "first" for entry in self.hosts.ledger()), "struck too late"
            self.hosts.lab.throttle(self.hosts.a, None)
        if self.moment == "idle" and client_lives:
            self._submit()

    def outcomes(self, subject):
        index = SUBJECTS.index(subject)
        return self.client(f"[outcome(held[{index}]), outcome(queued[{index}])]")

    def assert_failed(self, subject, causes, within=None):
        for outcome in self.outcomes(subject):
            error = outcome["error"] or "no error"
            assert error.startswith("ActorDiedError: Probe #") and " on a " in error, error
            assert names(outcome, causes), error
            assert within is None or outcome["at"] - self.injected_at < within, error

    def assert_unharmed(self):
        self.hosts.open_gates()
        for subject in SUBJECTS:
            held, queued = self.outcomes(subject)
            assert (held["error"], queued["error"]) == (None, None)
            assert held["value"] == (PAYLOAD if self.moment == "mid-transfer" else 0)

    def assert_in_place(self):
        places = self.client("xrl.get([actor.where() for actor in subjects], 20)")
        assert sorted(places) == [["a", pid, 0] for pid in self.pids]

    def assert_restarted(self, causes):
        self.hosts.open_gates()
        if self.moment == "idle":  # its calls raced the news, and may have waited for the restart
            assert all(not o["error"] or names(o, causes) for o in self.outcomes("restartable"))
        else:
            self.assert_failed("restartable", causes)
        self.hosts.repair()
        living = ["bystander"]
        if self.moment == "start-up":  # a first __init__ is a call too, and runs at most once
            assert names(self.client("outcome(restartable.where())"), causes)
        else:
            assert self.client("restartable.where().get(timeout=20)")[2] == 1
            living.append("restartable")
        self.assert_only_jobs(living)

    def assert_only_jobs(self, names):
        places = sorted(tuple(self.client(f"{name}.where().get(timeout=20)")[:2]) for name in names)
        eventually(lambda: self.hosts.jobs() == places, CLEAN_UP)


@cells("actor", ["SIGKILL", "SIGSTOP"])
def test_dead_actor_is_reported_and_restarted(hosts, client, fault, moment):
    scenario = Scenario(hosts, client, moment)
    scenario.inject(fault, hosts.a, scenario.pids)
    cause, within = ("killed by SIGKILL", 1) if fault == "SIGKILL" else ("SIGSTOP", LIVENESS)
    scenario.assert_failed("mortal", [cause], within)
    scenario.assert_restarted([cause])


@cells("actor", ["drop"])
def test_unreachable_actor_fails_its_calls_and_lives_on(hosts, client, fault, moment):
    scenario = Scenario(hosts, client, moment)
    ports = [port for pid in scenario.pids for port in hosts.a.ports(pid)]
    hosts.block_relay(hosts.a)
    scenario.inject(fault, hosts.a, (), ports)
    for subject in SUBJECTS:
        scenario.assert_failed(subject, ["cannot be reached"], LIVENESS)
    hosts.open_gates()
    hosts.repair()
    if moment == "start-up":  # the constructor has failed, so the actor is given up
        scenario.assert_only_jobs(["bystander"])
    else:
        scenario.assert_in_place()


@cells("fork server", ["SIGKILL", "SIGSTOP"])  # it has no network to lose
def test_dead_fork_server_costs_no_actor(hosts, client, fault, moment):
    scenario = Scenario(hosts, client, moment)
    (fork_server,) = hosts.fork_servers(hosts.a)
    if moment == "start-up":  # the fork server must have a fork pending when the fault comes
        hosts.a.signal(signal.SIGSTOP, fork_server)
        client("late = Probe('late')")
        eventually(lambda: "starting" in [actor["state"] for actor in hosts.status()["actors"]])
    scenario.inject(fault, hosts.a, [fork_server])
    if moment != "start-up":
        client("late = Probe('late')")
    scenario.assert_unharmed()
    scenario.assert_only_jobs([*SUBJECTS, "bystander", "late"])
    scenario.assert_in_place()
    eventually(lambda: fork_server not in hosts.a.pids(), LIVENESS)


@cells("worker")
def test_lost_worker_is_reported_and_its_actors_move(hosts, client, fault, moment):
    scenario = Scenario(hosts, client, moment)
    scenario.inject(fault, hosts.a, [hosts.worker_pid(hosts.a)])
    causes = ["was lost with its worker"]
    if fault == "drop":  # TCP may give up before the master does, and both are right
        causes.append("cannot be reached")
    scenario.assert_failed("mortal", causes, LIVENESS)
    if fault == "SIGKILL":
        eventually(lambda: not hosts.a.pids() and not any(hosts.a.disk.glob("tmp/*")), CLEAN_UP)
    eventually(lambda: len(hosts.status()["workers"]) == 1)
    scenario.assert_restarted(causes)


@pytest.mark.parametrize(
    "fault",
    [
        "SIGKILL",
        "SIGSTOP",
        *(pytest.param(fault, marks=pytest.mark.matrix) for fault in ("drop", "path drop")),
    ],
)
def test_host_that_is_lost_while_it_passes_a_put_on_costs_others_nothing(hosts, client, fault):
    a, b, laptop = hosts.a, hosts.b, hosts.laptop
    client("""
        first, second = (xrl.options(Probe, host=host)(host) for host in "ab")
        xrl.get([first.where(), second.where()])
    """)
    checksum = client(f"value = os.urandom({PAYLOAD}); ref = xrl.put(value); zlib.crc32(value)")
    a.throttle_uploads("8mbit")
    passed_on, uploaded = a.sent(), laptop.sent()
    client("reads = [actor.add('read', ref) for actor in (first, second)]")
    eventually(lambda: a.sent() > passed_on + PAYLOAD // 8)
    if fault.startswith("SIG"):
        a.signal(getattr(signal, fault), hosts.worker_pid(a))
    else:
        hosts.lab.cut(a, peer=b if fault == "path drop" else None)
    injected_at = time.monotonic()
    assert not b.read("ledger"), "struck too late"
    outcome = client("outcome(reads[1])")
    assert outcome["value"] == [1, checksum], outcome
    assert outcome["at"] - injected_at < LIVENESS
    assert laptop.sent() - uploaded < 2 * PAYLOAD  # b kept what it had
    a.throttle_uploads(None)
    hosts.repair()


@cells("master")
def test_calls_never_notice_a_lost_master(hosts, client, fault, moment):
    scenario = Scenario(hosts, client, moment)
    scenario.inject(fault, hosts.head, hosts.head.pids("xrl: master"))
    refusal = client("outcome(Probe('late').where())")
    assert refusal["error"].startswith("ClusterConnectionError") and ADDRESS in refusal["error"]
    # A peer sets its heartbeats before it learns the cluster's timeout, so the default applies.
    assert refusal["at"] - scenario.injected_at < (LIVENESS if fault == "SIGKILL" else 10)
    scenario.assert_unharmed()
    hosts.repair()
    eventually(lambda: client("outcome(xrl.cluster_status)")["value"])
    assert client("Probe('later').add('first').get(timeout=20)")[0] == 1
    if fault == "drop":  # to the master, it was everyone else who vanished
        for name in (*SUBJECTS, "bystander"):
            error = client(f"outcome({name}.where())")["error"]
            assert not error or "cut off" in error or "lost with its worker" in error, error
    else:
        scenario.assert_in_place()
        scenario.assert_only_jobs([*SUBJECTS, "bystander"])


@cells("relay")
def test_relayed_calls_wait_for_the_relay_to_come_back(hosts, fault, moment):
    hosts.leave_one_port()
    client = hosts.client()
    scenario = Scenario(hosts, client, moment)
    # The relay is part of the master's process. Dropped packets part only the laptop from it.
    scenario.inject(fault, hosts.head, hosts.head.pids("xrl: master"), peer=hosts.laptop)
    time.sleep(max(TIMEOUTS.values()) + 1)
    hosts.lab.undo_cuts()  # and no other route opens, so the calls must go on through the relay
    hosts.head.signal(signal.SIGCONT, *hosts.head.pids())
    hosts.start_missing()
    scenario.assert_unharmed()
    scenario.assert_in_place()
    scenario.assert_only_jobs([*SUBJECTS, "bystander"])
    client.close()
    hosts.repair()


@cells("client")
def test_lost_client_takes_its_actors_with_it(hosts, client, fault, moment):
    if fault != "SIGKILL":  # test_grace.py has the clients that are waited for
        client("xrl.connect(reconnect_grace=0)")
    scenario = Scenario(hosts, client, moment)
    scenario.inject(fault, hosts.laptop, [client.pid], client_lives=fault == "drop")
    if fault == "drop":
        for subject in SUBJECTS:
            scenario.assert_failed(subject, ["cannot be reached"], LIVENESS)
    limit = CLEAN_UP if fault == "SIGKILL" else LIVENESS + CLEAN_UP
    eventually(lambda: not hosts.jobs(), scenario.injected_at + limit - time.monotonic())
    if fault == "SIGKILL":
        hosts.assert_clean(scenario.injected_at + limit - time.monotonic())
        return
    hosts.repair()
    if fault == "SIGSTOP" and moment != "idle":
        scenario.assert_failed("mortal", ["ended with its owner"])
        scenario.assert_failed("restartable", ["ended while its owner was away"])
    eventually(lambda: client("outcome(xrl.cluster_status)")["value"])
    assert "ended with its owner" in client("outcome(bystander.where())")["error"]
    assert client("Probe('later').add('first').get(timeout=20)")[0] == 1
