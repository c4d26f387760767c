"""Workers on hosts that the user's own `ssh` reaches."""

import shlex
import socket
from contextlib import suppress

from xrl.remote.launch.backend import LaunchError, need_program, run
from xrl.remote.launch.backends.subprocess_backend import SubprocessBackend
from xrl.remote.system.resources import address_towards

# Nobody is there to type a password, and a silent host must become an error.
_DEFAULTS = {
    "BatchMode": "yes",
    "ConnectTimeout": "20",
    "ServerAliveInterval": "10",
    "ServerAliveCountMax": "3",
    "ExitOnForwardFailure": "no",  # the user's own login may hold a forward's port
    "PermitLocalCommand": "no",  # it shares ssh's input, and so could swallow the token
}
# Other values keep the command from running, or from getting its input. Old clients refuse these
# names, so each is given only if `ssh -G` lists it. `IgnoreUnknown` would replace the user's own.
_OVERRIDES = {
    "RemoteCommand": "none",
    "SessionType": "default",
    "StdinNull": "no",
    "ForkAfterAuthentication": "no",
}


class Ssh(SubprocessBackend):
    def __init__(self, hosts: list[str], python: str, options: list[str], flags: list[str]) -> None:
        super().__init__(hosts)
        need_program("ssh", "Install OpenSSH's client.")
        # The path is quoted, so the host's shell would not expand `~`. A login starts there anyway.
        self._python = f".{python[1:]}" if python.startswith("~/") else python
        # ssh keeps the first value that it gets, so the user's come first.
        self._ssh = ["ssh", *options, "-T", *(f"-o{k}={v}" for k, v in _DEFAULTS.items())]
        self._flags = flags

    def local_command(self, host: str, worker: str) -> list[str]:
        config = self._config(host)
        argv = self.command.argv(self._python, worker, self.command.host or _own_address(config))
        overrides = [f"-o{k}={v}" for k, v in _OVERRIDES.items() if k.lower() in config]
        if config.get("loglevel") in ("QUIET", "SILENT"):  # a failed login would give no reason
            overrides.append("-oLogLevel=ERROR")
        return [*self._ssh, *overrides, "--", host, shlex.join([*argv, *self._flags])]

    def _config(self, host: str) -> dict[str, str]:
        """The settings that ssh would use. If it cannot say, the login will show why."""
        try:
            lines = run(*self._ssh, "-G", "--", host).splitlines()
        except (LaunchError, OSError):
            return {}
        return dict(line.partition(" ")[::2] for line in lines)


def _own_address(config: dict[str, str]) -> str:
    """Our end of the route to a host, since other hosts seldom know a laptop's name."""
    if not config.keys() & {"proxyjump", "proxycommand"}:
        with suppress(OSError, KeyError, UnicodeError):
            ours = address_towards(socket.gethostbyname(config["hostname"]))
            if not ours.startswith("127."):
                return ours
    return socket.gethostname()
