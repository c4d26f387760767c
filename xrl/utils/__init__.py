"""Replay memories, logging and small helpers. Names load on first use, and none needs torch."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from xrl.utils import (
        logger,
        machine_info,
        rl_utils,
        scheduler,
        summary,
        tensorboard,
        time_stat,
        window_stat,
    )
    from xrl.utils.csv_logger import CSVLogger
    from xrl.utils.episode_memory import EpisodeMemory
    from xrl.utils.machine_info import (
        get_free_tcp_port,
        get_gpu_count,
        get_ip_address,
        is_gpu_available,
    )
    from xrl.utils.n_step import NStep
    from xrl.utils.prioritized_memory import PrioritizedMemory
    from xrl.utils.replay_memory import ReplayMemory
    from xrl.utils.rl_utils import calc_discount_sum_rewards, calc_gae
    from xrl.utils.scheduler import LinearDecayScheduler, PiecewiseScheduler
    from xrl.utils.utils import check_model_method

__all__ = [
    "CSVLogger",
    "EpisodeMemory",
    "LinearDecayScheduler",
    "NStep",
    "PiecewiseScheduler",
    "PrioritizedMemory",
    "ReplayMemory",
    "calc_discount_sum_rewards",
    "calc_gae",
    "check_model_method",
    "get_free_tcp_port",
    "get_gpu_count",
    "get_ip_address",
    "is_gpu_available",
    "logger",
    "machine_info",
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
    "LinearDecayScheduler": "scheduler",
    "PiecewiseScheduler": "scheduler",
    "calc_discount_sum_rewards": "rl_utils",
    "calc_gae": "rl_utils",
    "check_model_method": "utils",
    "get_free_tcp_port": "machine_info",
    "get_gpu_count": "machine_info",
    "get_ip_address": "machine_info",
    "is_gpu_available": "machine_info",
}


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'xrl.utils' has no attribute {name!r}")
        module = importlib.import_module(f"xrl.utils.{_MODULE_OF.get(name, name)}")
        return getattr(module, name) if name in _MODULE_OF else module

    def __dir__() -> list[str]:
        return __all__
