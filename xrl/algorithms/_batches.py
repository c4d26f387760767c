"""Turns the batches that users pass into tensors of the right device, dtype and shape."""

import numbers
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn


def to_device(model: nn.Module, *values: Any) -> list[Any]:
    """The values as tensors on the model's device. Floats take its dtype; images stay uint8."""
    weight = next(model.parameters())

    def move(value: Any) -> Any:
        if value is None:
            return None
        if isinstance(value, Mapping):
            return {key: move(item) for key, item in value.items()}
        if isinstance(value, tuple | list) and value and torch.is_tensor(value[0]):
            return [move(item) for item in value]  # a model with several inputs
        tensor = torch.as_tensor(value)
        return tensor.to(weight.device, weight.dtype if tensor.is_floating_point() else None)

    return [move(value) for value in values]


def shaped_like(reference: Tensor, value: Any, name: str) -> Tensor:
    """Data with the shape, dtype and device of `reference`.

    Broadcasting [B] against [B, 1] would silently give a wrong loss, so all data comes this way.
    """
    tensor = torch.as_tensor(value).detach()
    if tensor.numel() != reference.numel():
        raise ValueError(
            f"{name} needs one value for each of the {reference.numel()} samples, "
            f"but has shape {list(tensor.shape)}."
        )
    return tensor.to(reference).reshape(reference.shape)


class Transitions(NamedTuple):
    """A batch of steps. `discount` is zero at a terminal state, and only there."""

    obs: Any
    action: Tensor
    reward: Tensor
    next_obs: Any
    discount: Tensor


def make_transitions(
    model: nn.Module, obs: Any, action: Any, reward: Any, next_obs: Any, terminal: Any, gamma: Any
) -> Transitions:
    """The arguments of `learn` as tensors. `gamma` is a number, or one for each sample."""
    obs, action, next_obs = to_device(model, obs, action, next_obs)
    column = next(model.parameters()).new_empty(len(action))
    if not isinstance(gamma, numbers.Real):
        gamma = shaped_like(column, gamma, "discount")
    discount = gamma * (1 - shaped_like(column, terminal, "terminal"))
    return Transitions(
        obs, action.detach(), shaped_like(column, reward, "reward"), next_obs, discount
    )
