"""Replay memories, logging and small helpers. Names load on first use, and none needs torch."""

import importlib
import socket
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from xrl.utils import logger, rl_utils, scheduler, summary, tensorboard, time_stat, window_stat
    from xrl.utils.csv_logger import CSVLogger
    from xrl.utils.episode_memory import EpisodeMemory
    from xrl.utils.n_step import NStep
    from xrl.utils.prioritized_memory import PrioritizedMemory
    from xrl.utils.replay_memory import ReplayMemory

__all__ = [
    "CSVLogger",
    "EpisodeMemory",
    "NStep",
    "PrioritizedMemory",
    "ReplayMemory",
    "get_free_tcp_port",
    "get_gpu_count",
    "logger",
    "rl_utils",
    "scheduler",
    "summary",
    "tensorboard",
    "time_stat",
    "window_stat",
]

_MODULE_OF = {
    "CSVLogger": "csv_logger",
    "EpisodeMemory": "episode_memory",
    "NStep": "n_step",
    "PrioritizedMemory": "prioritized_memory",
    "ReplayMemory": "replay_memory",
}


def get_free_tcp_port() -> str:
    """A port that was free a moment ago. It is a string, as in PARL."""
    with socket.socket() as probe:
        probe.bind(("", 0))
        return str(probe.getsockname()[1])


def get_gpu_count() -> int:
    """How many GPUs this process may use. `CUDA_VISIBLE_DEVICES` decides, if it is set."""
    from xrl.remote.system.gpus import gpu_ids

    return len(gpu_ids())


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'xrl.utils' has no attribute {name!r}")
        module = importlib.import_module(f"xrl.utils.{_MODULE_OF.get(name, name)}")
        return getattr(module, name) if name in _MODULE_OF else module

    def __dir__() -> list[str]:
        return __all__
