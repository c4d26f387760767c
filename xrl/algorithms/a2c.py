"""Advantage actor-critic: the synchronous form of A3C (Mnih et al., 2016)."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from xrl._checks import number
from xrl.algorithms._batches import shaped_like, to_device
from xrl.algorithms._distributions import action_distribution, log_prob
from xrl.algorithms._models import require_attributes
from xrl.algorithms._updates import optimizer_step, seeded_update, set_lr
from xrl.algorithms.losses import policy_gradient_loss, value_loss
from xrl.core import Algorithm


class A2C(Algorithm):
    """The policy gradient with a learned baseline and an entropy bonus.

    The model has `policy` (logits), `value` and `policy_and_value`. `config` has the keys
    `vf_loss_coeff` and `learning_rate`, and may have others.

    Args:
        max_grad_norm: Gradients are clipped to this norm. None does not clip.
    """

    def __init__(
        self, model: Any, config: Mapping[str, Any], *, max_grad_norm: float | None = 40.0
    ) -> None:
        super().__init__(model)
        require_attributes(model, "policy", "value", "policy_and_value")
        if missing := [key for key in ("vf_loss_coeff", "learning_rate") if key not in config]:
            raise ValueError(f"A2C's config lacks {' and '.join(missing)}.")
        self.vf_loss_coeff = number("vf_loss_coeff", config["vf_loss_coeff"])
        self.max_grad_norm = max_grad_norm
        lr = number("learning_rate", config["learning_rate"])
        self.optimizer = torch.optim.Adam(model.parameters(), lr)

    @torch.no_grad()
    def sample(self, obs: Any) -> tuple[Tensor, Tensor]:
        """Random actions, and the states' values."""
        output, values = self.model.policy_and_value(*to_device(self.model, obs))
        return action_distribution(output).sample(), values

    @torch.no_grad()
    def prob_and_value(self, obs: Any) -> tuple[Tensor, Tensor]:
        """The probability of each action, and the states' values."""
        output, values = self.model.policy_and_value(*to_device(self.model, obs))
        distribution: Any = action_distribution(output)
        return distribution.probs, values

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
        actions: Any,
        advantages: Any,
        target_values: Any,
        lr: float | None,
        entropy_coeff: float,
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """One step. Gives (total, policy, value, entropy), each summed over the batch.

        The entropy is added to the loss, so a negative `entropy_coeff` encourages exploration.
        """
        set_lr(self.optimizer, lr)
        with seeded_update(self):
            total, pi, vf, entropy = self._losses(
                obs, actions, advantages, target_values, entropy_coeff
            )
            optimizer_step(self.optimizer, total, self.max_grad_norm)
        return total.detach(), pi.detach(), vf.detach(), entropy.detach()

    def _losses(
        self, obs: Any, actions: Any, advantages: Any, target_values: Any, entropy_coeff: float
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        obs, actions = to_device(self.model, obs, actions)
        output, values = self.model.policy_and_value(obs)
        policy = action_distribution(output)
        log_probs = log_prob(policy, actions)
        pi = policy_gradient_loss(log_probs, shaped_like(log_probs, advantages, "advantages")).sum()
        vf = value_loss(values, shaped_like(values, target_values, "target_values")).sum()
        entropy = policy.entropy().sum()
        return pi + self.vf_loss_coeff * vf + entropy_coeff * entropy, pi, vf, entropy
