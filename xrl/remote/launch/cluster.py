"""A launch, as its user holds it: a master if there was none, a connection, and a supervisor."""

import atexit
import numbers
import os
import re
import socket
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from typing import Any, TypedDict

from xrl import _checks
from xrl._checks import NONE, check
from xrl.remote import auth, settings, user_resources
from xrl.remote.client import session
from xrl.remote.client.output import inform
from xrl.remote.daemon import Daemon
from xrl.remote.exceptions import ClusterConnectionError
from xrl.remote.launch.backend import Backend, Command, LaunchError
from xrl.remote.launch.supervisor_client import SupervisorClient

_is_host = re.compile(r"[\w.-]+").fullmatch


class Shared(TypedDict, total=False):
    """The arguments that every back end takes."""

    master: str | None
    port: int | None
    advertise: str | None
    port_range: tuple[int, int] | None
    resources: Mapping[str, float] | None
    exit_after: float
    wait: bool
    timeout: float | None
    connect: bool


def _checked(given: Shared) -> Shared:
    """`given`, with the defaults that are not None."""
    if unknown := sorted(given.keys() - Shared.__annotations__.keys()):
        raise TypeError(
            f"There is no argument {unknown[0]!r}. The scheduler's own go in `options`; "
            f"every back end also takes {', '.join(Shared.__annotations__)}."
        )
    options: Shared = {"exit_after": 30.0, "wait": True, "connect": True, **given}
    get = options.get
    check("port", get("port"), (numbers.Integral, NONE), _is_port, "from 1 to 65535")
    check("advertise", get("advertise"), (str, NONE), _is_host, "a host name or an IPv4 address")
    check("port_range", get("port_range"), (tuple, list, NONE), _is_range, "like (9000, 9100)")
    check("exit_after", get("exit_after"), numbers.Real, lambda s: 0 < s < 1e9, "seconds")
    _checks.flag("connect", get("connect"))
    options["resources"] = user_resources.checked(get("resources"))
    return options


def _is_port(port: Any) -> bool:
    return isinstance(port, numbers.Integral) and 0 < int(port) < 65536


def _is_range(ports: Any) -> bool:
    return len(ports) == 2 and all(map(_is_port, ports)) and ports[0] <= ports[1]


class Cluster:
    """Borrowed workers. `close` gives them back, as does the end of a `with` block or program."""

    def __init__(self, backend: Backend, workers: int, shared: Shared) -> None:
        options = _checked(shared)
        wait, timeout = options["wait"], options.get("timeout")
        self._max_workers, self._wanted, self._owner = backend.max_workers, 0, os.getpid()
        self._check(workers, wait, timeout)
        self._stack: ExitStack | None = None
        self._master: Daemon | None = None
        with ExitStack() as stack:
            address, token = self._find_master(options) or self._start_master(options, stack)
            host, port = settings.split_address(address)
            public = options.get("advertise") or ("" if _is_loopback(host) else host)
            #: The master's address, for other hosts.
            self.address = f"{public or socket.gethostname()}:{port}"
            flags = ["--exit-after", str(float(options["exit_after"]))]
            if ports := options.get("port_range"):
                flags += ["--port-range", "{}-{}".format(*ports)]
            flags += user_resources.to_flags(options["resources"] or {})
            command = Command(public, port, flags, token)
            self._supervisor = SupervisorClient(backend, command, address)
            stack.callback(self._supervisor.close)
            if options["connect"] and session.existing() is None:
                stack.enter_context(session.connect(address, token=token))
            if options["connect"]:
                inform(f"Launching workers for the master at {self.address}.")
            self._supervisor.ask(int(workers), wait=wait, timeout=timeout)
            self._wanted, self._stack = int(workers), stack.pop_all()
        atexit.register(self.close)

    def _find_master(self, options: Shared) -> tuple[str, str] | None:
        client: Any = session.existing()
        if client is None:
            address = options.get("master") or os.environ.get("XRL_ADDRESS")
            found = (session.normalise(address), auth.read_token()) if address else None
        elif client.address == settings.INLINE or settings.is_private(client.address):
            raise ValueError(
                "This process already uses a private cluster or inline actors, which no other "
                "host can join. Launch before the first actor, or call xrl.disconnect() first."
            )
        else:
            session.connect(options.get("master"))  # which refuses another address
            found = client.address, client.session_info.token
        if found and options.get("port"):
            raise ValueError(f"port is for a new master, and {found[0]} is in use. Leave it out.")
        return found

    def _start_master(self, options: Shared, stack: ExitStack) -> tuple[str, str]:
        token, port = auth.ensure_token(), options.get("port") or 0
        self._master = Daemon(token=token, listen=f"tcp://0.0.0.0:{port}")
        stack.callback(self._master.stop)
        try:
            return f"localhost:{self._master.await_ready() or port}", token
        except ClusterConnectionError as error:
            raise LaunchError(
                f"A master cannot listen on port {port}: {error}. Choose another "
                "port, or if an xrl master has that one, give its address as `master`."
            ) from None

    def _check(self, workers: int, wait: bool, timeout: float | None) -> None:
        _checks.integer("workers", workers, 0)
        _checks.seconds("timeout", timeout)
        _checks.flag("wait", wait)
        if workers > self._max_workers:
            most = f"{self._max_workers} at most: one on each host"
            raise ValueError(f"workers is {workers}, but there can be {most}.")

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
