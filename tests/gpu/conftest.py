"""These tests need a CUDA GPU that nothing else is using, so only `make test-gpu` runs them."""

import pytest
import torch


@pytest.fixture(scope="session", autouse=True)
def _cuda_in_the_client():
    """As in a learner. No actor may depend on the client's having left CUDA alone."""
    assert torch.cuda.is_available(), "torch finds no GPU"
    torch.zeros(1, device="cuda")
