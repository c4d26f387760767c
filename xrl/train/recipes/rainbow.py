"""Rainbow (Hessel et al., 2018): DQN with six improvements at once."""

from dataclasses import dataclass
from typing import Annotated, ClassVar

import torch
from msgspec import Meta
from torch import Tensor, nn

from xrl.algorithms import losses
from xrl.train.parts import Batch, CategoricalQNet, Count, QNetwork, Schedule
from xrl.train.recipes.dqn import QLearning


class Rainbow(QLearning):
    """Double Q-learning of a distribution of returns, with noisy layers and priorities."""

    @dataclass(frozen=True, kw_only=True)
    class Config(QLearning.Config):
        """Double, dueling, prioritized, n-step, noisy and distributional Q-learning."""

        batch_size: Count = 64
        epsilon: Schedule = ((0, 1.0), (5000, 0.0))
        atoms: Annotated[int, Meta(ge=2)] = 51
        v_min: float = -100.0  # the range of discounted returns
        v_max: float = 100.0

    config: Config
    presets: ClassVar = {
        "atari": {
            "batch_size": 32,
            "epsilon": ((20_000, 1.0), (20_001, 0.0)),  # its noisy layers explore
            "v_min": -10,
            "v_max": 10,
            "priority_alpha": 0.5,
            "priority_beta": ((0, 0.4), (50_000_000, 1.0)),
        }
    }
    Net = CategoricalQNet

    def make_model(self) -> nn.Module:
        spaces, config = (self.observation_space, self.action_space), self.config
        return QNetwork(*spaces, config.model_config, dueling=True, atoms=config.atoms)

    def setup(self) -> None:
        if self.config.v_min >= self.config.v_max:
            raise ValueError("v_min must be below v_max.")
        super().setup()

    def errors(self, batch: Batch) -> tuple[Tensor, Tensor]:
        support = self.config.v_min, self.config.v_max
        rows = torch.arange(len(batch.reward), device=self.device)
        with torch.no_grad():
            best = losses.mean_values(self.net(batch.next_obs), *support).argmax(1)
            next_probs = self.target(batch.next_obs)[rows, best].softmax(1)
            goal = losses.project_distribution(next_probs, batch.reward, batch.discount, *support)
        divergence = losses.categorical_loss(self.net(batch.obs)[rows, batch.action], goal)
        return divergence, divergence.clamp(min=0)
