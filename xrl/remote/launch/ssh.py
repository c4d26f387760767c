"""Workers on hosts that the user's own `ssh` reaches."""

import shlex
import socket
from contextlib import suppress

from xrl.remote.launch.attached import Attached
from xrl.remote.launch.backend import LaunchError, need_program, run
from xrl.remote.system.resources import address_towards

# Nobody is there to type a password, and a silent host must become an error.
_DEFAULTS = {
    "BatchMode": "yes",
    "ConnectTimeout": "20",
    "ServerAliveInterval": "10",
    "ServerAliveCountMax": "3",
}


class Ssh(Attached):
    def __init__(self, hosts: list[str], python: str, options: list[str], flags: list[str]) -> None:
        super().__init__(hosts)
        need_program("ssh", "Install OpenSSH's client.")
        # The path is quoted, so the host's shell would not expand `~`. A login starts there anyway.
        self._python = f".{python[1:]}" if python.startswith("~/") else python
        # ssh keeps the first value that it gets, so the user's come first.
        self._ssh = ["ssh", *options, "-T", *(f"-o{k}={v}" for k, v in _DEFAULTS.items())]
        self._flags = flags

    def reach(self, host: str, worker: str) -> list[str]:
        line = self.command.line(self._python, worker, self.command.host or self._seen_from(host))
        return [*self._ssh, "--", host, shlex.join([*line, *self._flags])]

    def _seen_from(self, host: str) -> str:
        """Our end of the route to `host`, since other hosts seldom know a laptop's name."""
        with suppress(LaunchError, OSError, KeyError, UnicodeError):
            lines = run(*self._ssh, "-G", "--", host).splitlines()
            config = dict(line.partition(" ")[::2] for line in lines)
            if not config.keys() & {"proxyjump", "proxycommand"}:
                ours = address_towards(socket.gethostbyname(config["hostname"]))
                if not ours.startswith("127."):
                    return ours
        return socket.gethostname()
