"""The base of algorithms that replay paths: runs of consecutive steps of one trajectory."""

import numpy as np
import torch
from gymnasium import spaces

from xrl.train.learning.batch import Batch
from xrl.train.learning.off_policy import OffPolicy
from xrl.train.rollout import Rollout
from xrl.utils import ReplayMemory
from xrl.utils._arrays import Array


class PathReplay(OffPolicy):
    """Its `batches` calls `store` with the rollout, and then `paths` for each update.

    The memory has the steps in the order of their trajectories. There, an action is followed by
    the net's next state, and `steps` counts what is left of the trajectory.
    """

    memory: ReplayMemory

    def make_memory(self) -> ReplayMemory:
        width = int(np.prod(self.action_space.shape or ())) + self.net.state_size
        return self._new_memory(self.config.memory_size, self.config.seed, width)

    def store(self, rollout: Rollout) -> Array:
        """Put a rollout in the memory. Gives its rows there."""
        rows, ends = np.arange(len(rollout.last)), np.flatnonzero(rollout.last)
        left = ends[np.searchsorted(ends, rows)] - rows + 1
        action = np.hstack([rollout.action.reshape(len(rows), -1), rollout.next_state])
        outcome = rollout.reward, rollout.next_obs, rollout.terminal, left
        return self.memory.extend(rollout.obs, action.astype(np.float32), *outcome)

    def paths(self, starts: Array, length: int) -> Batch:
        """Up to `length` steps from each of these rows of the memory, as [paths, length, ...].

        It has `obs`, `action`, `reward`, `next_obs`, `terminal` and `next_state`. A path that ends
        early repeats its last step, and there `is_step` is false and the reward is 0.
        """
        offsets, left = np.arange(length), self.memory._columns["steps"][starts, None]
        rows = (starts[:, None] + np.minimum(offsets, left - 1)) % len(self.memory)
        obs, stored, reward, next_obs, terminal = self.memory.sample_batch_by_index(rows)
        action, next_state = np.split(stored, [stored.shape[2] - self.net.state_size], 2)
        if not isinstance(self.action_space, spaces.Box):
            action = action.astype(np.int64)
        if isinstance(self.action_space, spaces.Discrete):
            action = action.squeeze(2)
        is_step = offsets < left
        columns = {"obs": obs, "action": action, "reward": reward * is_step, "next_obs": next_obs}
        columns |= {"terminal": terminal, "next_state": next_state, "is_step": is_step}
        tensors = {name: torch.from_numpy(x).contiguous() for name, x in columns.items()}
        return Batch(**{name: x.to(self.device) for name, x in tensors.items()})
