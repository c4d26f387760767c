"""Proximal policy optimization (Schulman et al., 2017)."""

from typing import Any

import torch
from torch import Tensor
from torch.distributions import Distribution

from xrl._checks import number
from xrl.algorithms._batches import shaped_like, to_device
from xrl.algorithms._distributions import action_distribution, log_prob
from xrl.algorithms._models import require_attributes
from xrl.algorithms._updates import optimizer_step, seeded_update, set_lr
from xrl.algorithms.losses import clipped_surrogate_loss, normalized, value_loss
from xrl.core import Algorithm


class PPO(Algorithm):
    """A policy gradient that can reuse a batch, as it gains nothing by moving far from it.

    The model has `value`, and `policy`, which gives logits or, with `continuous_action`,
    (mean, std).

    Args:
        clip_param: How far the ratio of new to old probability may move from 1 and still gain.
        initial_lr: Adam's learning rate, until `learn` is given another.
        eps: Adam's epsilon.
        max_grad_norm: Gradients are clipped to this norm. None does not clip.
        use_clipped_value_loss: Clip the change in each value by `clip_param` too.
        norm_adv: Normalize each minibatch's advantages.
    """

    def __init__(
        self,
        model: Any,
        clip_param: float = 0.1,
        value_loss_coef: float = 0.5,
        entropy_coef: float = 0.01,
        initial_lr: float = 2.5e-4,
        eps: float = 1e-5,
        max_grad_norm: float | None = 0.5,
        use_clipped_value_loss: bool = True,
        norm_adv: bool = True,
        continuous_action: bool = False,
    ) -> None:
        super().__init__(model)
        require_attributes(model, "policy", "value")
        self.clip_param = number("clip_param", clip_param)
        self.value_loss_coef = number("value_loss_coef", value_loss_coef)
        self.entropy_coef = number("entropy_coef", entropy_coef)
        self.max_grad_norm = max_grad_norm
        self.use_clipped_value_loss = use_clipped_value_loss
        self.norm_adv = norm_adv
        self.continuous_action = continuous_action
        lr = number("initial_lr", initial_lr)
        self.optimizer = torch.optim.Adam(model.parameters(), lr, eps=number("eps", eps))

    @torch.no_grad()
    def sample(self, obs: Any) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """(value, action, log_prob, entropy), for random actions."""
        (obs,) = to_device(self.model, obs)
        policy = self._policy(obs)
        action = policy.sample()
        return self.model.value(obs), action, policy.log_prob(action), policy.entropy()

    @torch.no_grad()
    def predict(self, obs: Any) -> Tensor:
        """The likeliest actions."""
        return self._policy(*to_device(self.model, obs)).mode

    @torch.no_grad()
    def value(self, obs: Any) -> Tensor:
        """The states' values."""
        return self.model.value(*to_device(self.model, obs))

    def learn(
        self,
        batch_obs: Any,
        batch_action: Any,
        batch_value: Any,
        batch_return: Any,
        batch_logprob: Any,
        batch_adv: Any,
        lr: float | None = None,
    ) -> tuple[float, float, float]:
        """One step on a minibatch. Gives the mean (value loss, action loss, entropy).

        `batch_value` and `batch_logprob` are what `sample` gave when the actions were taken, and
        `batch_return` is the value's target. `lr` sets the learning rate from now on.
        """
        obs, action = to_device(self.model, batch_obs, batch_action)
        set_lr(self.optimizer, lr)
        with seeded_update(self):
            policy = self._policy(obs)
            log_probs = log_prob(policy, action)
            advantages = shaped_like(log_probs, batch_adv, "batch_adv")
            if self.norm_adv:
                advantages = normalized(advantages)
            log_ratios = log_probs - shaped_like(log_probs, batch_logprob, "batch_logprob")
            pi = clipped_surrogate_loss(log_ratios, advantages, self.clip_param).mean()

            values = self.model.value(obs)
            returns = shaped_like(values, batch_return, "batch_return")
            errors = value_loss(values, returns)
            if self.use_clipped_value_loss:
                old = shaped_like(values, batch_value, "batch_value")
                near = old + (values - old).clamp(-self.clip_param, self.clip_param)
                errors = torch.maximum(errors, value_loss(near, returns))
            vf = errors.mean()

            with torch.set_grad_enabled(bool(self.entropy_coef)):  # else it is only reported
                entropy = policy.entropy().mean()
            loss = pi.add(vf, alpha=self.value_loss_coef).sub(entropy, alpha=self.entropy_coef)
            optimizer_step(self.optimizer, loss, self.max_grad_norm)
        return vf.item(), pi.item(), entropy.item()

    def _policy(self, obs: Any) -> Distribution:
        output = self.model.policy(obs)
        if self.continuous_action and torch.is_tensor(output):
            raise TypeError("With continuous_action=True, model.policy must give (mean, std).")
        return action_distribution(output)
