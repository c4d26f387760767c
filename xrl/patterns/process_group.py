"""Joins actors in a `torch.distributed` group."""

import os
import socket
from collections.abc import Iterable
from datetime import timedelta
from typing import Any

import xrl
from xrl._checks import NONE, check

#: How long an actor tries to reach rank 0.
_CONNECT_TIMEOUT = timedelta(seconds=30)
#: In an actor: the connection to rank 0, between the two steps.
_stores: list[Any] = []


def init_process_group(actors: Iterable[Any], backend: str | None = None) -> None:
    """Call `torch.distributed.init_process_group` in each actor, ranked in the given order.

    Args:
        backend: By default NCCL for CUDA tensors and gloo for the rest if every actor has a GPU,
            and else gloo.
    """
    check("backend", backend, (str, NONE), bool, 'a name such as "gloo" or "nccl", or None')
    members = list(actors)
    if not members or len(set(members)) < len(members):
        raise ValueError("A process group needs one or more actors, each of them only once.")
    if xrl.connect().address == "inline":
        raise RuntimeError("A process group needs a process for each rank. Connect without inline.")
    # Whatever can fail in one actor alone comes first. In the last step the others would wait.
    have_gpus = _in_each(members, _prepare, backend)
    backend = backend or ("cpu:gloo,cuda:nccl" if all(have_gpus) else "gloo")
    address = xrl.apply(members[0], _listen).get()
    _in_each(members[1:], _connect, address)
    joined = [xrl.apply(a, _join, backend, rank, len(members)) for rank, a in enumerate(members)]
    for future in xrl.as_completed(joined):
        future.get()


def _in_each(actors: list[Any], function: Any, argument: Any) -> list[Any]:
    calls = [xrl.apply(actor, function, argument) for actor in actors]
    for call in calls:
        call.exception()  # or all errors but the first would be logged as unread
    return xrl.get(calls)


def _address() -> str:
    context = xrl.context()
    return context.address if context else "127.0.0.1"


def _prepare(_: object, backend: str | None) -> bool:
    """Gives whether this actor can use NCCL."""
    import psutil
    import torch
    from torch import distributed

    if distributed.is_initialized():
        raise RuntimeError(
            "This actor is in a process group already. Have it call "
            "torch.distributed.destroy_process_group() first."
        )
    for name in (part.rpartition(":")[2] for part in (backend or "gloo").split(",")):
        if not distributed.is_backend_available(name):
            raise ValueError(f'This actor\'s torch has no backend {name!r}. On CPUs, use "gloo".')
    # Left alone, they use whatever the host's name resolves to, which is often loopback.
    for interface, addresses in psutil.net_if_addrs().items():
        if any(entry.address == _address() for entry in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
            os.environ.setdefault("NCCL_SOCKET_IFNAME", f"={interface}")
    return torch.cuda.device_count() > 0 and distributed.is_nccl_available()


def _listen(_: object) -> tuple[str, int]:
    from torch.distributed import TCPStore

    # Our own socket, because torch's would listen on every interface.
    family = socket.AF_INET6 if ":" in _address() else socket.AF_INET
    listener = socket.create_server((_address(), 0), family=family)
    host, port = listener.getsockname()[:2]
    _stores[:] = [
        TCPStore(
            host, port, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach()
        )
    ]
    return host, port


def _connect(_: object, address: tuple[str, int]) -> None:
    from torch.distributed import TCPStore

    _stores[:] = [TCPStore(*address, timeout=_CONNECT_TIMEOUT)]


def _join(_: object, backend: str, rank: int, size: int) -> None:
    from torch import distributed

    distributed.init_process_group(backend, store=_stores.pop(), rank=rank, world_size=size)
