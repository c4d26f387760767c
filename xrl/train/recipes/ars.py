"""Augmented random search (Mania et al., 2018)."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from msgspec import Meta

from xrl.train.parts import SGD, Array, ModelConfig
from xrl.train.recipes.es import ES


class ARS(ES):
    """A plain step along the best directions, scaled by the spread of their returns."""

    @dataclass(frozen=True, kw_only=True)
    class Config(ES.Config):
        """Augmented random search, by default over a linear policy."""

        model_config: ModelConfig = ModelConfig(hidden=())
        top_fraction: Annotated[float, Meta(gt=0, le=1)] = 0.5  # of the directions are used

    config: Config

    def setup(self) -> None:
        self.optimizer = SGD(self.net.parameters(), self.scheduled["lr"])

    def scores(self, returns: Array) -> Array:
        count = max(round(len(returns) * self.config.top_fraction), 1)
        best = np.argsort(-returns.max(1), kind="stable")[:count]
        scores = np.zeros(len(returns))
        if spread := returns[best].std():
            scores[best] = (returns[best, 0] - returns[best, 1]) / (count * spread)
        return scores
