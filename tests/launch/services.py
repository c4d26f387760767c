"""Real Slurm, sshd and Ray, on the lab's hosts. They end with their host's pid namespace."""

import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.hosts.lab import DISK, Host, Lab, lacking
from tests.support import eventually, need

_SLURM_CONF = """
ClusterName=lab
SlurmctldHost=head({head})
SlurmUser=root
AuthInfo=socket={folder}/munge
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
{gres_types}
NodeName=a NodeAddr={a} CPUs=2 RealMemory=1000 {gres}
NodeName=b NodeAddr={b} CPUs=2 RealMemory=1000 {gres}
PartitionName=cpu Nodes=a,b Default=YES PriorityTier=1
PartitionName=urgent Nodes=a,b PriorityTier=2 PreemptMode=OFF
"""
_SSHD_CONF = """
HostKey {folder}/key
AuthorizedKeysFile {folder}/key.pub
PidFile none
StrictModes no
UsePAM no
PasswordAuthentication no
KbdInteractiveAuthentication no
PermitUserRC no
SetEnv XRL_HOME={disk}/home TMPDIR={disk}/tmp HOME={disk}/home
"""
_SSH_CONF = """
Host alias
    HostName b
Host interactive
    HostName a
    RemoteCommand tmux attach
    RequestTTY force
Host tunnel
    HostName b
    SessionType none
    StdinNull yes
    ForkAfterAuthentication yes
Host forwarding
    HostName a
    RemoteForward 22 localhost:22
    ExitOnForwardFailure yes
    PermitLocalCommand yes
    LocalCommand head -1
Host quiet
    HostName a
    LogLevel QUIET
Host *
    IdentityFile {folder}/key
    IdentitiesOnly yes
    IdentityAgent none
    UserKnownHostsFile {folder}/known_hosts
"""


def program(name, package):
    path = shutil.which(name) or shutil.which(name, path="/usr/sbin")
    need(path, f"`{name}` (apt-get install {package})")
    return path


def serve(host, *command):
    with (host.disk / "services.log").open("a") as log:
        host.popen(*command, stdout=log, stderr=log)


class Site:
    """A `head` for clients, and nodes `a` and `b`, which share one folder and have no token."""

    def __init__(self, lab, folder):
        self.lab, self.folder = lab, folder
        self.head, *self.nodes = map(lab.add, ("head", "a", "b"))
        self.a, self.b = self.nodes
        self.token = self.head.read("home/token")
        for node in self.nodes:
            (node.disk / "home/token").unlink()

    def start_slurm(self, gpus=True):
        """With `gpus`, Slurm hands out two on each node, with harmless devices as their files."""
        munged, controller, daemon = (
            program(name, package)
            for name, package in (("munged", "munge"), ("slurmctld",) * 2, ("slurmd",) * 2)
        )
        need(importlib.util.find_spec("submitit"), "submitit")
        folder, hosts = self.folder, self.lab.hosts
        addresses = {name: host.ip for name, host in hosts.items()}
        types, gres = ("GresTypes=gpu", "Gres=gpu:toy:2") if gpus else ("", "")
        conf = _SLURM_CONF.format(folder=folder, gres_types=types, gres=gres, **addresses)
        (folder / "slurm.conf").write_text(conf)
        if gpus:
            for number, device in enumerate(("/dev/zero", "/dev/full")):
                (folder / f"gpu{number}").symlink_to(device)
            (folder / "gres.conf").write_text(f"Name=gpu Type=toy File={folder}/gpu[0-1]\n")
        for host in hosts.values():
            host.env = {k: v for k, v in host.env.items() if not k.startswith(("SLURM", "SBATCH"))}
            host.env["SLURM_CONF"] = str(folder / "slurm.conf")
        self.head.run(program("mungekey", "munge"), f"--keyfile={folder}/munge.key")
        files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed")]
        serve(self.head, munged, "--foreground", "--force", f"--socket={folder}/munge", *files)
        eventually((folder / "munge").exists)
        serve(self.head, controller, "-D")
        eventually(lambda: 6817 in self.head.ports())
        for node in self.nodes:
            serve(node, daemon, "-D", "-N", node.name)
        eventually(lambda: set(self.head.run("sinfo", "-ho%t").stdout.split()) == {"idle"}, 30)

    def queue(self):
        return sorted(self.head.run("squeue", "-ho%T").stdout.split())

    def start_sshd(self):
        sshd, folder = program("sshd", "openssh-server"), self.folder
        self.head.run(
            program("ssh-keygen", "openssh-client"), "-N", "", "-ted25519", f"-f{folder}/key"
        )
        (folder / "known_hosts").write_text("* " + (folder / "key.pub").read_text())
        (folder / "sshd.conf").write_text(_SSHD_CONF.format(folder=folder, disk=DISK))
        (folder / "ssh.conf").write_text(_SSH_CONF.format(folder=folder))
        # Both mounts are seen by that host alone.
        self.head.run("mount", "--bind", folder / "ssh.conf", "/etc/ssh/ssh_config")
        for node in self.nodes:
            node.run("sh", "-c", "mount -t tmpfs run /run && mkdir /run/sshd")
            serve(node, sshd, "-D", "-e", "-f", folder / "sshd.conf")
            eventually(lambda node=node: 22 in node.ports())

    def leftovers(self):
        hosts = self.lab.hosts.values()
        found = [command for host in hosts for _, command in host.processes().values()]
        found += [path for host in hosts for path in (host.disk / "tmp").glob("xrl-*")]
        return [*found, *self.folder.glob("*/xrl-*"), *self.head.disk.glob("home/launch/*")]

    def command_lines(self):
        everything = "cat /proc/[0-9]*/cmdline; true"
        return "".join(host.run("sh", "-c", everything).stdout for host in self.lab.hosts.values())


@contextmanager
def new_site():
    need(not lacking(), lacking())
    with tempfile.TemporaryDirectory(prefix="xt-", dir="/tmp") as folder, Lab() as lab:
        yield Site(lab, Path(folder))


@contextmanager
def lone_host():
    """A host whose only network is loopback."""
    need(not lacking(), lacking())
    with ExitStack() as stack:
        host = Host("lone")
        stack.callback(host.close)
        host.write("hosts", "127.0.0.1 localhost lone\n")
        yield host


def start_ray(host, cpus, gpus=0):
    need(importlib.util.find_spec("ray"), "ray")
    # With this file present, Ray does not ask cloud metadata services where it is.
    host.write("home/ray_bootstrap_config.yaml", "max_workers: 0\n")
    host.env = {name: value for name, value in host.env.items() if not name.startswith("RAY_")} | {
        "HOME": f"{DISK}/home",
        "RAY_TMPDIR": f"{DISK}/tmp",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
    }
    host.write("home/.ray/auth_token", os.urandom(32).hex())
    flags = "--include-dashboard=false", f"--num-cpus={cpus}", "--object-store-memory=80000000"
    with (host.disk / "services.log").open("a") as log:
        start = sys.executable, "-m", "ray.scripts.scripts", "start", "--head", *flags
        start += (f"--num-gpus={gpus}",)
        process = host.popen(*start, stdout=log, stderr=subprocess.STDOUT)
    assert process.wait(90) == 0, host.read("services.log")
