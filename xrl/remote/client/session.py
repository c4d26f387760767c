"""The one client of this process: connecting, disconnecting, and what a child process inherits."""

import atexit
import json
import numbers
import os
import sys
import threading
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from xrl.remote import system as system  # refuses any OS but Linux
from xrl.remote.client.options import NONE, check
from xrl.remote.wire import settings

if TYPE_CHECKING:
    from xrl.remote.client.client import Client
    from xrl.remote.client.inline import InlineClient

Backend: TypeAlias = "Client | InlineClient"
INLINE = "inline"
_PATH = (str, bytes, os.PathLike)
_PLACEMENT_TIMEOUT = 300
#: No program starts if one variable of its environment is over 128 KB.
_LONGEST_TICKET = 64 << 10


class Ticket(NamedTuple):
    """What a process needs to join a program's cluster, and share its names."""

    address: str
    token: str
    session: str
    files: list[str]
    placement_timeout: float | None = _PLACEMENT_TIMEOUT


_lock = threading.RLock()
_client: "Backend | None" = None
_forked_from: "list[Client]" = []  # kept for ever, so that none of their finalizers runs here


class Connection:
    """What `connect` returns. A `with` block disconnects at its end."""

    def __init__(self, address: str) -> None:
        #: The master's address.
        self.address = address
        #: The dashboard's link, after `connect(monitor=True)`.
        self.monitor_url: str | None = None

    def __enter__(self) -> "Connection":
        return self

    def __exit__(self, *exception: object) -> None:
        if _client is not None and _client.connection is self:
            disconnect()

    def __repr__(self) -> str:
        return f"<xrl connection to {_describe(self.address)}>"


def is_private(address: str) -> bool:
    return address.startswith("ipc://")


def _describe(address: str) -> str:
    if address == INLINE:
        return "inline actors"
    return "a private cluster on this machine" if is_private(address) else address


def heavy_libraries() -> list[str]:
    """What a fork server should import for this process's actors."""
    return [name for name in ("numpy", "numpy.random", "torch", "gymnasium") if name in sys.modules]


def _job() -> Any:
    return getattr(sys.modules.get("xrl.remote.hosting"), "job", None)


def connect(
    master_address: str | None = None,
    distributed_files: Iterable[str | os.PathLike[str]] = (),
    *,
    cpu_num: int | None = None,
    token: str | None = None,
    inline: bool = False,
    placement_timeout: float | None = _PLACEMENT_TIMEOUT,
    monitor: bool = False,
) -> Connection:
    """Connect this process to a cluster. The first actor does so by itself if need be.

    Args:
        master_address: HOST:PORT. By default $XRL_ADDRESS, else a private cluster is started.
        distributed_files: Files, folders or globs to ship along with the project's Python files.
        cpu_num: The size of the private cluster. By default it takes any number of actors.
        token: By default $XRL_TOKEN, else the file $XRL_HOME/token.
        inline: Run actors in this process, for debugging.
        placement_timeout: How many seconds an actor may wait for a slot. None is for ever.
        monitor: Start a dashboard for the private cluster, and log its link.
    """
    global _client
    check("cpu_num", cpu_num, (numbers.Integral, NONE), lambda n: n > 0, "a positive whole number")
    if not isinstance(token, (str, NONE)):  # `check` would show it
        raise TypeError(f"token must be a string, not {type(token).__name__}.")
    token = token and settings.clean_token(token)
    check("token", token, (str, NONE), bool, "the cluster's token")
    check("inline", inline, bool, lambda _: True, "True or False")
    check("monitor", monitor, bool, lambda _: True, "True or False")
    check("placement_timeout", placement_timeout, (numbers.Real, NONE), lambda s: s > 0, "seconds")
    timeout = None if placement_timeout in (None, float("inf")) else float(placement_timeout or 0)
    # Left at its default, it keeps what an earlier call or the parent process chose.
    changes: dict[str, Any] = (
        {} if timeout == _PLACEMENT_TIMEOUT else {"placement_timeout": timeout}
    )
    files = _patterns(distributed_files)
    with _lock:
        known = master_address is None or (_client and master_address == _client.address)
        address = master_address if known else normalise(master_address)
        if _job() is not None:
            return current().connection
        if _client is not None:
            wanted = INLINE if inline else address
            if wanted not in (None, _client.address) and not (
                address and _client.address == INLINE
            ):
                raise ValueError(
                    f"This process is already connected to {_describe(_client.address)}. "
                    f"To use {_describe(wanted or '')}, call xrl.disconnect() first."
                )
            _client.amend(files, cpu_num)
            if _client.address != INLINE:
                client: Any = _client
                more = client.ticket.files + files
                _publish(client, client.ticket._replace(files=more, **changes))
        elif inline:
            from xrl.remote.client.inline import InlineClient

            _client = InlineClient()
        else:
            ticket = _inherited_ticket()
            if ticket is None or address not in (None, ticket.address):
                ticket = Ticket(address or _default_address(), token or "", "", [])
            ticket = ticket._replace(files=ticket.files + files, **changes)
            _client = _open(ticket, int(cpu_num or 0))
        if monitor:
            _start_monitor(_client)
        return _client.connection


def _start_monitor(client: Any) -> None:
    from xrl.remote.client.terminal import inform

    cluster = getattr(client, "cluster", None)
    if cluster is None:  # the same script may run with XRL_ADDRESS set, so this is no error
        inform("monitor=True is for a private cluster. `xrl status` shows another's dashboard.")
    else:
        client.connection.monitor_url = cluster.start_monitor()
        inform(f"The dashboard is at {client.connection.monitor_url}")


def _patterns(files: Any) -> list[str]:
    try:
        return [*map(os.fsdecode, [files] if isinstance(files, _PATH) else files or ())]
    except TypeError:
        raise TypeError(f"distributed_files must be a list of paths, not {files!r}.") from None


def normalise(address: object) -> str:
    host, port = settings.split_address(address)
    return f"{'localhost' if host == '127.0.0.1' else host.lower()}:{port}"


def _default_address() -> str:
    try:
        return normalise(os.environ["XRL_ADDRESS"]) if os.environ.get("XRL_ADDRESS") else ""
    except ValueError as error:
        raise ValueError(f"XRL_ADDRESS: {error}") from None


def _inherited_ticket() -> Ticket | None:
    if _forked_from:
        ticket = _forked_from[-1].ticket
    elif settings.TICKET in os.environ and _is_multiprocessing_child():
        ticket = Ticket(*json.loads(os.environ[settings.TICKET]))
    else:
        return None
    from xrl.remote.client.project import expand

    # The parent was free to delete its files once it had connected.
    return ticket._replace(files=[pattern for pattern in ticket.files if expand(pattern)])


def _is_multiprocessing_child() -> bool:
    processes = sys.modules.get("multiprocessing")
    # A spawned child runs the entry script's top level before it knows its parent.
    return processes is not None and (
        processes.parent_process() is not None
        or getattr(processes.current_process(), "_inheriting", False)
    )


def _publish(client: "Client", ticket: Ticket) -> None:
    """Make `ticket` the client's, and leave it for child processes."""
    from xrl.remote.client.project import anchor

    client.ticket = ticket._replace(files=[*dict.fromkeys(map(anchor, ticket.files))])
    text = json.dumps(client.ticket)
    if len(text) > _LONGEST_TICKET:
        text = json.dumps(ticket._replace(files=[]))
    os.environ[settings.TICKET] = text


def _open(ticket: Ticket, cpus: int = 0) -> "Client":
    from xrl.remote.client import private

    cluster = None
    if not ticket.address:
        cluster = private.PrivateCluster(cpus, heavy_libraries())
        ticket = ticket._replace(
            address=cluster.address, token=cluster.token, session=cluster.session
        )
    try:
        from xrl.remote.client.client import Client  # while the private cluster boots

        client = Client(ticket, cluster, _forked_from[-1].project if _forked_from else None)
    except BaseException:
        if cluster is not None:
            cluster.stop()
        raise
    _publish(client, client.ticket)
    script = sys.modules.get("__mp_main__")
    if script is not None and script.__name__ == "__mp_main__":
        import cloudpickle

        # The entry script's name in a spawned child. Like `__main__`, no job can import it.
        cloudpickle.register_pickle_by_value(script)
    atexit.register(disconnect)
    return client


def current(address: str | None = None) -> Backend:
    """This process's client. If there is none, connect: to `address`, if a handle came from one."""
    global _client
    if (client := _client) is not None:
        return client
    with _lock:
        if _client is not None:
            return _client
        if (job := _job()) is not None:
            setup = job.setup
            _client = _open(Ticket(setup.master, setup.token, setup.assignment.spec.session, []))
        elif (ticket := _inherited_ticket()) is not None:
            _client = _open(ticket)
        elif address is not None and (address == INLINE or is_private(address)):
            raise ValueError(f"This handle is for {_describe(address)}, of another connection.")
        else:
            from xrl.remote.client.terminal import inform

            inform(f"Connected to {_describe(connect(address).address)}.")
        return current()


def existing() -> "Backend | None":
    """This process's client, if it has one. An actor always has."""
    return current() if _job() else _client


def disconnect() -> None:
    """End this process's actors, and its private cluster if it has one."""
    global _client
    if _job() is not None:
        return  # a job's client lasts as long as the job
    with _lock:
        client, _client = _client, None
        atexit.unregister(disconnect)
        if client is not None:
            os.environ.pop(settings.TICKET, None)
            client.close()


def cluster_status() -> dict[str, Any]:
    """The cluster's workers, clients and actors: what `xrl status --json` prints."""
    return current().status()


def _after_fork() -> None:
    global _client, _lock
    _lock = threading.RLock()
    if _client is not None and _client.address != INLINE:
        client: Any = _client
        client.abandon()
        _forked_from.append(client)
        _client = None


os.register_at_fork(after_in_child=_after_fork)
