"""xrl: remote actors and clusters for reinforcement learning.

Names load on first use, so a process pays only for what it needs.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from xrl import algorithms as algorithms
    from xrl import env as env
    from xrl import launch as launch
    from xrl import remote as remote
    from xrl import train as train
    from xrl import utils as utils
    from xrl.core import Agent as Agent
    from xrl.core import Algorithm as Algorithm
    from xrl.core import Model as Model
    from xrl.env import make_vec as make_vec
    from xrl.patterns.pool import Pool as Pool
    from xrl.patterns.process_group import init_process_group as init_process_group
    from xrl.patterns.queue import Queue as Queue
    from xrl.remote.actor_host import progress as progress
    from xrl.remote.batching import batched as batched
    from xrl.remote.client.decorator import options as options
    from xrl.remote.client.decorator import remote_class as remote_class
    from xrl.remote.client.decorator import spawn as spawn
    from xrl.remote.client.future import Future as Future
    from xrl.remote.client.handle import apply as apply
    from xrl.remote.client.handle import checkpoint as checkpoint
    from xrl.remote.client.handle import close as close
    from xrl.remote.client.handle import get_actor as get_actor
    from xrl.remote.client.handle import kill as kill
    from xrl.remote.client.lane import lane as lane
    from xrl.remote.client.ref import Ref as Ref
    from xrl.remote.client.ref import put as put
    from xrl.remote.client.reporting import report as report
    from xrl.remote.client.session import cluster_status as cluster_status
    from xrl.remote.client.session import connect as connect
    from xrl.remote.client.session import disconnect as disconnect
    from xrl.remote.client.stream import Stream as Stream
    from xrl.remote.client.waiting import as_completed as as_completed
    from xrl.remote.client.waiting import get as get
    from xrl.remote.client.waiting import wait as wait
    from xrl.remote.exceptions import ActorDiedError as ActorDiedError
    from xrl.remote.exceptions import CallCancelledError as CallCancelledError
    from xrl.remote.exceptions import ClusterConnectionError as ClusterConnectionError
    from xrl.remote.exceptions import FutureObjectEmpty as FutureObjectEmpty
    from xrl.remote.exceptions import RemoteError as RemoteError
    from xrl.remote.exceptions import ResourceError as ResourceError
    from xrl.remote.job_context import context as context

__version__ = "0.1.0"

_NAMES = {
    "remote.client.decorator": "options remote_class spawn",
    "remote.client.future": "Future",
    "remote.client.handle": "apply checkpoint close get_actor kill",
    "remote.client.lane": "lane",
    "remote.client.ref": "Ref put",
    "remote.client.reporting": "report",
    "remote.client.session": "cluster_status connect disconnect",
    "remote.client.waiting": "as_completed get wait",
    "remote.exceptions": "ActorDiedError CallCancelledError ClusterConnectionError "
    "FutureObjectEmpty RemoteError ResourceError",
    "remote.actor_host": "progress",
    "remote.job_context": "context",
    "remote.batching": "batched",
    "remote.client.stream": "Stream",
    "patterns.pool": "Pool",
    "patterns.process_group": "init_process_group",
    "patterns.queue": "Queue",
    "env": "make_vec",
    "core": "Agent Algorithm Model",
}
_HOMES = {name: module for module, names in _NAMES.items() for name in names.split()}
_FROM_RAY = {"init": "connect", "shutdown": "disconnect", "ObjectRef": "Future"}
_PACKAGES = ("algorithms", "env", "launch", "remote", "train", "utils")

if not TYPE_CHECKING:
    # `from xrl import *` gives the actor API. The other names would load Gymnasium or torch, or
    # hide the `Queue` or `Pool` of a program that has imported multiprocessing's.
    __all__ = sorted(name for name, home in _HOMES.items() if home.startswith("remote."))

    def __getattr__(name: str) -> object:
        if name in _PACKAGES:
            return importlib.import_module(f"xrl.{name}")
        if name not in _HOMES:
            hint = f". That is Ray's name for xrl.{_FROM_RAY[name]}" if name in _FROM_RAY else ""
            raise AttributeError(f"module 'xrl' has no attribute {name!r}{hint}")
        value = globals()[name] = getattr(importlib.import_module(f"xrl.{_HOMES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return [*_HOMES, *_PACKAGES, "__version__"]
