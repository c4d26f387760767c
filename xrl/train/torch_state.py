"""torch's random numbers and threads belong to the whole process, so training only borrows them."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


@contextmanager
def seeded(*key: int) -> Iterator[None]:
    """Seed torch for a block, and leave the program's own random numbers as they were."""
    outside = torch.get_rng_state()
    torch.default_generator.manual_seed(seed_from(*key))
    try:
        yield
    finally:
        torch.set_rng_state(outside)


def seed_from(*key: int) -> int:
    return int(np.random.SeedSequence([len(key), *key]).generate_state(1)[0] >> 1)


@contextmanager
def torch_threads(count: int | None) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count or before)
    try:
        yield
    finally:
        torch.set_num_threads(before)
