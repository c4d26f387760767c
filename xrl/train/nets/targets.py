"""Target networks: copies of a network that follow it with a delay."""

import copy
from typing import TypeVar

import torch
from torch import Tensor, nn

from xrl.algorithms import NoisyLinear

M = TypeVar("M", bound=nn.Module)


def make_target(network: M) -> M:
    """A copy that takes no gradients, in evaluation mode. Noisy layers stay noisy, as published."""
    target = copy.deepcopy(network).requires_grad_(False).eval()
    for module in target.modules():
        module.training = isinstance(module, NoisyLinear)
    return target


@torch.no_grad()
def update_target(target: nn.Module, network: nn.Module, tau: float = 1.0) -> None:
    """Move the target's weights `tau` of the way to the network's.

    Buffers, such as the statistics of batch norm and of observations, are copied.
    """
    old: list[Tensor] = [*target.parameters()]
    new: list[Tensor] = [*network.parameters()]
    if tau == 1:
        torch._foreach_copy_(old, new)
    else:
        torch._foreach_lerp_(old, new, tau)
    for stale, fresh in zip(target.buffers(), network.buffers(), strict=True):
        stale.copy_(fresh)
