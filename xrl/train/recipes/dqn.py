"""Deep Q-learning (Mnih et al., 2015), with double targets and a dueling head."""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import torch
from torch import Tensor, nn

from xrl.train.parts import (
    Adam,
    Batch,
    Count,
    Envs,
    Exploration,
    Fraction,
    ModelConfig,
    OffPolicy,
    Positive,
    QNet,
    QNetwork,
    Schedule,
    Stats,
    make_target,
    update_target,
    value_at,
)


class QLearning(OffPolicy):
    """What DQN, Rainbow and Ape-X share: random actions, and a target that is copied at times."""

    @dataclass(frozen=True, kw_only=True)
    class Config(OffPolicy.Config):
        num_envs: Envs = 4
        model_config: ModelConfig = ModelConfig(hidden=(128, 128), activation="relu")
        normalize_obs: bool = True
        updates_per_step: Positive = 0.125
        epsilon: Schedule = ((0, 1.0), (10_000, 0.05))
        target_update_every: Count = 128  # env steps
        max_grad_norm: Positive | None = 10.0
        n_step: Count = 5  # a return also ends with its rollout
        priority_alpha: Fraction = 0.6
        priority_beta: Annotated[Schedule, Fraction] = 0.5
        huber: bool = False  # the Huber loss, in place of the squared error
        adam_eps: Positive = 1e-8
        advisor: Any = None  # a function from an observation to an action, or to None if unsure
        advice: Annotated[Schedule, Fraction] = ((0, 1.0), (20_000, 0.0))  # how often it is asked

        def __post_init__(self) -> None:
            if not (self.advisor is None or callable(self.advisor)):
                raise TypeError(
                    "advisor is a function from an observation to an action or None, such as "
                    f"lambda obs: policy.act(obs)[0], not {self.advisor!r:.80}."
                )

    config: Config
    presets: ClassVar = {
        "atari": {
            "model_config.hidden": (),  # the CNN ends in a layer of 512
            "num_envs": 8,
            "memory_size": 1_000_000,
            "learning_starts": 20_000,
            "batch_size": 32,
            "updates_per_step": 0.25,
            "target_update_every": 8000,
            "epsilon": ((20_000, 1.0), (270_000, 0.01)),
            "lr": 6.25e-5,
            "adam_eps": 1.5e-4,
            "n_step": 3,
            "huber": True,
            "keep_checkpoints": 1,
        }
    }
    Net: ClassVar[type[QNet]] = QNet

    @property
    def n_step(self) -> int:
        return self.config.n_step

    @property
    def priority_exponents(self) -> tuple[float, float] | None:
        return self.config.priority_alpha, float(self.scheduled["priority_beta"])

    def exploration(self, steps: int, rank: float) -> Exploration:
        epsilon, advice = value_at(self.config.epsilon, steps), value_at(self.config.advice, steps)
        return Exploration(epsilon, advisor=self.config.advisor, advice=advice)

    def setup(self) -> None:
        self.optimizer = Adam(self.net.parameters(), self.scheduled["lr"], eps=self.config.adam_eps)
        self.max_grad_norm = self.config.max_grad_norm
        self.target = make_target(self.net)

    def errors(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Each sample's loss, and its new priority."""
        raise NotImplementedError

    def regression_loss(self, error: Tensor) -> Tensor:
        """The squared error, or with `huber` half of it up to 1 and linear from there on."""
        if not self.config.huber:
            return error.square()
        return nn.functional.huber_loss(error, torch.zeros_like(error), reduction="none")

    def loss(self, batch: Batch) -> tuple[Tensor, Stats]:
        each, priority = self.errors(batch)
        if "weight" not in vars(batch):
            return each.mean(), {"loss": each.mean()}
        loss = (batch.weight * each).mean()
        return loss, {"loss": loss, "priority": priority}

    def after_update(self, batch: Batch, stats: Stats) -> None:
        super().after_update(batch, stats)
        config = self.config
        if self.every(max(round(config.target_update_every * config.updates_per_step), 1)):
            update_target(self.target, self.net)


class DQN(QLearning):
    """Regresses Q(s, a) on r + gamma * Q'(s', a'), for the best action a'."""

    @dataclass(frozen=True, kw_only=True)
    class Config(QLearning.Config):
        """Deep Q-learning."""

        lr: Schedule = 2.5e-3
        normalize_obs: bool = False  # with it, exploration often never finds Acrobot's goal
        n_step: Count = 10
        double: bool = True  # the net picks a', and the target values it
        dueling: bool = True
        prioritized: bool = False

    config: Config
    presets: ClassVar = {
        "classic": {
            "lr": ((0, 2.5e-3), (100_000, 5e-5)),
            "updates_per_step": 0.25,
            "target_update_every": 256,
            "n_step": 5,
            "huber": True,
        },
        "box2d": {
            "model_config.hidden": (256, 256),
            "num_envs": 1,
            "rollout_length": 4,
            "memory_size": 50_000,
            "learning_starts": 128,
            "lr": 6.3e-4,
            "updates_per_step": 1.0,
            "target_update_every": 250,
            "epsilon": ((0, 1.0), (12_000, 0.1)),
            "n_step": 1,
            "huber": True,
            "double": False,
            "dueling": False,
        },
        "atari": QLearning.presets["atari"],
    }
    memory_settings = ("prioritized",)

    @property
    def priority_exponents(self) -> tuple[float, float] | None:
        return super().priority_exponents if self.config.prioritized else None

    def make_model(self) -> nn.Module:
        config = self.config
        return QNetwork(
            self.observation_space, self.action_space, config.model_config, config.dueling
        )

    def errors(self, batch: Batch) -> tuple[Tensor, Tensor]:
        error = td_error(batch, self.net, self.target, self.config.double)
        return self.regression_loss(error), error.abs()


def td_error(batch: Batch, net: nn.Module, target: nn.Module, double: bool) -> Tensor:
    with torch.no_grad():
        next_q = target(batch.next_obs)
        best = (net(batch.next_obs) if double else next_q).argmax(1, keepdim=True)
        goal = batch.reward + batch.discount * next_q.gather(1, best).squeeze(1)
    return torch.gather(net(batch.obs), 1, batch.action[:, None]).squeeze(1) - goal
