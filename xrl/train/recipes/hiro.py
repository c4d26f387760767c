"""HIRO: two levels of TD3, with an off-policy correction of subgoals (Nachum et al., 2018)."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from xrl import Model
from xrl.algorithms import losses
from xrl.train.parts import (
    ActorAndCritics,
    Adam,
    Amount,
    Batch,
    Choice,
    Count,
    Encoder,
    Envs,
    Exploration,
    Fraction,
    ModelConfig,
    Net,
    PathReplay,
    Positive,
    Rollout,
    Schedule,
    Stats,
    Whole,
    make_target,
    update_target,
    value_at,
)

_CANDIDATES = 8  # subgoals drawn around the move that was made
_INSIDE = 1 - 1e-6  # so that an action of 1 has a finite atanh
_TARGET_NOISE = 0.2, 0.5  # TD3's deviation and clip


class _TwoLevelNet(Net):
    """Its state is the place to reach, and the steps taken towards it."""

    action_spaces: ClassVar = (spaces.Box,)
    model_methods = ("high", "low")
    config: "HIRO.Config"
    encoder: Encoder

    def place(self, obs: Tensor) -> Tensor:
        return obs[..., [*self.config.goal_dims]] / self.config.goal_range

    def features(self, obs: Tensor, *goal: Tensor) -> Tensor:
        """What a level is given, for rows in a batch of any shape."""
        flat = self.encoder(self.model_input(obs.flatten(0, -2)))
        return torch.cat([flat.reshape(*obs.shape[:-1], -1), *goal], -1).flatten(0, -2)

    def choose(self, obs: Tensor, state: Tensor, explore: bool) -> Choice:
        here, age = self.place(obs), state[:, -1:] % self.config.goal_every
        goal = self.noisy(self.model.high.policy(self.features(obs)), explore)
        if explore:
            is_random = torch.rand_like(age) < self.epsilon
            goal = torch.where(is_random, torch.rand_like(goal) * 2 - 1, goal)
        aim = torch.where(age == 0, here + goal, state[:, :-1])
        action = self.noisy(self.model.low.policy(self.features(obs, aim - here)), explore)
        return Choice(action, state=torch.cat([aim, age + 1], 1))

    def noisy(self, action: Tensor, explore: bool) -> Tensor:
        noise = self.noise * torch.randn_like(action) if explore else 0
        return (action + noise).clamp(-1, 1)


class HIRO(PathReplay):
    """The high level picks a place to reach, and the low level is paid for being near it.

    A goal is a move in the `goal_dims` of the observation, on a scale where 1 is `goal_range`.
    """

    @dataclass(frozen=True, kw_only=True)
    class Config(PathReplay.Config):
        """Hierarchical TD3. `gamma` discounts each of the high level's steps."""

        num_envs: Envs = 4
        model_config: ModelConfig = ModelConfig(hidden=(64, 64), activation="relu")
        batch_size: Count = 64
        updates_per_step: Positive = 0.1
        lr: Schedule = 3e-3
        gamma: Fraction = 0.9
        low_gamma: Fraction = 0.9
        tau: Fraction = 0.05
        goal_dims: tuple[Whole, ...] = (0, 1)  # of the flattened observation
        goal_range: Positive = 1.0  # the farthest that a subgoal lies, in each of those
        goal_every: Count = 10  # env steps
        action_noise: Amount = 0.2  # of both levels
        epsilon: Annotated[Schedule, Fraction] = ((20_000, 1.0), (60_000, 0.3))  # of subgoals
        policy_delay: Count = 2
        output_penalty: Amount = 0.1  # keeps both actors away from where a tanh is flat

    config: Config
    net: _TwoLevelNet
    Net = _TwoLevelNet
    whole_episodes = True  # so that a subgoal's steps lie together in the memory
    memory_settings = ("goal_dims", "goal_range", "goal_every")

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        net, dims = self.net, self.config.goal_dims
        net.config, net.state_size = self.config, len(dims) + 1
        net.encoder = Encoder(self.observation_space)
        if net.layout.bytes or net.encoder.cnns:
            raise ValueError("hiro's subgoals are places in an observation without images.")
        if not dims or max(dims) >= net.encoder.width:
            raise ValueError(
                f"goal_dims cannot be {dims}. Choose some of the observation's "
                f"{net.encoder.width} numbers, counting from 0."
            )

    def make_model(self) -> nn.Module:
        width, goal = spaces.flatdim(self.observation_space), len(self.config.goal_dims)
        seen, goals, both = (spaces.Box(-np.inf, np.inf, (n,)) for n in (width, goal, width + goal))
        model, config = Model(), self.config.model_config
        model.high = ActorAndCritics(seen, goals, config, critics=2, gaussian=False)
        model.low = ActorAndCritics(both, self.action_space, config, critics=2, gaussian=False)
        return model

    def exploration(self, steps: int, rank: float) -> Exploration:
        return Exploration(value_at(self.config.epsilon, steps), self.config.action_noise)

    def setup(self) -> None:
        high, low, lr = self.model.high, self.model.low, self.scheduled["lr"]
        self.target = make_target(self.model)
        self.high_actor_optimizer = Adam(high.get_actor_params(), lr)
        self.high_critic_optimizer = Adam(high.get_critic_params(), lr)
        self.low_actor_optimizer = Adam(low.get_actor_params(), lr)
        self.low_critic_optimizer = Adam(low.get_critic_params(), lr)

    def batches(self, rollout: Rollout, steps: range) -> Iterator[Batch]:
        """Each path is one subgoal's. The low level learns from its step number `step`."""
        self.store(rollout)
        for _ in range(self.updates_due(steps)):
            rows = self.memory.make_index(self.config.batch_size)
            age = self.memory.sample_batch_by_index(rows)[1][:, -1].astype(np.int64) - 1
            batch = self.paths((rows - age) % len(self.memory), self.config.goal_every)
            yield Batch(**vars(batch), step=torch.from_numpy(age).to(self.device))

    @torch.no_grad()
    def corrected_goals(self, batch: Batch) -> Tensor:
        """Of ten subgoals, the one for which today's low level would act most as it then did."""
        places, rows = self.net.place(batch.obs), torch.arange(len(batch.obs), device=self.device)
        start, (_, length, dims) = places[:, 0], places.shape
        given = _aims(batch)[:, 0] - start
        moved = self.net.place(batch.next_obs[:, -1]) - start
        drawn = moved + 0.5 * torch.randn(_CANDIDATES, len(rows), dims, device=self.device)
        goals = torch.cat([given[None], moved[None], drawn]).clamp(-1, 1)
        along = (start + goals)[:, :, None] - places  # [candidates, paths, steps, dims]
        obs = batch.obs.expand(len(goals), -1, -1, -1)
        actions = self.model.low.policy(self.net.features(obs, along))
        errors = (actions.reshape(len(goals), len(rows), length, -1) - batch.action).square()
        return goals[(errors.sum(3) * batch.is_step).sum(2).argmin(0), rows]

    def high_transitions(self, batch: Batch) -> Batch:
        """A batch as TD3 has it, with a row for each subgoal."""
        return Batch(
            obs=self.net.features(batch.obs[:, 0]),
            action=self.corrected_goals(batch),
            reward=batch.reward.sum(1) / self.config.goal_every,
            next_obs=self.net.features(batch.next_obs[:, -1]),
            discount=self.config.gamma * ~batch.terminal[:, -1],
        )

    def low_transitions(self, batch: Batch) -> Batch:
        """A batch as TD3 has it, whose observations end with the way to the subgoal."""
        net, at = self.net, (torch.arange(len(batch.obs), device=self.device), batch.step)
        obs, next_obs, aim = batch.obs[at], batch.next_obs[at], _aims(batch)[at]
        next_goal = aim - net.place(next_obs)
        return Batch(
            obs=net.features(obs, aim - net.place(obs)),
            action=batch.action[at],
            reward=-next_goal.norm(dim=1),
            next_obs=net.features(next_obs, next_goal),
            # Its rewards are negative, so a value of 0 at the end would pay it for failing.
            discount=torch.full_like(aim[:, 0], self.config.low_gamma),
        )

    def update(self, batch: Batch) -> Stats:
        high, low = self.high_transitions(batch), self.low_transitions(batch)
        stats = self.td3_step("high", high) | self.td3_step("low", low)
        return stats | {"low_reward": low.reward.mean()}

    def td3_step(self, level: str, batch: Batch) -> Stats:
        """One update of the level "high" or "low"."""
        model, target = getattr(self.model, level), getattr(self.target, level)
        action = losses.smoothed_action(target.policy(batch.next_obs), *_TARGET_NOISE)
        next_value = torch.minimum(*target.value(batch.next_obs, action))
        critics = model.value(batch.obs, batch.action)
        loss = losses.bellman_loss(batch.reward, batch.discount, next_value, *critics)
        self.minimize(getattr(self, f"{level}_critic_optimizer"), loss)
        if self.every(self.config.policy_delay):
            action = model.policy(batch.obs)
            q, before_tanh = model.Q1(batch.obs, action), torch.atanh(_INSIDE * action)
            actor_loss = losses.penalized_actor_loss(q, before_tanh, self.config.output_penalty)
            self.minimize(getattr(self, f"{level}_actor_optimizer"), actor_loss)
            update_target(target, model, self.config.tau)
        return {f"{level}_critic_loss": loss}


def _aims(batch: Batch) -> Tensor:
    """The place that the low level was to reach, at each step of each path."""
    assert batch.next_state is not None
    return batch.next_state[..., :-1]
