"""Deep Q-learning from demonstrations (Hester et al., 2018)."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from xrl.algorithms import losses
from xrl.train.parts import (
    Amount,
    Array,
    Batch,
    Fraction,
    Rollout,
    Schedule,
    Stats,
    Whole,
    WithDataset,
)
from xrl.train.recipes.dqn import DQN, td_error

_FIELDS = "obs", "action", "reward", "next_obs", "discount"


class DQfD(DQN, WithDataset):
    """DQN that first learns from demonstrations alone, and then has them in every update.

    The paper keeps them in one memory with its own steps, and gives their priorities a bonus.
    Here they are beside that memory, and have a fixed share of the loss.
    """

    @dataclass(frozen=True, kw_only=True)
    class Config(DQN.Config, WithDataset.Config):
        """Deep Q-learning from demonstrations."""

        pretrain_updates: Whole = 2000  # these are the run's first steps
        learning_starts: Whole = 0
        epsilon: Schedule = 0.01
        prioritized: bool = True
        demo_share: Fraction = 0.5  # of the loss, after pre-training
        margin: Amount = 0.8  # by which a demonstrated action's value should lead the others
        margin_coeff: Amount = 1.0
        l2_coeff: Amount = 1e-5

    config: Config
    flow: ClassVar = "pretraining"

    def dataset_columns(self, rows: Array) -> dict[str, Array]:
        """Each row as a transition of one step, and then each as one of `n_step`."""
        gamma = self.config.gamma
        one, many = (self.dataset.transitions(rows, gamma, n) for n in (1, self.n_step))
        return {f"demo_{key}": one[key] for key in _FIELDS} | {
            f"demo_n_{key}": many[key] for key in _FIELDS[2:]
        }

    def batches(self, rollout: Rollout, steps: range) -> Iterator[Batch]:
        demos = self.dataset_batches(self.updates_due(steps))
        for own, demo in zip(super().batches(rollout, steps), demos, strict=True):
            yield Batch(**vars(own), **vars(demo))

    def demo_losses(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The demonstrations' 1-step and n-step errors added up, and their large-margin loss."""
        one = {key: getattr(batch, f"demo_{key}") for key in _FIELDS}
        many = one | {key: getattr(batch, f"demo_n_{key}") for key in _FIELDS[2:]}
        both = Batch(**{key: torch.cat([one[key], many[key]]) for key in _FIELDS})
        errors = self.regression_loss(td_error(both, self.net, self.target, self.config.double))
        margins = losses.margin_loss(self.net(one["obs"]), one["action"], self.config.margin)
        return 2 * errors.mean(), margins.mean()

    def loss(self, batch: Batch) -> tuple[Tensor, Stats]:
        config, (demo_loss, margin_loss) = self.config, self.demo_losses(batch)
        loss, stats = demo_loss + config.margin_coeff * margin_loss, Stats()
        if "obs" in vars(batch):  # pre-training is over
            own_loss, stats = super().loss(batch)
            loss = torch.lerp(own_loss, loss, config.demo_share)
        size = torch.stack([weight.square().sum() for weight in self.net.parameters()]).sum()
        stats |= {"demo_loss": demo_loss, "margin_loss": margin_loss}
        return loss + config.l2_coeff * size, stats
