"""Implicit Q-learning (Kostrikov et al., 2022), for learning from a fixed dataset."""

import math
from typing import Any

import torch
from torch import Tensor

from xrl._checks import count, number
from xrl.algorithms import losses
from xrl.algorithms._batches import make_transitions, to_device
from xrl.algorithms._models import frozen_copy, require_attributes
from xrl.algorithms._updates import optimizer_step, seeded_update, set_lr
from xrl.core import Algorithm
from xrl.core.model import polyak_update


class IQL(Algorithm):
    """Values only the data's own actions, and imitates the better of them.

    The model has `policy(obs)`, which gives a distribution, `value(obs)`, `qvalue(obs, actions)`,
    which gives (q1, q2), `actor_model.act(obs, deterministic=True)`, `get_actor_params`,
    `get_critic_params` and `get_value_params`.

    Args:
        max_steps: The updates over which the actor's learning rate falls to 0, along a cosine.
        tau: The expectile of Q that the value learns. Nearer 1 is nearer the best action's.
        beta: An action's weight is `exp(beta * advantage)`, up to 100.
        alpha: The fraction of the way that the target moves to the model in each update.
    """

    def __init__(
        self,
        model: Any,
        max_steps: int,
        lr: float = 0.0003,
        tau: float = 0.7,
        beta: float = 3.0,
        discount: float = 0.99,
        alpha: float = 0.005,
    ) -> None:
        super().__init__(model)
        getters = "get_actor_params", "get_critic_params", "get_value_params"
        require_attributes(model, "policy", "value", "qvalue", "actor_model", *getters)
        self.target_model = frozen_copy(model)
        self.max_steps, self.lr = count("max_steps", max_steps), number("lr", lr)
        self.tau, self.beta = number("tau", tau, high=1), number("beta", beta)
        self.discount = number("discount", discount, high=1)
        self.alpha = number("alpha", alpha, high=1)
        self.actor_optimizer = torch.optim.Adam(model.get_actor_params(), self.lr)
        self.critic_optimizer = torch.optim.Adam(model.get_critic_params(), self.lr)
        self.value_optimizer = torch.optim.Adam(model.get_value_params(), self.lr)

    @torch.no_grad()
    def predict(self, observations: Any) -> Tensor:
        """The actor's likeliest action."""
        return self.model.actor_model.act(*to_device(self.model, observations), deterministic=True)

    def update(
        self, observations: Any, actions: Any, rewards: Any, next_observations: Any, terminals: Any
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Step the value, the critics, the actor and the target.

        Gives (q_loss, v_loss, policy_loss). `learn` is the same method.
        """
        model = self.model
        obs, action, reward, next_obs, discount = make_transitions(
            model, observations, actions, rewards, next_observations, terminals, self.discount
        )
        progress = min(self._updates / self.max_steps, 1)
        set_lr(self.actor_optimizer, self.lr * (1 + math.cos(math.pi * progress)) / 2)
        with seeded_update(self):
            with torch.no_grad():
                q = torch.minimum(*self.target_model.qvalue(obs, action)).flatten()
                next_value = model.value(next_obs)
            advantage = q - model.value(obs).flatten()
            v_loss = losses.expectile_loss(advantage, self.tau).mean()
            optimizer_step(self.value_optimizer, v_loss)
            critics = model.qvalue(obs, action)
            q_loss = losses.bellman_loss(reward, discount, next_value, *critics) / len(critics)
            optimizer_step(self.critic_optimizer, q_loss)
            log_prob = model.policy(obs).log_prob(action).reshape(len(q), -1).sum(1)
            policy_loss = losses.advantage_weighted_loss(log_prob, advantage, self.beta).mean()
            optimizer_step(self.actor_optimizer, policy_loss)
            polyak_update(model, self.target_model, 1 - self.alpha)
        return q_loss.detach(), v_loss.detach(), policy_loss.detach()

    learn = update

    def sync_target(self, alpha: float = 0) -> None:
        """Move the target `alpha` of the way to the model. With 0, copy the model."""
        polyak_update(self.model, self.target_model, 1 - (number("alpha", alpha, high=1) or 1))
