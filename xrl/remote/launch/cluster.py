"""A launch, as its user holds it: a master if there was none, a connection, and a supervisor."""

import atexit
import numbers
import os
import re
import socket
from contextlib import ExitStack, suppress
from dataclasses import dataclass, fields
from typing import Any, TypedDict

from xrl import _checks
from xrl._checks import NONE, check
from xrl.remote import auth, settings
from xrl.remote.client import session
from xrl.remote.client.output import inform
from xrl.remote.daemon import Daemon
from xrl.remote.exceptions import ClusterConnectionError
from xrl.remote.launch.backend import Backend, Command, LaunchError
from xrl.remote.launch.supervisor_client import SupervisorClient


class Shared(TypedDict, total=False):
    """The arguments that every back end takes."""

    master: str | None
    port: int | None
    advertise: str | None
    port_range: tuple[int, int] | None
    exit_after: float
    wait: bool
    timeout: float | None
    connect: bool


@dataclass
class _Options:
    master: str | None = None
    port: int | None = None
    advertise: str | None = None
    port_range: tuple[int, int] | None = None
    exit_after: float = 30.0
    wait: bool = True
    timeout: float | None = None
    connect: bool = True

    @classmethod
    def checked(cls, given: Shared) -> "_Options":
        names = [field.name for field in fields(cls)]
        if unknown := sorted(given.keys() - names):
            raise TypeError(
                f"There is no argument {unknown[0]!r}. The scheduler's own go in `options`; "
                f"every back end also takes {', '.join(names)}."
            )
        self = cls(**given)
        check("port", self.port, (numbers.Integral, NONE), _is_port, "from 1 to 65535")
        check("advertise", self.advertise, (str, NONE), _is_host, "a host name or an IPv4 address")
        check("port_range", self.port_range, (tuple, list, NONE), _is_range, "like (9000, 9100)")
        check("exit_after", self.exit_after, numbers.Real, lambda s: 0 < s < 1e9, "seconds")
        check("connect", self.connect, bool, lambda _: True, "True or False")
        return self

    def worker_flags(self) -> list[str]:
        ports = ["--port-range", "{}-{}".format(*self.port_range)] if self.port_range else []
        return ["--exit-after", str(float(self.exit_after)), *ports]


def _is_port(port: Any) -> bool:
    return isinstance(port, numbers.Integral) and 0 < int(port) < 65536


def _is_range(ports: Any) -> bool:
    return len(ports) == 2 and all(map(_is_port, ports)) and ports[0] <= ports[1]


def _is_host(text: str) -> bool:
    return re.fullmatch(r"[\w.-]+", text) is not None


class Cluster:
    """Borrowed workers. `close` gives them back, as does the end of a `with` block or program."""

    def __init__(self, backend: Backend, workers: int, shared: Shared) -> None:
        options = _Options.checked(shared)
        self._capacity, self._wanted, self._owner = backend.capacity, 0, os.getpid()
        self._check(workers, options.wait, options.timeout)
        self._stack: ExitStack | None = None
        self._master: Daemon | None = None
        with ExitStack() as stack:
            address, token = self._find_master(options) or self._start_master(options, stack)
            host, port = settings.split_address(address)
            public = options.advertise or ("" if _is_loopback(host) else host)
            #: The master's address, for other hosts.
            self.address = f"{public or socket.gethostname()}:{port}"
            command = Command(public, port, options.worker_flags(), token)
            self._supervisor = SupervisorClient(backend, command, address)
            stack.callback(self._supervisor.close)
            if options.connect and session.existing() is None:
                stack.enter_context(session.connect(address, token=token))
            if options.connect:
                inform(f"Launching workers for the master at {self.address}.")
            self._supervisor.ask(int(workers), wait=options.wait, timeout=options.timeout)
            self._wanted, self._stack = int(workers), stack.pop_all()
        atexit.register(self.close)

    def _find_master(self, options: _Options) -> tuple[str, str] | None:
        client: Any = session.existing()
        if client is None:
            address = options.master or os.environ.get("XRL_ADDRESS")
            found = (session.normalise(address), auth.read_token()) if address else None
        elif client.address == settings.INLINE or settings.is_private(client.address):
            raise ValueError(
                "This process already uses a private cluster or inline actors, which no other "
                "host can join. Launch before the first actor, or call xrl.disconnect() first."
            )
        else:
            session.connect(options.master)  # which refuses another address
            found = client.address, client.session_info.token
        if found and options.port:
            raise ValueError(f"port is for a new master, and {found[0]} is in use. Leave it out.")
        return found

    def _start_master(self, options: _Options, stack: ExitStack) -> tuple[str, str]:
        token = auth.ensure_token()
        self._master = Daemon(token=token, listen=f"tcp://0.0.0.0:{options.port or 0}")
        stack.callback(self._master.stop)
        try:
            return f"localhost:{self._master.await_ready() or options.port}", token
        except ClusterConnectionError as error:
            raise LaunchError(
                f"A master cannot listen on port {options.port or 0}: {error}. Choose another "
                "port, or if an xrl master has that one, give its address as `master`."
            ) from None

    def _check(self, workers: int, wait: bool, timeout: float | None) -> None:
        _checks.integer("workers", workers, 0)
        _checks.seconds("timeout", timeout)
        check("wait", wait, bool, lambda _: True, "True or False")
        if self._capacity and workers > self._capacity[0]:
            most, why = self._capacity
            raise ValueError(f"workers is {workers}, but there can be {most} at most: {why}.")

    @property
    def workers(self) -> list[str]:
        """The workers that have joined, such as "Slurm job 12 on node-7"."""
        return list(self._supervisor.status.joined)

    def scale(self, workers: int, *, wait: bool = True, timeout: float | None = None) -> None:
        """Keep this many workers from now on. If this raises, the earlier number holds.

        Args:
            workers: With fewer than before, queued ones go first, and then the newest.
            wait: Return only when all have joined, and the others have gone.
            timeout: Seconds after which waiting is a `LaunchError`. None is for ever.
        """
        self._check(workers, wait, timeout)
        if self._stack is None or os.getpid() != self._owner:
            raise ValueError("This launch is closed, or belongs to another process. Launch again.")
        try:
            self._supervisor.ask(int(workers), wait=wait, timeout=timeout)
        except BaseException:
            with suppress(LaunchError):
                self._supervisor.ask(self._wanted, wait=False)
            raise
        self._wanted = int(workers)

    def close(self) -> None:
        """Give the workers back, and end the connection and the master if the launch made them."""
        if self._stack is not None and os.getpid() == self._owner:
            stack, self._stack = self._stack, None
            atexit.unregister(self.close)
            stack.close()

    def __enter__(self) -> "Cluster":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<xrl launch at {self.address}: {len(self.workers)} of {self._wanted} workers>"


def _is_loopback(host: str) -> bool:
    try:
        return socket.gethostbyname(host).startswith("127.")
    except (OSError, UnicodeError):  # connecting will say so
        return False
