"""QMIX: a team's value as a monotonic mix of its agents' values (Rashid et al., 2018)."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from xrl import Model
from xrl.algorithms import losses
from xrl.train.parts import (
    Batch,
    Count,
    Envs,
    Exploration,
    ModelConfig,
    OffPolicy,
    Positive,
    RMSprop,
    Rollout,
    Schedule,
    Stats,
    TeamNet,
    Whole,
    hidden_layers,
    make_target,
    mlp,
    update_target,
    value_at,
)
from xrl.utils import EpisodeMemory


class _AgentModel(Model):
    """One recurrent network, which all the agents share."""

    def __init__(self, inputs: int, actions: int, config: ModelConfig) -> None:
        super().__init__()
        layers, width = hidden_layers(inputs, config)
        self.trunk, self.gru = nn.Sequential(*layers), nn.GRUCell(width, width)
        self.head = nn.Linear(width, actions)

    def init_hidden(self) -> Tensor:
        return self.head.weight.new_zeros(self.gru.hidden_size)

    def forward(self, obs: Tensor, hidden: Tensor) -> tuple[Tensor, Tensor]:
        hidden = self.gru(self.trunk(obs), hidden)
        return self.head(hidden), hidden


class _Mixer(Model):
    """The state gives the weights of two layers. None is negative, so the mix is monotonic."""

    def __init__(self, agents: int, state: int, width: int) -> None:
        super().__init__()
        self.n_agents = agents
        self.first, self.bias = nn.Linear(state, agents * width), nn.Linear(state, width)
        self.second = nn.Linear(state, width)
        self.value = mlp(state, ModelConfig(hidden=(width,), activation="relu"), 1)

    def forward(self, q: Tensor, state: Tensor) -> Tensor:
        weights = self.first(state).abs().unflatten(-1, (self.n_agents, -1))
        hidden = nn.functional.elu((q.unsqueeze(-1) * weights).sum(-2) + self.bias(state))
        mixed: Tensor = (hidden * self.second(state).abs()).sum(-1, keepdim=True)
        return torch.add(mixed, self.value(state))


class QMIX(OffPolicy):
    """Q-learning for agents that share a reward, on whole episodes."""

    @dataclass(frozen=True, kw_only=True)
    class Config(OffPolicy.Config):
        """Q-learning for a team. `batch_size` and `memory_size` count episodes."""

        num_envs: Envs = 4
        model_config: ModelConfig = ModelConfig(hidden=(64,), activation="relu")
        batch_size: Count = 32
        memory_size: Count = 5000
        learning_starts: Whole = 200
        updates_per_step: Positive = 0.05
        epsilon: Schedule = ((0, 1.0), (10_000, 0.05))
        target_update_every: Count = 250  # env steps
        max_grad_norm: Positive | None = 10.0
        mixer_width: Count = 32
        double: bool = True

    config: Config
    memory: EpisodeMemory
    Net = TeamNet
    whole_episodes = True

    def make_model(self) -> nn.Module:
        space: Any = self.observation_space
        (agents, actions), config = space["action_mask"].shape, self.config
        model = Model()
        model.agent_model = _AgentModel(space["obs"].shape[1], actions, config.model_config)
        model.qmixer_model = _Mixer(agents, space["state"].shape[0], config.mixer_width)
        return model

    def make_memory(self) -> EpisodeMemory:
        return EpisodeMemory(self.config.memory_size, seed=self.config.seed)

    def exploration(self, steps: int, rank: float) -> Exploration:
        return Exploration(epsilon=value_at(self.config.epsilon, steps))

    def setup(self) -> None:
        agent, mixer = self.model.agent_model, self.model.qmixer_model
        self.target_agent_model, self.target_qmixer_model = make_target(agent), make_target(mixer)
        weights = nn.ModuleList([agent, mixer]).parameters()
        self.optimizer = RMSprop(weights, self.scheduled["lr"], eps=1e-5)
        self.max_grad_norm = self.config.max_grad_norm

    def batches(self, rollout: Rollout, steps: range) -> Iterator[Batch]:
        ends = np.flatnonzero(rollout.last) + 1
        for rows in np.split(np.arange(ends[-1]), ends[:-1]):
            packed = np.concatenate([rollout.obs[rows], rollout.next_obs[rows[-1:]]])
            seen = self.net.model_input(torch.from_numpy(packed))
            outcomes = rollout.action[rows], rollout.reward[rows], rollout.terminal[rows]
            self.memory.append(seen["state"], *outcomes, seen["obs"], seen["action_mask"] != 0)
        for _ in range(self.updates_due(steps)):
            sample = self.memory.sample_batch(self.config.batch_size)
            state, action, reward, terminal, obs, allowed, padding = (
                torch.from_numpy(array).to(self.device) for array in sample
            )
            yield Batch(  # [episodes, steps, ...], with one more step of what was seen
                team_state=state,
                obs=obs,
                allowed=allowed != 0,
                action=action[:, :-1].contiguous(),
                reward=reward[:, :-1, 0].contiguous(),
                discount=self.config.gamma * (1 - terminal[:, :-1, 0]),
                is_real=padding[:, :-1, 0] == 0,
            )

    def loss(self, batch: Batch) -> tuple[Tensor, Stats]:
        errors = losses.qmix_errors(
            losses.unrolled_values(self.model.agent_model, batch.obs),
            losses.unrolled_values(self.target_agent_model, batch.obs),
            self.model.qmixer_model,
            self.target_qmixer_model,
            state=batch.team_state,
            allowed=batch.allowed,
            action=batch.action,
            reward=batch.reward,
            discount=batch.discount,
            double=self.config.double,
        ).masked_fill(~batch.is_real, 0)
        loss = errors.square().sum() / batch.is_real.sum()
        return loss, {"loss": loss, "td_error": errors.sum() / batch.is_real.sum()}

    def after_update(self, batch: Batch, stats: Stats) -> None:
        config = self.config
        if self.every(max(round(config.target_update_every * config.updates_per_step), 1)):
            update_target(self.target_agent_model, self.model.agent_model)
            update_target(self.target_qmixer_model, self.model.qmixer_model)
