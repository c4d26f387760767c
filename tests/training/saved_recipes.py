"""Runs in `saved/` name the classes here, so they stay in this module."""

from dataclasses import dataclass

import torch

from xrl.train import recipes


class ShrunkPPO(recipes.PPO):
    """A user's recipe, with a setting, a stat and a tensor of its own."""

    @dataclass(frozen=True, kw_only=True)
    class Config(recipes.PPO.Config):
        penalty: float = 0.0

    def setup(self):
        super().setup()
        self.updates = torch.zeros((), device=self.device)

    def loss(self, batch):
        loss, stats = super().loss(batch)
        self.updates += 1
        size = sum(weight.square().sum() for weight in self.model.parameters())
        return loss + self.config.penalty * size, stats | {
            "size": size,
            "updates": self.updates.clone(),
        }
