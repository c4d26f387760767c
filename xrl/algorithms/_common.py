"""What the learning rules share: checking models, placing batches, and taking a step."""

import copy
import numbers
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.distributions import Categorical, Distribution, Independent, Normal

from xrl._checks import number
from xrl.algorithms._flat_adam import FlatAdam
from xrl.core import Algorithm


def require(model: Any, *names: str) -> None:
    if missing := [name for name in names if not hasattr(model, name)]:
        raise TypeError(
            f"This algorithm needs {type(model).__name__} to have {', '.join(missing)}."
        )


def frozen_copy(model: nn.Module) -> Any:
    return copy.deepcopy(model).requires_grad_(False)


def place(model: nn.Module, *values: Any) -> list[Any]:
    """The values as tensors on the model's device. Floats take its dtype; images stay uint8."""
    like = next(model.parameters())

    def move(value: Any) -> Any:
        if value is None:
            return None
        if isinstance(value, Mapping):
            return {key: move(item) for key, item in value.items()}
        if isinstance(value, tuple | list) and value and torch.is_tensor(value[0]):
            return [move(item) for item in value]  # a model with several inputs
        tensor = torch.as_tensor(value)
        return tensor.to(like.device, like.dtype if tensor.is_floating_point() else None)

    return [move(value) for value in values]


def like(reference: Tensor, value: Any, name: str) -> Tensor:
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


def transitions(
    model: nn.Module, obs: Any, action: Any, reward: Any, next_obs: Any, terminal: Any, gamma: Any
) -> Transitions:
    obs, action, next_obs = place(model, obs, action, next_obs)
    column = next(model.parameters()).new_empty(len(action))
    if not isinstance(gamma, numbers.Real):
        gamma = like(column, gamma, "discount")
    discount = gamma * (1 - like(column, terminal, "terminal"))
    return Transitions(obs, action.detach(), like(column, reward, "reward"), next_obs, discount)


def distribution(output: Any) -> Distribution:
    """The actions' distribution, from a policy's logits or its (mean, std)."""
    if isinstance(output, Distribution):
        return output
    if isinstance(output, tuple | list):
        mean, std = output
        return Independent(Normal(mean, std, validate_args=False), 1, validate_args=False)
    return Categorical(logits=output, validate_args=False)


def log_prob(policy: Distribution, action: Tensor) -> Tensor:
    return policy.log_prob(action.reshape(policy.batch_shape + policy.event_shape))


def set_lr(optimizer: torch.optim.Optimizer, lr: float | None) -> None:
    if lr is not None:
        for group in optimizer.param_groups:
            group["lr"] = number("lr", lr)


def descend(optimizer: torch.optim.Optimizer, loss: Tensor, max_norm: float | None = None) -> None:
    """One gradient step."""
    if isinstance(optimizer, FlatAdam):
        optimizer.follow(optimizer.gradient(loss), max_norm)
        return
    parameters = [p for g in optimizer.param_groups for p in g["params"] if p.requires_grad]
    optimizer.zero_grad()
    loss.backward(inputs=parameters)  # so an actor's loss spends nothing on the critic's weights
    if max_norm:
        nn.utils.clip_grad_norm_(parameters, max_norm)
    optimizer.step()


@contextmanager
def noise_from(seed: int) -> Iterator[None]:
    """Seed torch for a block, and leave the program's own random numbers as they were."""
    generators = torch.default_generator, *torch.cuda.default_generators  # none until CUDA is used
    outside = [generator.get_state() for generator in generators]
    try:
        for generator in generators:
            generator.manual_seed(seed)
        yield
    finally:
        for generator, state in zip(generators, outside, strict=True):
            generator.set_state(state)


@contextmanager
def update(algorithm: Algorithm) -> Iterator[None]:
    """Count one update, and seed its noise from the count.

    Two saved numbers then make a resumed run exact, with no claim on the program's own generator.
    """
    with noise_from(algorithm._seed + algorithm._updates):
        yield
    algorithm._updates += 1
