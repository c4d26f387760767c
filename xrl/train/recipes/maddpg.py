"""Multi-agent DDPG: each agent's critic sees the state and every action (Lowe et al., 2017)."""

from dataclasses import dataclass
from typing import Any

import torch
from gymnasium.spaces import flatdim
from torch import Tensor, nn

from xrl import Model
from xrl.algorithms import losses
from xrl.train.parts import (
    Adam,
    Amount,
    Batch,
    Count,
    Envs,
    Exploration,
    Fraction,
    ModelConfig,
    OffPolicy,
    Positive,
    Schedule,
    Stats,
    TeamDeterministicNet,
    make_target,
    mlp,
    update_target,
)


class MADDPG(OffPolicy):
    """Each agent has an actor, a critic and its own reward, so agents can also compete."""

    @dataclass(frozen=True, kw_only=True)
    class Config(OffPolicy.Config):
        """DDPG for several agents. A discrete action is a Gumbel-softmax sample."""

        num_envs: Envs = 4
        model_config: ModelConfig = ModelConfig(hidden=(64, 64), activation="relu")
        batch_size: Count = 256
        updates_per_step: Positive = 0.05
        lr: Schedule = 5e-3
        gamma: Fraction = 0.95
        tau: Fraction = 0.02  # how far the targets move in each update
        action_noise: Amount = 0.1  # on Box actions
        output_penalty: Amount = 1e-3  # keeps actors away from where a tanh or softmax is flat
        max_grad_norm: Positive | None = 0.5

        def __post_init__(self) -> None:
            if self.normalize_reward:
                raise ValueError("normalize_reward is for a single reward. Use reward_scale.")

    config: Config
    net: TeamDeterministicNet
    Net = TeamDeterministicNet

    def make_model(self) -> nn.Module:
        seen: Any = self.observation_space
        actions: Any = self.action_space
        layers, model = self.config.model_config, Model()
        members = zip(seen["obs"], actions, strict=True)
        model.actors = nn.ModuleList(mlp(flatdim(obs), layers, flatdim(a)) for obs, a in members)
        everything = flatdim(seen["state"]) + flatdim(actions)
        model.critics = nn.ModuleList(mlp(everything, layers, 1) for _ in actions)
        return model

    def exploration(self, steps: int, rank: float) -> Exploration:
        return super().exploration(steps, rank)._replace(noise=self.config.action_noise)

    def setup(self) -> None:
        self.target = make_target(self.net)
        self.actor_optimizer = Adam(self.model.actors.parameters(), self.scheduled["lr"])
        self.critic_optimizer = Adam(self.model.critics.parameters(), self.scheduled["lr"])

    def critic_loss(self, batch: Batch) -> Tensor:
        """The critics' squared errors, from the value of what the target actors would do next."""
        net, target, each = self.net, self.target, []
        rewards = net.model_input(batch.next_obs)["reward"] * self.config.reward_scale
        played = net.played(batch.action)
        following = target.policy(batch.next_obs, target.actor_outputs(batch.next_obs))
        for agent, reward in enumerate(rewards.unbind(1)):
            next_value = target.value(agent, batch.next_obs, following)
            q = net.value(agent, batch.obs, played)
            each.append(losses.bellman_loss(reward, batch.discount, next_value, q))
        return torch.stack(each).mean()

    def actor_loss(self, batch: Batch) -> Tensor:
        """Minus each agent's value of its present action, beside those that the others played."""
        net, each = self.net, []
        played, outputs = net.played(batch.action), net.actor_outputs(batch.obs)
        for agent, own in enumerate(net.policy(batch.obs, outputs)):
            q = net.value(agent, batch.obs, [*played[:agent], own, *played[agent + 1 :]])
            each.append(losses.penalized_actor_loss(q, outputs[agent], self.config.output_penalty))
        return torch.stack(each).mean()

    def update(self, batch: Batch) -> Stats:
        critic_loss = self.critic_loss(batch)
        self.minimize(self.critic_optimizer, critic_loss, self.config.max_grad_norm)
        actor_loss = self.actor_loss(batch)
        self.minimize(self.actor_optimizer, actor_loss, self.config.max_grad_norm)
        update_target(self.target, self.net, self.config.tau)
        return {"critic_loss": critic_loss, "actor_loss": actor_loss}
