"""A real `ssh -L` from the laptop to the master's port."""

import signal

from tests.hosts.lab import DISK
from tests.launch.services import program, serve
from tests.support import eventually

ADDRESS = "localhost:8010"
_KEY = f"{DISK}/key"
_SERVER = (
    f"HostKey={_KEY}",
    f"AuthorizedKeysFile={_KEY}.pub",
    "PidFile=none",
    "StrictModes=no",
    "UsePAM=no",
    "PasswordAuthentication=no",
)
_CLIENT = f"IdentityFile={_KEY}", "IdentityAgent=none", f"UserKnownHostsFile={DISK}/known_hosts"


class Tunnel:
    """Its sshd lasts as long as the lab. From then on, the laptop reaches the master only by it."""

    def __init__(self, hosts):
        self._head, self._laptop = head, laptop = hosts.head, hosts.laptop
        if 22 not in head.ports():
            head.run(program("ssh-keygen", "openssh-client"), "-N", "", "-ted25519", f"-f{_KEY}")
            laptop.write("key", head.read("key"))
            (laptop.disk / "key").chmod(0o600)
            laptop.write("known_hosts", f"* {head.read('key.pub')}")
            head.run("sh", "-c", "mount -t tmpfs run /run && mkdir /run/sshd")
            options = (f"-o{option}" for option in _SERVER)
            serve(head, program("sshd", "openssh-server"), "-D", "-e", "-f/dev/null", *options)
            eventually(lambda: 22 in head.ports())
        self.open()

    def open(self):
        ssh = "ssh", "-F/dev/null", *(f"-o{option}" for option in _CLIENT)
        forward = "-N", "-L8010:localhost:8010", "head"
        self._ssh = self._laptop.popen("sh", "-c", 'echo $$; exec "$@"', "sh", *ssh, *forward)
        self.pid = int(self._ssh.stdout.readline())
        eventually(lambda: 8010 in self._laptop.ports())

    def close(self):
        self._laptop.signal(signal.SIGKILL, self.pid)
        self._ssh.wait(20)
