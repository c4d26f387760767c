"""The distribution of a policy's actions."""

from typing import Any

from torch import Tensor
from torch.distributions import Categorical, Distribution, Independent, Normal


def action_distribution(output: Any) -> Distribution:
    """The actions' distribution, from a policy's logits or its (mean, std)."""
    if isinstance(output, Distribution):
        return output
    if isinstance(output, tuple | list):
        mean, std = output
        return Independent(Normal(mean, std, validate_args=False), 1, validate_args=False)
    return Categorical(logits=output, validate_args=False)


def log_prob(policy: Distribution, action: Tensor) -> Tensor:
    """The log-probability of each action, whether the actions come as [B] or as [B, 1]."""
    return policy.log_prob(action.reshape(policy.batch_shape + policy.event_shape))
