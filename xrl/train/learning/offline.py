"""The bases of algorithms that learn from a dataset."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from xrl.train.config import fields
from xrl.train.learning.batch import GROUP_BYTES, Batch, split_batches
from xrl.train.learning.recipe import FlowName, Memory, Recipe
from xrl.train.rollout import Rollout
from xrl.utils._arrays import Array


class WithDataset(Recipe):
    """Has the setting `dataset`. Mix it into a recipe that learns from an env as well."""

    @dataclass(frozen=True, kw_only=True)
    class Config(Recipe.Config):
        dataset: fields.Dataset = None

    #: All of its steps, where the policy learns. They are there before `setup` is called.
    dataset: Rollout

    def dataset_columns(self, rows: Array) -> dict[str, Array]:
        """A batch's arrays, for these rows of the dataset. By default, `OffPolicy`'s."""
        return self.dataset.transitions(rows, self.config.gamma)

    def dataset_batches(self, count: int) -> Iterator[Batch]:
        """So many batches, each of `batch_size` rows that are drawn uniformly."""
        config, steps = self.config, len(self.dataset.last)
        rng, size = np.random.default_rng([config.seed, self._counter.updates]), config.batch_size
        assert size
        at_once = max(GROUP_BYTES // (2 * self.dataset.obs[0].nbytes * size), 1)
        for start in range(0, count, at_once):
            rows = rng.integers(steps, size=min(at_once, count - start) * size)
            columns = self.dataset_columns(rows).items()
            stacked = {name: x.reshape(-1, size, *x.shape[1:]) for name, x in columns}
            yield from split_batches(stacked, self.device)


class Offline(WithDataset):
    """Learns from the dataset alone. The run's steps are updates, and an env only evaluates."""

    @dataclass(frozen=True, kw_only=True)
    class Config(WithDataset.Config):
        rollout_length: fields.Count = 50  # updates between looks at schedules, limits and signals
        eval_every: fields.Count | None = 5000
        batch_size: fields.Count = 256
        normalize_obs: bool = True  # by the whole dataset's mean and deviation

    config: Config
    flow: ClassVar[FlowName] = "offline"

    def make_memory(self) -> Memory | None:
        return None
