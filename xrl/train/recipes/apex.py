"""Ape-X: distributed prioritized replay (Horgan et al., 2018)."""

from dataclasses import dataclass

from torch import Tensor, nn

from xrl.train.parts import (
    Batch,
    Count,
    Envs,
    Exploration,
    Positive,
    QNetwork,
    Schedule,
    Workers,
)
from xrl.train.recipes.dqn import QLearning, td_error


class Apex(QLearning):
    """DQN whose samplers explore at different rates, and fill a memory that is in actors."""

    @dataclass(frozen=True, kw_only=True)
    class Config(QLearning.Config):
        """DQN with its memory in actors. Sampler i of n explores at epsilon**(1+7i/(n-1))."""

        num_workers: Workers = 2
        num_envs: Envs = 8
        num_shards: Count = 2  # they share `memory_size`
        epsilon: Schedule = 0.4
        updates_per_step: Positive = 0.0625
        double: bool = True
        dueling: bool = True

    config: Config
    flow = "shards"
    memory_settings = ("num_shards",)

    def make_model(self) -> nn.Module:
        config = self.config
        return QNetwork(
            self.observation_space, self.action_space, config.model_config, config.dueling
        )

    def make_memory(self) -> None:
        """The shards have it."""

    def exploration(self, steps: int, rank: float) -> Exploration:
        usual = super().exploration(steps, rank)
        return usual._replace(epsilon=usual.epsilon ** (1 + 7 * rank))

    def first_priorities(self, batch: Batch) -> Tensor:
        """In a sampler, which has no target: the priority of each new transition."""
        return td_error(batch, self.net, self.net, double=False).abs()

    def errors(self, batch: Batch) -> tuple[Tensor, Tensor]:
        error = td_error(batch, self.net, self.target, self.config.double)
        return self.regression_loss(error), error.abs()
