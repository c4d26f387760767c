"""Optimistic actor-critic (Ciosek et al., 2019)."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from xrl._checks import number
from xrl.algorithms._batches import to_device
from xrl.algorithms.losses import squashed_sample
from xrl.algorithms.sac import SAC


class OAC(SAC):
    """Learns as `SAC` does, and explores towards the actions that may be better than they seem.

    The upper bound on Q is the critics' mean, plus `beta` times their standard deviation.

    Args:
        beta: How optimistic the upper bound is.
        delta: The KL divergence of the exploring policy from the learned one.
    """

    def __init__(
        self,
        model: Any,
        gamma: float,
        tau: float,
        alpha: float,
        beta: float,
        delta: float,
        actor_lr: float,
        critic_lr: float,
    ) -> None:
        super().__init__(model, gamma, tau, alpha, actor_lr, critic_lr)
        self.beta, self.delta = number("beta", beta), number("delta", delta)

    @torch.no_grad()
    def get_optimistic_exploration_action(self, obs: Any) -> Tensor:
        """A random action, from the policy with its mean moved up the upper bound's slope."""
        (obs,) = to_device(self.model, obs)
        mean, log_std = self.model.policy(obs)
        with torch.enable_grad():
            point = mean.detach().requires_grad_()
            q1, q2 = self.model.value(obs, point.tanh())
            upper_bound = (q1 + q2 + self.beta * (q1 - q2).abs()) / 2
            (slope,) = torch.autograd.grad(upper_bound.sum(), point)
        # In units of the policy's deviation, a move of length d has a KL divergence of d**2 / 2.
        std = log_std.exp()
        direction = nn.functional.normalize(std * slope, dim=-1)
        return squashed_sample(mean + math.sqrt(2 * self.delta) * std * direction, log_std)[0]
