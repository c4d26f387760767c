"""Refuses settings that ask for more memory than this machine has, before any is taken."""

from itertools import pairwise

from gymnasium import spaces

from xrl.remote.settings import format_size
from xrl.remote.system.resources import Memory
from xrl.train.learning.off_policy import OffPolicy
from xrl.train.nets.layout import ObsLayout
from xrl.train.spec import PolicySpec, RunSpec

_BESIDE_FRAME = 150  # bytes of a transition's other fields, and of Python's hold on its frames


def check_sizes(spec: RunSpec) -> None:
    total = Memory().total
    for name in spec.trained:
        for setting, size in _least_bytes(spec, spec.policies[name]).items():
            if size > total:
                raise ValueError(
                    f"{setting} needs at least {format_size(size)} of memory, and this machine "
                    f"has {format_size(total)}. Set it lower."
                )


def _least_bytes(spec: RunSpec, policy: PolicySpec) -> dict[str, int]:
    config, layout = policy.config, ObsLayout(policy.obs)
    row = layout.size * layout.dtype().itemsize
    step = 2 * row + 16 + 4 * spaces.flatdim(policy.actions)
    widths = (1, *config.model_config.hidden, 4 * config.model_config.lstm, 1)
    rollout = f"rollout_length={config.rollout_length:,} with num_envs={config.num_envs:,}"
    sizes = {
        rollout: step * config.rollout_length * config.num_envs,
        "model_config": 16 * sum(before * after for before, after in pairwise(widths)),
    }
    if isinstance(config, OffPolicy.Config):
        stored = row // layout.frames + _BESIDE_FRAME if layout.bytes else step
        held, batch = config.memory_size, config.batch_size
        # A memory that the flow keeps is shared out, perhaps to other machines.
        shares = vars(config)["num_shards"] if policy.recipe.flow == "shards" else 1
        sizes[f"memory_size={held:,}"] = stored * held // shares
        sizes[f"batch_size={batch:,}"] = step * batch
    return sizes
