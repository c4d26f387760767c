"""One update of an algorithm: its learning rate, its optimizer step and its random seed."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from xrl._checks import number
from xrl.core import Algorithm


def set_lr(optimizer: torch.optim.Optimizer, lr: float | None) -> None:
    """Set the learning rate. None leaves it as it is."""
    if lr is not None:
        for group in optimizer.param_groups:
            group["lr"] = number("lr", lr)


def optimizer_step(
    optimizer: torch.optim.Optimizer, loss: Tensor, max_norm: float | None = None
) -> None:
    """One gradient step on `loss`, with the gradient clipped to `max_norm` if that is given."""
    parameters = [p for g in optimizer.param_groups for p in g["params"] if p.requires_grad]
    optimizer.zero_grad()
    loss.backward(inputs=parameters)  # so an actor's loss spends nothing on the critic's weights
    if max_norm:
        nn.utils.clip_grad_norm_(parameters, max_norm)
    optimizer.step()


@contextmanager
def seeded_rng(seed: int) -> Iterator[None]:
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
def seeded_update(algorithm: Algorithm) -> Iterator[None]:
    """Count one update, and seed torch's random numbers from the count while it runs.

    A resumed run then needs only the saved seed and count to repeat exactly, and the program's own
    generator is left alone.
    """
    with seeded_rng(algorithm._seed + algorithm._updates):
        yield
    algorithm._updates += 1
