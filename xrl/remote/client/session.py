"""The one client of this process: connecting, disconnecting, and what a child process inherits."""

import atexit
import json
import numbers
import os
import sys
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeAlias

from xrl._checks import NONE, check, flag, seconds
from xrl.remote import auth, job_context, session_info, settings, user_resources
from xrl.remote.client.options import Options
from xrl.remote.session_info import PLACEMENT_TIMEOUT, RECONNECT_GRACE, SessionInfo
from xrl.remote.settings import INLINE, is_private

if TYPE_CHECKING:
    from xrl.remote.client.client import Client
    from xrl.remote.client.inline import InlineClient

AnyClient: TypeAlias = "Client | InlineClient"
_PATH = (str, bytes, os.PathLike)

_lock = threading.RLock()
_client: "AnyClient | None" = None
_connection: "Connection | None" = None
_forked_from: "list[Client]" = []  # a fork's parents' clients, kept from being finalized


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
        if _connection is self:
            disconnect()

    def __repr__(self) -> str:
        return f"<xrl connection to {_describe(self.address)}>"


def _describe(address: str) -> str:
    if address == INLINE:
        return "inline actors"
    return "a private cluster on this machine" if is_private(address) else address


def heavy_libraries() -> list[str]:
    """What a fork server should import for this process's actors."""
    return [name for name in ("numpy", "numpy.random", "torch", "gymnasium") if name in sys.modules]


def connect(
    master_address: str | None = None,
    distributed_files: Iterable[str | os.PathLike[str]] = (),
    *,
    cpu_num: int | None = None,
    resources: Mapping[str, float] | None = None,
    token: str | None = None,
    inline: bool = False,
    placement_timeout: float | None = PLACEMENT_TIMEOUT,
    monitor: bool = False,
    env_vars: Mapping[str, str] | None = None,
    setup: Callable[[], object] | None = None,
    modules: Iterable[ModuleType | str] = (),
    output_dir: str | os.PathLike[str] | None = None,
    reconnect_grace: float = RECONNECT_GRACE,
) -> Connection:
    """Connect this process to a cluster. The first actor does so by itself if need be.

    Args:
        master_address: HOST:PORT. By default $XRL_ADDRESS, else a private cluster is started.
        distributed_files: Files, folders or globs to ship along with the project's Python files.
        cpu_num: The private cluster's CPUs. By default it takes any number of actors.
        resources: Your own counted resources that the private cluster has, such as {"robot": 1}.
        token: The cluster's secret. By default $XRL_TOKEN, else the file $XRL_HOME/token.
        inline: Run actors in this process, for debugging.
        placement_timeout: How many seconds an actor may wait for a slot. None is for ever.
        monitor: Start a dashboard for the private cluster, and log its link.
        env_vars: Environment variables for every actor of this program.
        setup: Runs in each actor before its class is loaded. It is the place for what lives in
            module state: parsed flags, OmegaConf resolvers, patches.
        modules: Installed pure-Python packages, or their names, to ship with the project.
        output_dir: A folder on this host, to which the files that actors write to relative paths
            are copied as they go, into a subfolder for each actor.
        reconnect_grace: For how many seconds this program keeps its actors, and its calls wait,
            when it is asleep or cut off from the cluster.
    """
    global _client, _connection
    check("cpu_num", cpu_num, (numbers.Integral, NONE), lambda n: n > 0, "a positive whole number")
    offered = user_resources.checked(resources)
    if not isinstance(token, (str, NONE)):  # `check` would show it
        raise TypeError(f"token must be a string, not {type(token).__name__}.")
    token = token and auth.clean_token(token)
    check("token", token, (str, NONE), bool, "the cluster's token")
    flag("inline", inline)
    flag("monitor", monitor)
    timeout = seconds("placement_timeout", placement_timeout)
    # Left at its default, it keeps what an earlier call or the parent process chose.
    changes: dict[str, Any] = {} if timeout == PLACEMENT_TIMEOUT else {"placement_timeout": timeout}
    wanted_grace = "a finite number of seconds, 0 or more"
    check("reconnect_grace", reconnect_grace, numbers.Real, _is_duration, wanted_grace)
    if reconnect_grace != RECONNECT_GRACE:
        changes["reconnect_grace"] = float(reconnect_grace)
    files, packages = _patterns(distributed_files), _package_names(modules)
    variables = Options().updated({"env_vars": env_vars}).env_vars or {}
    outputs = "" if output_dir is None or job_context.job else _make_output_dir(output_dir)
    if setup is not None:
        changes["setup"] = _pickle_setup(setup)

    def extended(info: SessionInfo) -> SessionInfo:
        return info._replace(
            files=[*info.files, *files],
            modules=[*dict.fromkeys([*info.modules, *packages])],
            env_vars={**info.env_vars, **variables},
            **changes,
        )

    with _lock:
        known = master_address is None or (_client and master_address == _client.address)
        address = master_address if known else normalise(master_address)
        if job_context.job is not None:
            _client, monitor = current(), False  # an actor stays in its own cluster
        elif _client is not None:
            is_inline, wanted = _client.address == INLINE, INLINE if inline else address
            if wanted not in (None, _client.address) and not is_inline:
                raise ValueError(
                    f"This process is already connected to {_describe(_client.address)}. "
                    f"To use {_describe(wanted or '')}, call xrl.disconnect() first."
                )
            if not is_inline:
                client: Any = _client
                if client.cluster is not None:
                    client.cluster.refuse_resize(cpu_num, offered)
                client.reconfigure(files, packages)
                _publish(client, extended(client.session_info))
                if "reconnect_grace" in changes:
                    client.renew_grace()
        elif inline:
            from xrl.remote.client.inline import InlineClient

            _client = InlineClient()
        else:
            info = _inherited_info()
            if info is None or address not in (None, info.address):
                submitted = _still_there(json.loads(os.getenv(settings.RUN_FILES_VARIABLE, "[]")))
                info = SessionInfo(address or _default_address(), token or "", "", submitted)
            _client = _open(extended(info), int(cpu_num or 0), offered)
        _connection = _connection or Connection(_client.address)
        if outputs:
            _copy_outputs(_client, outputs)
        if monitor:
            _start_monitor(_client, _connection)
        return _connection


def _is_duration(value: float) -> bool:
    return 0 <= value <= sys.float_info.max


def _start_monitor(client: AnyClient, connection: Connection) -> None:
    from xrl.remote.client.output import inform

    cluster = getattr(client, "cluster", None)
    if cluster is None:  # the same script may run with XRL_ADDRESS set, so this is no error
        inform("monitor=True is for a private cluster. `xrl status` shows another's dashboard.")
    else:
        connection.monitor_url = url = cluster.start_monitor()
        inform(f"The dashboard is at {url}")


def _make_output_dir(path: Any) -> str:
    check("output_dir", path, _PATH, bool, "a path")
    folder = os.path.abspath(os.fsdecode(path))
    try:
        os.makedirs(folder, exist_ok=True)
        trouble = "" if os.access(folder, os.W_OK) else "it is read-only"
    except OSError as error:
        trouble = error.strerror or str(error)
    if trouble:
        raise ValueError(
            f"output_dir {folder!r} cannot be used ({trouble}). "
            "Choose a folder that you can write to."
        )
    return folder


def _copy_outputs(client: Any, folder: str) -> None:
    from xrl.remote.client.output import inform

    if client.address == INLINE:  # the same script may run on a cluster, so this is no error
        inform("output_dir has no effect on inline actors, which write in this process's folder.")
    elif not (chosen := client.session_info.output_dir):
        _publish(client, client.session_info._replace(output_dir=folder))
        client.copy_outputs()
    elif chosen != folder:
        raise ValueError(
            f"This program's outputs already go to {chosen}. To change that, disconnect first."
        )


def _patterns(files: Any) -> list[str]:
    try:
        return [*map(os.fsdecode, [files] if isinstance(files, _PATH) else files or ())]
    except TypeError:
        raise TypeError(f"distributed_files must be a list of paths, not {files!r}.") from None


def _package_names(modules: Any) -> list[str]:
    """The top-level package of each module or name."""
    listed = [modules] if isinstance(modules, str) or not isinstance(modules, Iterable) else modules
    names = [module.__name__ if isinstance(module, ModuleType) else module for module in listed]
    if not all(isinstance(name, str) and name.partition(".")[0].isidentifier() for name in names):
        raise TypeError(f"modules must be a list of packages or their names, not {modules!r}.")
    return [name.partition(".")[0] for name in names]


def _pickle_setup(setup: object) -> bytes:
    from xrl.remote.serialize import codec, pickle_diagnosis

    if not callable(setup):
        raise TypeError(f"setup must be a function that takes no arguments, not {setup!r}.")
    _send_spawned_script_by_value()
    try:
        return codec.dumps_in_band(setup)
    except Exception as error:
        raise pickle_diagnosis.explain("setup", [("setup", setup)], error) from None


def _send_spawned_script_by_value() -> None:
    """In a spawned child the script is `__mp_main__`, which a job cannot import either."""
    script = sys.modules.get("__mp_main__")
    if script is not None and script.__name__ == "__mp_main__":
        import cloudpickle

        cloudpickle.register_pickle_by_value(script)


def normalise(address: object) -> str:
    host, port = settings.split_address(address)
    return f"{'localhost' if host == '127.0.0.1' else host.lower()}:{port}"


def _default_address() -> str:
    try:
        return normalise(os.environ["XRL_ADDRESS"]) if os.environ.get("XRL_ADDRESS") else ""
    except ValueError as error:
        raise ValueError(f"XRL_ADDRESS: {error}") from None


def _inherited_info() -> SessionInfo | None:
    info = _forked_from[-1].session_info if _forked_from else session_info.from_parent()
    return None if info is None else info._replace(files=_still_there(info.files))


def _still_there(patterns: Sequence[str]) -> list[str]:
    """Of the files that another process declared, which may have been deleted since."""
    if not patterns:
        return []
    from xrl.remote.client.project import expand

    return [pattern for pattern in patterns if expand(pattern)]


def _publish(client: "Client", info: SessionInfo) -> None:
    """Make `info` the client's, and leave it for child processes."""
    from xrl.remote.client.project import anchor

    client.session_info = info._replace(files=[*dict.fromkeys(map(anchor, info.files))])
    session_info.publish(client.session_info)


def _open(info: SessionInfo, cpus: int = 0, resources: dict[str, float] | None = None) -> "Client":
    from xrl.remote.client import local_cluster

    cluster = None
    if not info.address:
        # The fork server that starts with it serves only actors with no `env_vars`.
        preload = [] if info.env_vars else heavy_libraries()
        cluster = local_cluster.LocalCluster(cpus, resources or {}, preload)
        info = info._replace(address=cluster.address, token=cluster.token, session=cluster.session)
    try:
        from xrl.remote.client.client import Client  # while the private cluster boots

        client = Client(info, cluster, _forked_from[-1].project if _forked_from else None)
    except BaseException:
        if cluster is not None:
            cluster.stop()
        raise
    _publish(client, client.session_info)
    _send_spawned_script_by_value()
    atexit.register(disconnect)
    return client


def current(address: str | None = None) -> AnyClient:
    """This process's client. If there is none, connect: to `address`, if a handle came from one."""
    global _client
    if (client := _client) is not None:
        return client
    with _lock:
        if _client is not None:
            return _client
        if (job := job_context.job) is not None:
            _client = _open(job.session_info())
        elif (info := _inherited_info()) is not None:
            _client = _open(info)
        elif address is not None and (address == INLINE or is_private(address)):
            raise ValueError(f"This handle is for {_describe(address)}, of another connection.")
        else:
            from xrl.remote.client.output import inform

            inform(f"Connected to {_describe(connect(address).address)}.")
        return current()


def existing() -> "AnyClient | None":
    """This process's client, if it has one. An actor always has."""
    return current() if job_context.job else _client


def disconnect() -> None:
    """End this process's actors, and its private cluster if it has one."""
    global _client, _connection
    if job_context.job is not None:
        return  # a job's client lasts as long as the job
    with _lock:
        client, _client, _connection = _client, None, None
        atexit.unregister(disconnect)
        if client is not None:
            session_info.publish(None)
            client.close()


def cluster_status() -> dict[str, Any]:
    """The cluster's workers, clients and actors: what `xrl status --json` prints."""
    return current().status()


def _after_fork() -> None:
    global _client, _connection, _lock
    _lock = threading.RLock()
    if _client is not None and _client.address != INLINE:
        client: Any = _client
        client.abandon()
        _forked_from.append(client)
        _client = _connection = None


os.register_at_fork(after_in_child=_after_fork)
