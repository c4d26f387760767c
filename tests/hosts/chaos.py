"""Seeded random faults under load: `python -m tests.hosts.chaos [--seed N] [--seconds S]`.

Each round injects a fault or two, lets the load run into them, mends them, and checks the promises.
The seed fixes the faults and their lengths, though not the scheduling of processes.
`--only "path drop"`, which may be repeated, leaves the other faults out.
"""

import argparse
import itertools
import random
import signal
import sys
import time
import traceback
from collections import Counter

from tests.hosts.cluster import CLEAN_UP, LIVENESS, TIMEOUTS, Cluster
from tests.hosts.lab import Lab, lacking
from tests.support import eventually
from xrl.remote.session_info import RECONNECT_GRACE

FAULTS = [
    *itertools.product(("actor", "worker", "master", "client"), ("SIGKILL", "SIGSTOP", "drop")),
    *itertools.product(("fork server", "host"), ("SIGKILL", "SIGSTOP")),
    ("worker", "SIGTERM"),
    ("path", "drop"),
    ("path", "loss"),
    ("control", "drop"),  # between one worker and the master
    ("workers", "drop"),  # between every worker and the master
    ("neighbour", "SIGSTOP"),  # the client on the master's host
]
#: These can make the master take the client for dead, which rightly ends its actors.
_OWNER_LOST = {("client", "SIGSTOP"), ("client", "drop"), ("master", "drop")}
#: These can keep the news of the client's death from the master, so its actors get their grace.
_EXIT_UNHEARD = {*_OWNER_LOST, ("master", "SIGKILL"), ("master", "SIGSTOP")}


class Chaos:
    def __init__(self, cluster, seed, choices):
        self._choices = choices
        self.cluster, self.seed, self.random = cluster, seed, random.Random(seed)
        self.calls, self.faults, self.broken = Counter(), Counter(), []
        self._clients = itertools.count()
        self._latest, self._ran, self._leaving = {}, set(), []
        self._what = "no fault"
        self.client, self.neighbour = map(self._start_client, (cluster.laptop, cluster.head))

    def _start_client(self, host):
        client, name = self.cluster.client(host), f"client{next(self._clients)}"
        client(f"import load; work = load.Load({name!r}, {self.seed})")
        return client

    def inject(self, victim, how):
        cluster, lab = self.cluster, self.cluster.lab
        # Drawn whatever the cluster's state, so that a seed always gives the same faults.
        pick, jobs = self.random.randrange(60), cluster.jobs()
        name, job = jobs[pick % len(jobs)] if jobs else ("a", None)
        homes = {"master": cluster.head, "neighbour": cluster.head, "client": cluster.laptop}
        host = homes.get(victim, lab.hosts[name])
        pids = {
            "actor": lambda: [job] if job else [],
            "fork server": lambda: cluster.fork_servers(host),
            "worker": lambda: list(filter(None, [cluster.worker_pid(host)])),
            "master": lambda: host.pids("xrl: master"),
            "neighbour": lambda: [self.neighbour.pid],
            # A kill spares the client's exit watch, which tells the master.
            "client": lambda: [self.client.pid] if how == "SIGKILL" else host.pids(),
        }.get(victim, host.pids)()
        if not pids:
            return
        if victim == "neighbour":  # a result that fills the connection while it is paused
            self.neighbour(f"large = work.slots[0].actor.apply(late_bytes, {16 << 20})")
        if how == "loss":
            host.firewall("numgen random mod 100 < 5 drop")
        elif how == "drop" and victim == "actor":
            if not (ports := host.ports(pids[0])):
                return
            lab.cut(host, ports=ports)
        elif victim == "workers":
            for worker in cluster.workers:
                lab.cut(worker, peer=cluster.head)
        elif how == "drop":
            lab.cut(host, peer={"path": cluster.laptop, "control": cluster.head}.get(victim))
        elif (victim, how) == ("host", "SIGKILL"):
            host.crash()
        else:
            host.signal(getattr(signal, how), *pids)
        if how == "SIGTERM":
            self._leaving.append((host, pids[0]))
        self.faults[f"{victim} {how}"] += 1

    def round(self):
        cluster, random = self.cluster, self.random
        faults = random.sample(self._choices, min(random.choice([1, 1, 2]), len(self._choices)))
        restarts = self._restarts()
        self._leaving, self._what = [], " + ".join(map(" ".join, faults))
        for fault in faults:
            time.sleep(random.uniform(0.2, 1.5))
            self.inject(*fault)
        near_a_timeout = random.choice([*TIMEOUTS.values()]) + random.uniform(-0.5, 1)
        time.sleep(random.choice([near_a_timeout] * 2 + [random.uniform(0, 2 * LIVENESS)]))
        cluster.clear_faults()
        eventually(lambda: all(pid not in host.pids() for host, pid in self._leaving), 30)
        cluster.repair()
        if ("client", "SIGKILL") in faults:
            self.neighbour.close()  # so that nothing at all should be left
            grace = RECONNECT_GRACE if _EXIT_UNHEARD.intersection(faults) else 0
            cluster.assert_clean(grace + LIVENESS + CLEAN_UP)
            self.client, self.neighbour = map(self._start_client, (cluster.laptop, cluster.head))
        broken = self.check(owner_may_be_lost=bool(_OWNER_LOST.intersection(faults)))
        if faults == [("neighbour", "SIGSTOP")] and (
            error := self.neighbour("outcome(large)['error']")
        ):
            broken.append(f"a pause cost a result: {error}")
        if faults == [("workers", "drop")]:
            broken += [
                f"one outage cost actor {number} {count - restarts[number]} restarts"
                for number, count in self._restarts().items()
                if count > restarts.get(number, count) + 1
            ]
        for client in (self.client, self.neighbour):
            broken += client(f"work.restore_idle({3 * LIVENESS})", timeout=100)
            client("work.resume()")
        return broken

    def _restarts(self):
        actors = eventually(self.cluster.status)["actors"]
        return {actor["number"]: actor["restarts"] for actor in actors}

    def check(self, owner_may_be_lost):
        cluster, broken = self.cluster, []
        clients = self.client, self.neighbour
        eventually(lambda: all(each("outcome(xrl.cluster_status)")["value"] for each in clients))
        # A fault's last effects may land after it is mended, and move an actor once more.
        deadline = time.monotonic() + LIVENESS + CLEAN_UP
        succeeded, lost = set(), set()
        while True:
            places = []
            for client in clients:
                report = client(f"work.settle({3 * LIVENESS})", timeout=100)
                self.calls.update(report["counts"])
                broken += report["broken"]
                excused = owner_may_be_lost and client is self.client
                lost.update(
                    reason for reason in report["lost"] if not (excused and "owner" in reason)
                )
                succeeded.update(map(tuple, report["succeeded"]))
                places = sorted([*places, *map(tuple, report["places"])])
            if cluster.jobs() == places or time.monotonic() > deadline:
                break
            time.sleep(0.2)
        if cluster.jobs() != places:
            broken.append(f"the actors are at {places}, but processes run at {cluster.jobs()}")
        broken += [f"a restartable actor was lost: {reason}" for reason in lost]
        broken += self._audit(succeeded)
        return broken

    def _audit(self, succeeded):
        """Compare what the client was told with what the actors wrote down."""
        for entry in self.cluster.ledger():
            if (entry.label, entry.call) in self._ran:
                yield f"call {entry.call} to {entry.label} ran twice"
            self._ran.add((entry.label, entry.call))
            if entry.call.isdigit():
                incarnation = entry.label, entry.incarnation
                place = entry.host, entry.pid
                known_place, last = self._latest.get(incarnation, (place, -1))
                if known_place != place:
                    yield f"incarnation {incarnation} ran at {known_place} and at {place}"
                if last > int(entry.call):
                    yield f"call {entry.call} to {entry.label} ran after call {last}"
                self._latest[incarnation] = place, int(entry.call)
        self.cluster.forget_calls()
        for label, call in succeeded - self._ran:
            yield f"call {call} to {label} was answered, but never ran"

    def run(self, seconds):
        start = time.monotonic()
        try:
            while time.monotonic() < start + seconds:
                broken, what = self.round(), self._what
                print(
                    f"{time.monotonic() - start:4.0f} s  {what}", *broken, sep="\n    ", flush=True
                )
                self.broken += [f"after {what}: {promise}" for promise in broken]
            self.client.close()
            self.neighbour.close()
            self.cluster.assert_clean()
        except AssertionError:  # the cluster did not recover, so no later round counts
            self.broken.append(f"after {self._what}: {traceback.format_exc()}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--seconds", type=float, default=600)
    names = {" ".join(fault): fault for fault in FAULTS}
    parser.add_argument("--only", action="append", choices=names, metavar="FAULT")
    options = parser.parse_args()
    if lacking():
        sys.exit(f"This needs {lacking()}.")
    print(f"Seed {options.seed}, for {options.seconds:g} s", flush=True)
    with Lab() as lab:
        chaos = Chaos(Cluster(lab), options.seed, [names[name] for name in options.only or names])
        chaos.run(options.seconds)
    print(f"\nCalls made: {chaos.calls['calls']}, of which {chaos.calls['failed']} failed")
    print(f"Rounds of a stream, a pool and a queue: {chaos.calls['patterns']}")
    print(f"Checkpoints acknowledged: {chaos.calls['checkpoints']}")
    print(f"Faults injected: {chaos.faults.total()}")
    for kind, count in sorted(chaos.faults.items()):
        print(f"    {kind}: {count}")
    print(f"Promises broken: {len(chaos.broken)}", *chaos.broken, sep="\n    ")
    sys.exit(bool(chaos.broken))


if __name__ == "__main__":
    main()
