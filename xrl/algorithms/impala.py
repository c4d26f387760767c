"""IMPALA: an actor-critic that corrects for stale actors with V-trace (Espeholt et al., 2018)."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from xrl._checks import number
from xrl.algorithms._batches import shaped_like, to_device
from xrl.algorithms._distributions import action_distribution, log_prob
from xrl.algorithms._models import require_attributes
from xrl.algorithms._updates import optimizer_step, seeded_update, set_lr
from xrl.algorithms.losses import policy_gradient_loss, value_loss, vtrace
from xrl.core import Algorithm


class IMPALA(Algorithm):
    """An actor-critic that learns from the trajectories of older policies, with V-trace.

    The model has `value`, and `policy`, which gives logits or (mean, std).

    Args:
        gamma: The discount, from 0 to 1.
        clip_rho: The cap on the importance ratios that weight each TD error and the policy loss.
        clip_c: The cap on the ratios that carry a correction back to earlier steps.
        max_grad_norm: Gradients are clipped to this norm. None does not clip.
    """

    def __init__(
        self,
        model: Any,
        gamma: float,
        lr: float,
        *,
        value_loss_coef: float = 0.5,
        entropy_coef: float = 0.01,
        clip_rho: float = 1.0,
        clip_c: float = 1.0,
        max_grad_norm: float | None = 40.0,
    ) -> None:
        super().__init__(model)
        require_attributes(model, "policy", "value")
        self.gamma = number("gamma", gamma, high=1)
        self.value_loss_coef = number("value_loss_coef", value_loss_coef)
        self.entropy_coef = number("entropy_coef", entropy_coef)
        self.clip_rho = number("clip_rho", clip_rho)
        self.clip_c = number("clip_c", clip_c)
        self.max_grad_norm = max_grad_norm
        self.optimizer = torch.optim.Adam(model.parameters(), number("lr", lr))

    @torch.no_grad()
    def sample(self, obs: Any) -> tuple[Tensor, Tensor]:
        """Random actions, and the log-probabilities that `learn` takes back."""
        policy = action_distribution(self.model.policy(*to_device(self.model, obs)))
        action = policy.sample()
        return action, policy.log_prob(action)

    @torch.no_grad()
    def predict(self, obs: Any) -> Tensor:
        """The likeliest actions."""
        return action_distribution(self.model.policy(*to_device(self.model, obs))).mode

    @torch.no_grad()
    def value(self, obs: Any) -> Tensor:
        """The states' values."""
        return self.model.value(*to_device(self.model, obs))

    def learn(
        self,
        obs: Any,
        action: Any,
        reward: Any,
        next_obs: Any,
        terminal: Any,
        truncated: Any,
        behaviour_log_prob: Any,
        lr: float | None = None,
    ) -> tuple[float, float, float]:
        """One step on trajectories [T, B, ...]. Gives the mean (value loss, action loss, entropy).

        Where an episode ends, `next_obs` is its last observation, not the next episode's first.
        """
        obs, action, reward, next_obs = to_device(self.model, obs, action, reward, next_obs)
        if reward.dim() != 2:
            raise ValueError(f"reward must have shape [T, B], not {list(reward.shape)}.")
        set_lr(self.optimizer, lr)
        with seeded_update(self):
            obs, next_obs = _merge_time(obs), _merge_time(next_obs)
            policy = action_distribution(self.model.policy(obs))
            log_probs = log_prob(policy, action).reshape(reward.shape)
            log_ratios = log_probs - shaped_like(
                log_probs, behaviour_log_prob, "behaviour_log_prob"
            )
            values = self.model.value(obs).reshape(reward.shape)
            targets, advantages = vtrace(
                log_ratios,
                shaped_like(values, reward, "reward"),
                values,
                next_values=self.value(next_obs).reshape(reward.shape),
                discounts=self.gamma * (1 - shaped_like(values, terminal, "terminal")),
                continues=1 - shaped_like(values, truncated, "truncated"),
                clip_rho=self.clip_rho,
                clip_c=self.clip_c,
            )
            rhos = log_ratios.exp().clamp(max=self.clip_rho)
            pi = policy_gradient_loss(log_probs, rhos * advantages).mean()
            vf = value_loss(values, targets).mean()
            entropy = policy.entropy().mean()
            loss = pi + self.value_loss_coef * vf - self.entropy_coef * entropy
            optimizer_step(self.optimizer, loss, self.max_grad_norm)
        return vf.item(), pi.item(), entropy.item()


def _merge_time(obs: Any) -> Any:
    if isinstance(obs, Mapping):
        return {key: _merge_time(item) for key, item in obs.items()}
    if isinstance(obs, list):
        return [_merge_time(item) for item in obs]
    return obs.flatten(0, 1)
