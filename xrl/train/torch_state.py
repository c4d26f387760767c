"""torch's random numbers and threads belong to the whole process, so training only borrows them."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import numpy as np
import torch

from xrl.algorithms._updates import seeded_rng


def seeded(*key: int) -> AbstractContextManager[None]:
    return seeded_rng(seed_from(*key))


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
