"""The base of algorithms that learn from each rollout in minibatches, and then drop it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import nn

from xrl.train.config import fields
from xrl.train.learning.batch import GROUP_BYTES, Batch, split_batches
from xrl.train.learning.recipe import Recipe
from xrl.train.nets.models import ActorCritic
from xrl.train.nets.stochastic import ActorCriticNet, PolicyNet
from xrl.train.rollout import Rollout
from xrl.utils._arrays import Array
from xrl.utils._returns import gae

_VALUES_AT_ONCE = 2**22  # numbers in a batch of observations that is only being valued


class OnPolicy(Recipe):
    """A batch has `obs`, `action`, and whatever `columns` gives."""

    @dataclass(frozen=True, kw_only=True)
    class Config(Recipe.Config):
        sequence_length: fields.Count = 16  # steps that an LSTM's gradient, or V-trace, spans
        log_std_init: float = 0.0  # the log of the first deviation of Box actions

    config: Config
    net: PolicyNet
    Net: ClassVar[type[PolicyNet]] = ActorCriticNet
    presets: ClassVar = {
        "mujoco": {"normalize_obs": True, "normalize_reward": True},
        "atari": {"model_config.hidden": ()},  # the CNN ends in a layer of 512
    }
    #: Whether batches hold sequences, and `follows`, even if the net is not recurrent.
    in_sequences: ClassVar[bool] = False
    #: Passes over each rollout.
    epochs = 1

    def make_model(self) -> nn.Module:
        critic = issubclass(self.Net, ActorCriticNet)
        spaces, config = (self.observation_space, self.action_space), self.config
        return ActorCritic(*spaces, config.model_config, critic, config.log_std_init)

    def columns(self, rollout: Rollout) -> dict[str, Array]:
        """What else the loss needs for each row of the rollout, such as its advantage."""
        return {}

    def advantages(self, rollout: Rollout, gae_lambda: float) -> tuple[Array, Array]:
        """Generalised advantage estimates for each row, and the values that they start from."""
        values = self._values(rollout.obs, rollout.state)
        last, following = rollout.last, np.roll(values, -1)
        following[last] = self._values(rollout.next_obs[last], rollout.next_state[last])
        following *= ~rollout.terminal
        advantages = gae(rollout.reward, values, following, self.config.gamma, gae_lambda, last)
        return advantages.astype(np.float32), values

    def batches(self, rollout: Rollout, steps: range) -> Iterator[Batch]:
        config, is_recurrent = self.config, bool(self.net.state_size)
        columns = {"obs": rollout.obs, "action": rollout.action, **self.columns(rollout)}
        if is_recurrent:
            columns |= {"state": rollout.state, "next_state": rollout.next_state}
        in_sequences = is_recurrent or self.in_sequences
        grid = rollout.grid(config.sequence_length if in_sequences else 1)
        length, sequences = grid.shape
        width = min(-(-(config.batch_size or grid.size) // length), sequences)
        rng, count = np.random.default_rng([config.seed, steps.stop]), -(-sequences // width)
        at_once = max(GROUP_BYTES // (rollout.obs[0].nbytes * length * width), 1)
        for _ in range(self.epochs):
            # The first sequences fill up the last batch, since compiled code takes one shape.
            order = np.resize(rng.permutation(sequences), (count, width))
            for start in range(0, count, at_once):
                grids = grid[:, order[start : start + at_once]].swapaxes(0, 1)
                rows = grids.reshape(len(grids), -1)
                stacked = {name: column.take(rows, 0) for name, column in columns.items()}
                if in_sequences:
                    stacked["follows"] = rollout.follows(grids)
                yield from split_batches(stacked, self.device)

    def _values(self, obs: Array, state: Array) -> Array:
        pieces, values = min(1 + obs.size // _VALUES_AT_ONCE, len(obs)), []
        with self.net.acting(explore=False):
            for each in zip(*(np.array_split(x, pieces) for x in (obs, state)), strict=True):
                values.append(self.net.value(*(torch.from_numpy(x).to(self.device) for x in each)))
        return torch.cat(values).cpu().numpy()
