"""Hosts made of namespaces, joined by veth to bridges in a namespace of their own.

Nothing has a name outside the lab, and no host has a route out of it. Each namespace is held by a
process that reads a pipe from us, so the kernel removes the whole lab however we end.
"""

import os
import shutil
import signal
import subprocess
import sys
import textwrap
from contextlib import suppress
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
#: Where each host mounts its own disk: any folder that hides neither xrl nor Python.
DISK = next(
    folder
    for folder in ("/mnt", "/srv", "/media", "/opt", "/home")
    if os.path.isdir(folder)
    and not any(Path(p).resolve().is_relative_to(folder) for p in (ROOT, sys.prefix, os.__file__))
)
_UNSHARE = ["unshare", "--net", "--mount", "--uts", "--pid", "--fork", "--mount-proc"]
_PIPES = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
_BOOT = f"""
    set -e
    mount -t tmpfs disk {DISK}
    cd {DISK}
    mkdir home tmp project
    echo 127.0.0.1 localhost > hosts
    mount --bind hosts /etc/hosts
    echo "$0" > /proc/sys/kernel/hostname
    # IPv6 chatter would disturb the byte counts.
    echo 1 2> /dev/null > /proc/sys/net/ipv6/conf/default/disable_ipv6 || true
    ip link set lo up
    echo up
    # A first process that ignores SIGCHLD reaps every orphan.
    exec env --ignore-signal=CHLD cat
"""


@cache
def lacking():
    """What this machine lacks for a lab, or None."""
    if os.geteuid() != 0:
        return "root, to make network namespaces"
    for tool in ("unshare", "nsenter", "ip", "ss", "tc", "nft"):
        if not shutil.which(tool):
            return f"`{tool}` (apt-get install util-linux iproute2 nftables)"
    trial = subprocess.run([*_UNSHARE, "nft", "add table ip trial"], capture_output=True, text=True)
    return f"namespaces with nftables ({trial.stderr.strip()})" if trial.returncode else None


def _queue(rate):
    return (f"tbf rate {rate} burst 128k latency 20ms" if rate else "pfifo").split()


class Host:
    """Process ids are the host's own, as its programs and `xrl status` see them."""

    def __init__(self, name):
        self.name, self.ip = name, None
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("XRL_")}
        inherited.pop("PYTHONDONTWRITEBYTECODE", None)
        self.env = {**inherited, "XRL_HOME": f"{DISK}/home", "TMPDIR": f"{DISK}/tmp"}
        # In a session of its own, so that Ctrl-C leaves the lab standing for an orderly end.
        boot = [*_UNSHARE, "sh", "-c", _BOOT, name]
        self._started = [subprocess.Popen(boot, text=True, start_new_session=True, **_PIPES)]
        holder = self._started[0]
        assert holder.stdout.readline() == "up\n", holder.communicate()[1]
        #: Has all the host's namespaces, and makes its children in the host's pid namespace.
        self.handle = holder.pid
        self.disk = Path(f"/proc/{self.handle}/root{DISK}")
        self._proc = Path(f"/proc/{self.handle}/root/proc")

    def popen(self, *command, env=(), **options):
        enter = ["nsenter", f"-t{self.handle}", "-n", "-m", "-u"]
        enter.append(f"--pid=/proc/{self.handle}/ns/pid_for_children")
        # nsenter stops when its child does, and would then outlive the lab. A shell does not.
        shell = ["sh", "-c", f'cd {DISK}/project && "$@"; exit $?', "sh"]
        process = subprocess.Popen(
            [*enter, *shell, *map(str, command)],
            env={**self.env, **dict(env)},
            **{"text": True, "start_new_session": True, **_PIPES, **options},
        )
        self._started.append(process)
        return process

    def run(self, *command, input=None, check=True, env=()):
        process = self.popen(*command, env=env)
        stdout, stderr = process.communicate(input, timeout=60)
        self._started.remove(process)
        assert not check or process.returncode == 0, f"{self.name}: {command}\n{stdout}{stderr}"
        return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)

    def xrl(self, *args, **options):
        return self.run(sys.executable, "-m", "xrl", *args, **options)

    def write(self, name, text):
        path = self.disk / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))

    def read(self, name):
        return (self.disk / name).read_text() if (self.disk / name).exists() else ""

    # Processes.

    def processes(self):
        """The living Python processes, as {pid: (parent, command line)}."""
        found = {}
        for folder in self._proc.glob("[0-9]*"):
            with suppress(FileNotFoundError, ProcessLookupError):
                command = (folder / "cmdline").read_text().replace("\0", " ")
                if command.startswith((sys.executable, "xrl: ")):
                    parent = (folder / "stat").read_text().rpartition(")")[2].split()[1]
                    found[int(folder.name)] = int(parent), command
        return found

    def pids(self, words=""):
        return sorted(pid for pid, (_, command) in self.processes().items() if words in command)

    def open_files(self, pid):
        names = []
        with suppress(FileNotFoundError, ProcessLookupError):
            for link in (self._proc / str(pid) / "fd").iterdir():
                with suppress(FileNotFoundError):
                    names.append(os.readlink(link))
        return names

    def has_mapped(self, pid, name):
        with suppress(FileNotFoundError, ProcessLookupError):
            return f"memfd:xrl-{name}" in (self._proc / str(pid) / "maps").read_text()
        return False

    def signal(self, number, *pids):
        """Through the host's own /proc, so that no process outside it can be hit."""
        for pid in pids:
            with suppress(FileNotFoundError, ProcessLookupError):
                fd = os.open(self._proc / str(pid), os.O_RDONLY)
                try:
                    signal.pidfd_send_signal(fd, number)
                finally:
                    os.close(fd)

    def signal_all(self, number):
        self.signal(number, *(f.name for f in self._proc.glob("[0-9]*") if f.name != "1"))

    def crash(self):
        """Kill every program at once. The disk stays."""
        while pids := self.pids():
            self.signal(signal.SIGSTOP, *pids)  # so that none cleans up after another
            self.signal(signal.SIGKILL, *pids)

    # The network.

    def ports(self, pid=None):
        """The TCP ports on which `pid`, or anything, listens."""
        lines = self.run("ss", "-ltnpH").stdout.splitlines()
        chosen = [line for line in lines if pid is None or f"pid={pid}," in line]
        return {int(line.split()[3].rpartition(":")[2]) for line in chosen}

    def received(self):
        """Bytes that have come in by the first interface."""
        return self._traffic()[0]

    def sent(self):
        return self._traffic()[8]

    def _traffic(self):
        rows = map(str.split, Path(f"/proc/{self.handle}/net/dev").read_text().splitlines())
        return next([*map(int, row[1:])] for row in rows if row[0] == "eth0:")

    def firewall(self, incoming, table="faults"):
        """Add nftables rules for incoming packets, until `heal`."""
        rules = f"""table ip {table} {{
            chain incoming {{ type filter hook input priority 0; iif lo accept; {incoming}
            }}
        }}"""
        self.run("nft", "-f", "-", input=rules + "\n")

    def throttle_uploads(self, rate):
        """As `Lab.throttle`, for what flows from this host."""
        self.run("tc", "qdisc", "replace", "dev", "eth0", "root", *_queue(rate))

    def heal(self):
        self.run("nft", "flush ruleset")

    def close(self):
        for process in self._started:
            process.send_signal(signal.SIGCONT)  # `nsenter` stops when its command does
            with suppress(BrokenPipeError):
                process.stdin.close()
        for process in self._started:
            with suppress(BrokenPipeError), process:
                process.wait(20)


class Lab:
    def __init__(self):
        self.hosts = {}
        self._switch = Host("switch")
        self._networks = set()
        self._token = os.urandom(16).hex()

    def add(self, name, networks=(0,)):
        """A new host, with an interface on each network. The others know it by name."""
        host = self.hosts[name] = Host(name)
        host.write("home/token", self._token)
        host.ip = self.address(host, networks[0])
        outside, inside = [], []
        for index, network in enumerate(networks):
            if network not in self._networks:
                self._networks.add(network)
                outside.append(f"link add name net{network} up type bridge")
            outside.append(
                f"link add name {name}-{index} master net{network} up "
                f"type veth peer name eth{index} netns {host.handle}"
            )
            inside.append(f"address add {self.address(host, network)}/24 dev eth{index}")
            inside.append(f"link set dev eth{index} up")
        # From our own pid namespace, in which `handle` means something.
        command = ["nsenter", f"-t{self._switch.handle}", "-n", "ip", "-batch", "-"]
        subprocess.run(command, input="\n".join(outside), text=True, check=True)
        host.run("ip", "-batch", "-", input="\n".join(inside))
        self._publish_names()
        return host

    def _publish_names(self):
        for each in self.hosts.values():
            # As Debian has it, a host's own name is a loopback address.
            others = [f"{h.ip} {h.name}\n" for h in self.hosts.values() if h is not each]
            each.write("hosts", f"127.0.0.1 localhost\n127.0.1.1 {each.name}\n{''.join(others)}")

    def renumber(self, host):
        """Give a host on network 0 another address. Nothing answers at the old one."""
        old, host.ip = host.ip, f"10.77.0.{100 + list(self.hosts).index(host.name)}"
        commands = f"address delete {old}/24 dev eth0\naddress add {host.ip}/24 dev eth0"
        host.run("ip", "-batch", "-", input=commands)
        self._publish_names()

    def address(self, host, network):
        return f"10.77.{network}.{list(self.hosts).index(host.name) + 1}"

    def cut(self, host, *, ports=(), peer=None):
        """Drop a host's packets: all, or only some ports', or only those between it and `peer`.

        They are dropped where they arrive, so that no sender's kernel hears of it.
        """
        if ports:
            port = f"{{ {', '.join(map(str, ports))} }}"
            here, there = f"tcp dport {port} drop", f"ip saddr {host.ip} tcp sport {port} drop"
        else:
            here, there = "drop", f"ip saddr {host.ip} drop"
        host.firewall(f"ip saddr {peer.ip} {here}" if peer else here)
        for other in [peer] if peer else self.hosts.values():
            if other is not host:
                other.firewall(there)

    def heal(self):
        for host in self.hosts.values():
            host.heal()

    def undo_cuts(self):
        """As `heal`, but the rules of any other table hold throughout."""
        for host in self.hosts.values():
            host.run("nft", "add table ip faults; delete table ip faults")

    def throttle(self, host, rate):
        """Slow what flows to `host`, to a rate such as "8mbit". None lifts that."""
        self._switch.run("tc", "qdisc", "replace", "dev", f"{host.name}-0", "root", *_queue(rate))

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for host in (*self.hosts.values(), self._switch):
            host.close()
