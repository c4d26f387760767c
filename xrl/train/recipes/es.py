"""Evolution strategies (Salimans et al., 2017)."""

from dataclasses import dataclass

import numpy as np
from torch import nn

from xrl.train.parts import (
    SGD,
    ActorCritic,
    Adam,
    Array,
    Batch,
    Count,
    ModelConfig,
    PolicyNet,
    Positive,
    Recipe,
    Schedule,
    Stats,
)


class ES(Recipe):
    """Adam, on a gradient that is estimated from the ranks of perturbed policies' returns."""

    @dataclass(frozen=True, kw_only=True)
    class Config(Recipe.Config):
        """Evolution strategies. `batch_size` counts directions, each tried both ways."""

        model_config: ModelConfig = ModelConfig(hidden=(16,))
        batch_size: Count = 16
        lr: Schedule = 0.05
        normalize_obs: bool = True
        sigma: Positive = 0.1  # the size of a perturbation
        noise_size: Count = 1_000_000  # places in the shared table at which a direction can start

    config: Config
    optimizer: Adam | SGD
    Net = PolicyNet
    flow = "evolution"

    def make_model(self) -> nn.Module:
        spaces = self.observation_space, self.action_space
        return ActorCritic(*spaces, self.config.model_config, critic=False)

    def scores(self, returns: Array) -> Array:
        """Each direction's weight, from the returns [directions, 2] of trying it both ways."""
        ordered = np.sort(returns, axis=None)
        # Equal returns share a rank, or ties would push the weights at random.
        ranks = ordered.searchsorted(returns) + ordered.searchsorted(returns, "right")
        return (ranks[:, 0] - ranks[:, 1]) / (2 * returns.size**2)

    def update(self, batch: Batch) -> Stats:
        self.optimizer.apply_gradient(-batch.direction)
        return {"gradient_norm": batch.direction.norm()}
