"""OAC's exploration, against the closed form of its paper's Proposition 1."""

from math import log, sqrt, tanh

import pytest
import torch
from pytest import approx
from torch import nn, tensor

import xrl
from tests.learning.models import GAMMA, Control
from tests.learning.test_learning import BEST, STATES, observe, step
from xrl.algorithms import OAC
from xrl.utils import check_model_method


class Planes(xrl.Model):
    """Mean (0, 0.5) and deviation (1, 2). Q1 is 3 a + obs, and Q2 is a + 2 b."""

    def __init__(self):
        super().__init__()
        self.mean, self.slopes = (
            nn.Parameter(tensor([0, 0.5])),
            nn.Parameter(tensor([[3.0, 1], [0, 2]])),
        )

    def policy(self, obs):
        return self.mean.expand(len(obs), 2), tensor([0, log(2)]).expand(len(obs), 2)

    def value(self, obs, action):
        q1, q2 = (action @ self.slopes).chunk(2, 1)
        return q1 + obs, q2

    def get_actor_params(self):
        return [self.mean]

    def get_critic_params(self):
        return [self.slopes]


def test_the_mean_moves_up_the_upper_bound_by_the_allowed_divergence(monkeypatch):
    monkeypatch.setattr(torch, "randn_like", lambda x: torch.full_like(x, -0.25))
    alg = OAC(Planes(), 0.9, 0.1, 0.2, beta=3, delta=0.125, actor_lr=0.1, critic_lr=0.1)
    with torch.no_grad():
        actions = alg.get_optimistic_exploration_action([[5.0], [-5.0]])
    # With beta = 3 the bound is twice the larger Q less the smaller: 5a - 2b, and then -a + 4b.
    for action, (g1, g2) in zip(actions.tolist(), [(5, -2), (-1, 4)], strict=True):
        g2 *= 1 - tanh(0.5) ** 2
        scale = sqrt(2 * 0.125) / sqrt(g1**2 + 4 * g2**2)
        move = scale * g1, scale * 4 * g2
        assert (move[0] ** 2 + move[1] ** 2 / 4) / 2 == approx(0.125)
        assert action == approx([tanh(move[0] - 0.25), tanh(0.5 + move[1] - 0.5)], abs=1e-6)
    assert all(parameter.grad is None for parameter in alg.model.parameters())


def test_flat_critics_leave_the_policy_as_it_is():
    alg = OAC(Planes(), 0.9, 0.1, 0.2, 3, 20, 0.1, 0.1)
    nn.init.zeros_(alg.model.slopes)
    actions = []
    for act in (alg.get_optimistic_exploration_action, lambda obs: alg.sample(obs)[0]):
        torch.manual_seed(1)
        actions.append(act([[1.0]]).tolist())
    assert actions[0] == actions[1]


@pytest.mark.slow
def test_it_finds_the_best_action_from_its_own_exploration():
    alg, memory = OAC(Control(16, gaussian=True), GAMMA, 0.2, 0.1, 4.66, 0.5, 0.05, 0.02), []
    for _ in range(250):
        action = alg.get_optimistic_exploration_action(obs := observe())
        memory.append((obs, action, *step(obs, action)))
        alg.learn(*memory[torch.randint(len(memory), ())])
    torch.testing.assert_close(alg.predict(STATES), BEST, atol=0.2, rtol=0)


def test_a_missing_method_is_named_even_if_it_is_forward():
    check_model_method(Planes(), "policy", "Mine")
    for name in ("forward", "Q1", "mean"):
        with pytest.raises(TypeError, match=f"Mine needs Planes to have the method {name}"):
            check_model_method(Planes(), name, "Mine")
