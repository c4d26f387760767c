"""Between hosts: xrl beside two Ray nodes, on hosts made of namespaces that have no way out."""

import os
import signal
import subprocess
import sys
from collections.abc import Callable
from functools import partial

from benchmarks.isolation import ROOT, keep_ray_local, receive
from benchmarks.paired import take_turns
from benchmarks.report import Ratio, Table, spread
from tests.hosts.lab import DISK, Host, Lab, lacking

# Name: what it is, its unit, and how many operations one step makes.
ROWS = {
    "call": ("Small call, one at a time", "µs", 1),
    "batch": ("1,000 small calls, per call", "µs", 1000),
    "result": ("1 MB result", "µs", 1),
    "argument": ("64 MB argument", "ms", 1),
    "put": ("`put` 64 MB, one actor reads it", "ms", 1),
}
RAY, RAY_TLS, XRL, DIRECT, RELAYED = "Ray", "Ray with TLS", "xrl", "Direct", "Through the relay"
# For a row: the peer, and how many times better than it xrl must be, or aims to be.
MUSTS = {"call": (RAY, 5), "argument": (RAY_TLS, 1)}
AIMS = {"call": (RAY, 15), "argument": (RAY, 1.5)}
ROUNDS = 21
MASTER_PORT = 8010
READERS, LINK_MBIT, PUT_ROUNDS, PUT_MUST, PUT_AIM = 8, 500, 4, 2, 4

# The variable that stops Ray from looking for a route to a public address also forbids a second
# node. So only the command that starts that node is allowed one, and it is told its address.
_JOIN_RAY = """
from ray._private import ray_constants, services
from ray.scripts import scripts
ray_constants.ENABLE_RAY_CLUSTER = True
services.node_ip_address_from_perspective = lambda address=None: {ip!r}
scripts.main()
"""

#: Times one slice of the named workload.
Client = Callable[[str], float]


def _add(lab: Lab, name: str) -> Host:
    host = lab.add(name)
    host.env["PYTHONPATH"] = str(ROOT)
    return host


def _start(host: Host, *args: object) -> None:
    """Run a command that leaves daemons behind, which would keep a pipe open."""
    with (host.disk / "log").open("a") as log:
        process = host.popen(sys.executable, *args, stdout=log, stderr=subprocess.STDOUT)
    if process.wait():
        raise SystemExit(f"{args} failed on {host.name}:\n{host.read('log')}")


def _client(host: Host, *args: str, **env: str) -> Client:
    with (host.disk / "log").open("a") as log:
        command = sys.executable, "-m", "benchmarks.host_workloads", *args
        process = host.popen(*command, env=env, stderr=log)

    def answer() -> float:
        if (value := receive(process.stdout)) is None:
            raise SystemExit(f"The client on {host.name} failed:\n{host.read('log')}")
        return value

    def time_slice(workload: str) -> float:
        print(workload, file=process.stdin, flush=True)
        return answer()

    answer()
    return time_slice


def _use_tls(hosts: list[Host]) -> None:
    """One self-signed certificate serves as the authority and as every node's own."""
    names = ",".join(["DNS:localhost", "IP:127.0.0.1", *(f"IP:{host.ip}" for host in hosts)])
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=ray -keyout ../key -out ../certificate"
    hosts[0].run("openssl", *request.split(), "-addext", f"subjectAltName={names}")
    for host in hosts:
        for name in ("key", "certificate"):
            host.write(name, hosts[0].read(name))
        host.env |= {
            "RAY_USE_TLS": "1",
            "RAY_TLS_SERVER_KEY": f"{DISK}/key",
            **dict.fromkeys(("RAY_TLS_SERVER_CERT", "RAY_TLS_CA_CERT"), f"{DISK}/certificate"),
        }


def start_ray(lab: Lab, name: str, tls: bool) -> Client:
    """The client is on the head node, as Ray advises, and the actor on the other."""
    near, far = hosts = [_add(lab, f"{name}-near"), _add(lab, f"{name}-far")]
    token = os.urandom(32).hex()
    for host in hosts:
        host.env = {key: value for key, value in host.env.items() if not key.startswith("RAY_")}
        host.env |= keep_ray_local(host.disk / "home") | {"HOME": f"{DISK}/home"}
        host.env["RAY_TMPDIR"] = f"{DISK}/tmp"
        host.write("home/.ray/auth_token", token)
    if tls:
        _use_tls(hosts)

    def node(host: Host) -> list[str]:
        memory = f"--object-store-memory={1 << 30}"
        return ["start", "--num-cpus=1", memory, f"--node-ip-address={host.ip}"]

    address = f"{near.ip}:6379"
    _start(near, "-m", "ray.scripts.scripts", *node(near), "--head", "--include-dashboard=false")
    join = _JOIN_RAY.format(ip=far.ip)
    _start(far, "-c", join, *node(far), f"--address={address}", '--resources={"far": 1}')
    return _stopped_between_slices(_client(near, "ray", "far", RAY_ADDRESS=address), hosts)


def _stopped_between_slices(client: Client, hosts: list[Host]) -> Client:
    """An idle Ray takes a quarter of a core, which would slow the other contenders."""

    def time_slice(workload: str) -> float:
        for host in hosts:
            host.signal_all(signal.SIGCONT)
        seconds = client(workload)
        for host in hosts:
            host.signal_all(signal.SIGSTOP)
        return seconds

    return time_slice


def start_xrl(lab: Lab, workers: list[str]) -> str:
    """Returns the master's address."""
    head = _add(lab, "head")
    address = f"{head.ip}:{MASTER_PORT}"
    head.xrl("start", "--port", MASTER_PORT, "--cpu-num", 0)
    for name in workers:
        _add(lab, name).xrl("connect", "--address", address, "--cpu-num", 3)
    return address


def two_hosts(lab: Lab) -> list[Table]:
    address = start_xrl(lab, ["far"])
    clients = {
        RAY: start_ray(lab, "ray", tls=False),
        RAY_TLS: start_ray(lab, "tls", tls=True),
    }
    laptop, walled = _add(lab, "laptop"), _add(lab, "walled")
    walled.firewall(f"tcp sport != {MASTER_PORT} drop")
    for name, host in {XRL: lab.hosts["head"], DIRECT: laptop, RELAYED: walled}.items():
        clients[name] = _client(host, "xrl", "far", XRL_ADDRESS=address)
    columns = ["Workload", RAY, RAY_TLS, XRL, "Ratio to Ray", "To Ray with TLS", "Must", "Aim"]
    table = Table("Between hosts", columns)
    relay = Table("From a third host", ["Workload", DIRECT, RELAYED, "The relay's cost"])
    for row, (label, unit, count) in ROWS.items():
        print(f"hosts: {label}", file=sys.stderr)
        slices = take_turns({name: partial(run, row) for name, run in clients.items()}, ROUNDS)
        times = table.samples[row] = {name: [t / count for t in slices[name]] for name in slices}
        ratios = {peer: Ratio(times[peer], times[XRL]) for peer in (RAY, RAY_TLS)}
        verdict = aim = ""
        if row in MUSTS:
            peer, must = MUSTS[row]
            verdict = table.verdict(label, f"{must}x {peer}", ratios[peer].median >= must)
            aim = "{1}x {0}".format(*AIMS[row])
        figures = [spread(times[name], unit) for name in (RAY, RAY_TLS, XRL)]
        table.rows.append([label, *figures, *map(str, ratios.values()), verdict, aim])
        figures = [spread(times[name], unit) for name in (DIRECT, RELAYED)]
        relay.rows.append([label, *figures, str(Ratio(times[RELAYED], times[DIRECT]))])
    return [table, relay]


def many_hosts(lab: Lab) -> Table:
    label = f"`put` 32 MB, an actor on each of {READERS} hosts reads it"
    print(f"hosts: {label}", file=sys.stderr)
    readers = [f"reader{number}" for number in range(READERS)]
    address = start_xrl(lab, readers)
    client = _client(_add(lab, "sender"), "xrl", *readers, XRL_ADDRESS=address)
    for host in lab.hosts.values():
        lab.throttle(host, f"{LINK_MBIT}mbit")
        host.throttle_uploads(f"{LINK_MBIT}mbit")
    times = take_turns({way: partial(client, way) for way in ("to_each", "passed_on")}, PUT_ROUNDS)
    columns = ["Workload", "Sent to each", "Passed on", "Ratio", "Must", "Aim"]
    table = Table(f"To many hosts, on links of {LINK_MBIT} Mbit/s", columns, samples=times)
    ratio = Ratio(times["to_each"], times["passed_on"])
    verdict = table.verdict(label, f"{PUT_MUST}x", ratio.median >= PUT_MUST)
    figures = [spread(values, "s") for values in times.values()]
    table.rows.append([label, *figures, str(ratio), verdict, f"{PUT_AIM}x"])
    return table


def run() -> list[Table]:
    if lacking():
        raise SystemExit(f"The suite `hosts` needs {lacking()}.")
    with Lab() as lab:
        tables = two_hosts(lab)
    with Lab() as lab:
        return [*tables, many_hosts(lab)]
