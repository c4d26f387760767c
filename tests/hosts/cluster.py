"""The usual lab: a master on `head`, workers on `a` and `b`, and clients on `laptop`."""

import signal
from collections import Counter, namedtuple
from contextlib import suppress

from tests.hosts.console import Console
from tests.support import eventually

#: Short, yet long enough for TCP keepalive, which counts in whole seconds.
LIVENESS = 4
#: Promise 5: seconds within which a killed process's belongings are gone.
CLEAN_UP = 5
ADDRESS = "head:8010"
#: An actor that names no host goes to `a`, while that is there.
_CPUS = {"a": 32, "b": 16, "c": 8, "d": 4}
#: Seconds of silence after which each party gives a connection up.
TIMEOUTS = {
    "caller": (LIVENESS - 1) / 2,
    "listener": LIVENESS / 2,
    "master's heartbeat": LIVENESS * 0.6,  # one interval, and then the wait for its answer
    "master's silence limit": LIVENESS * 0.7,
    "peer's heartbeat": 6,  # set before the peer has learnt the cluster's liveness timeout
}

Entry = namedtuple("Entry", "label call incarnation pid host")


def _jobs_and_fork_servers(host):
    return [*host.pids(" #"), *host.pids("xrl: fork server")]  # a job's title ends in its number


class Cluster:
    def __init__(self, lab, liveness=LIVENESS, more_workers=()):
        self.lab, self.liveness = lab, liveness
        self.head, self.a, self.b, self.laptop = map(lab.add, ("head", "a", "b", "laptop"))
        self.workers = self.a, self.b, *map(lab.add, more_workers)
        self.start_missing()
        self._observer = Console(self.head, ADDRESS)

    def client(self, host=None, **options):
        return Console(host or self.laptop, ADDRESS, **options)

    def status(self):
        """None while the master is out of reach."""
        return self._observer("outcome(xrl.cluster_status)")["value"]

    def worker_pid(self, host):
        """The child of its reaper."""
        daemons = {
            p: up for p, (up, command) in host.processes().items() if "xrl: worker" in command
        }
        return next((pid for pid, parent in daemons.items() if parent in daemons), None)

    def fork_servers(self, host):
        """A new job has the same title at first, but it holds a page for its statistics."""
        worker = self.worker_pid(host)
        return [
            pid
            for pid, (parent, command) in host.processes().items()
            if parent == worker
            and "xrl: fork server" in command
            and not host.has_mapped(pid, "job-stats")
        ]

    def jobs(self):
        return sorted(
            (host.name, pid)
            for host in self.workers
            for pid in _jobs_and_fork_servers(host)
            if host.has_mapped(pid, "job-stats")
        )

    def ledger(self):
        return [
            Entry(label, call, int(incarnation), int(pid), host.name)
            for host in self.workers
            for label, call, incarnation, pid in map(str.split, host.read("ledger").splitlines())
        ]

    def repeated_calls(self):
        runs = Counter((entry.label, entry.call) for entry in self.ledger())
        return [call for call, times in runs.items() if times > 1]

    def open_gates(self):
        for host in self.workers:
            host.write("gate", "")

    def forget_calls(self):
        for host in self.workers:
            for name in ("gate", "ledger"):
                (host.disk / name).unlink(missing_ok=True)

    def start_missing(self):
        if not self.head.pids("xrl: master"):
            self.head.xrl("start", "--cpu-num", 0, "--liveness-timeout", self.liveness)
        for host in self.workers:
            if self.worker_pid(host) is None:
                host.xrl("connect", "--address", ADDRESS, "--cpu-num", _CPUS[host.name])

    def leave_one_port(self):
        """Until the lab is healed, only the master's port takes connections."""
        for host in self.lab.hosts.values():
            ports = "tcp dport != { 22, 8010 }" if host is self.head else ""
            host.firewall(f"{ports} tcp flags & (syn | ack) == syn drop", table="one_port")

    def block_relay(self, host):
        """`host` opens no new connection to the master's port. Its control connection goes on."""
        self.head.firewall(f"ip saddr {host.ip} tcp flags & (syn | ack) == syn drop")

    def clear_faults(self):
        """Let every packet through, and every frozen process go on."""
        self.lab.heal()
        for host in self.lab.hosts.values():
            host.signal(signal.SIGCONT, *host.pids())

    def stop_worker(self, host):
        """Ask it to leave, so that its restartable actors move. Returns a test for its end."""
        pid = self.worker_pid(host)
        host.signal(signal.SIGTERM, pid)
        return lambda: not host.pids("xrl: worker")

    def repair(self):
        """Undo every fault, and wait until all workers are back."""
        self.clear_faults()
        self.start_missing()

        def members():
            return sorted(
                (w["hostname"], w["pid"]) for w in (self.status() or {}).get("workers", ())
            )

        expected = [(host.name, self.worker_pid(host)) for host in self.workers]
        try:
            eventually(lambda: members() == expected)
        except AssertionError:
            seen = self._observer("outcome(xrl.cluster_status)")
            raise AssertionError(f"expected the workers {expected}, and saw {seen}") from None

    def leftovers(self):
        """What should not be there once every client has gone."""
        status = self.status()
        found = [*status["actors"], *(f"client {pid}" for pid in self.laptop.pids())]
        found += [f"slots on {w['hostname']}" for w in status["workers"] if w["used_cpus"]]
        found += (self.laptop.disk / "tmp").iterdir()
        for host in self.workers:
            found += [f"process {pid} on {host.name}" for pid in _jobs_and_fork_servers(host)]
            files = host.open_files(self.worker_pid(host))
            found += [f"{name} on {host.name}" for name in files if "memfd:" in name]
            with suppress(FileNotFoundError):
                folders = list((host.disk / "tmp").iterdir())
                found += folders[1:]
                found += [p for p in folders[0].rglob("*") if p.name not in ("jobs", "worker")]
        return found

    def assert_clean(self, within=CLEAN_UP):
        with suppress(AssertionError):
            eventually(lambda: not self.leftovers(), within)
        left = self.leftovers()
        assert not left, f"left behind: {left}"
        for host in self.lab.hosts.values():
            for log in (host.read("home/logs/daemons.log"), host.read("console.log")):
                assert "Traceback" not in log, f"on {host.name}:\n{log}"
