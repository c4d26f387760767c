"""Each learning rule, with its model on the GPU and its batches on the CPU."""

import pytest
import torch
from pytest import approx

import xrl
from tests.learning.models import BUILDERS, learn_from_noise

NOISY = ("rainbow", "td3", "sac", "sac_learned")


def build(name, device):
    """With the same weights on any device, which `torch.device` alone would not give."""
    torch.manual_seed(0)
    state = BUILDERS[name](8).state_dict()
    with torch.device(device):
        alg = BUILDERS[name](8)
    alg.load_state_dict(state)
    return alg


@pytest.mark.parametrize("name", [name for name in BUILDERS if name not in NOISY])
def test_losses_are_those_of_the_cpu(name):
    on_cpu, on_gpu = build(name, "cpu"), build(name, "cuda")
    for seed in range(4):
        expected = learn_from_noise(name, on_cpu, seed)
        assert learn_from_noise(name, on_gpu, seed) == approx(expected, rel=1e-3, abs=1e-4)


@pytest.mark.parametrize("name", BUILDERS)
def test_training_resumes_exactly_and_opens_on_the_cpu(name, deterministic, tmp_path):
    first, second, on_cpu = (xrl.Agent(build(name, each)) for each in ("cuda", "cuda", "cpu"))
    for seed in range(3):
        learn_from_noise(name, first.alg, seed)
    first.save(tmp_path / "agent.pt", first.alg)
    for agent in (second, on_cpu):
        agent.restore(tmp_path / "agent.pt", agent.alg)
    saved, opened = (each.alg.state_dict()["parts"] for each in (first, on_cpu))
    for key in (key for key in saved if "optimizer" not in key):
        torch.testing.assert_close(saved[key], opened[key], rtol=0, atol=0, check_device=False)
    outside = torch.cuda.get_rng_state()
    for seed in range(3, 6):
        assert learn_from_noise(name, first.alg, seed) == learn_from_noise(name, second.alg, seed)
    assert torch.equal(torch.cuda.get_rng_state(), outside)
