"""These tests import torch, so they run in a pytest process of their own: see the Makefile."""

import os

import numpy as np
import pytest
import torch

torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def _seeded():
    """The tests should pass with any seed. Set TEST_SEED to try another."""
    seed = int(os.environ.get("TEST_SEED", 0))
    torch.manual_seed(seed)
    np.random.seed(seed)
