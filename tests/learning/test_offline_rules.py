"""CQL and IQL: their numbers on linear models, and what they learn from a fixed batch."""

from math import atanh, cos, exp, log, pi, tanh

import pytest
import torch
from pytest import approx
from torch import nn, tensor
from torch.distributions import Normal

import xrl
from tests.learning.models import GAMMA, Control, mlp
from xrl import algorithms as algs
from xrl.algorithms import losses

#: obs, action, reward, next_obs, terminal
MOVES = tensor([[0.0], [1]]), tensor([[0.5], [-0.5]]), [1.0, 2], tensor([[1.0], [0]]), [0, 1]


class Lines(xrl.Model):
    """Q is slope * action + obs, V is 0.5 + obs, and the policy's mean is 0.5 + obs / 4."""

    def __init__(self):
        super().__init__()
        self.slopes = nn.Parameter(tensor([4.0, 2]))
        self.mean, self.level = nn.Parameter(tensor(0.5)), nn.Parameter(tensor(0.5))
        self.actor_model = None

    def qvalue(self, obs, action):
        return tuple(slope * action + obs for slope in self.slopes)

    def get_actor_params(self):
        return [self.mean]

    def get_critic_params(self):
        return [self.slopes]


class SquashedLines(Lines):
    value = Lines.qvalue

    def policy(self, obs):
        return self.mean + obs / 4, torch.full_like(obs, log(0.25))


class GaussianLines(Lines):
    def policy(self, obs):
        return Normal(self.mean + obs / 4, 0.25)

    def value(self, obs):
        return self.level + obs

    def get_value_params(self):
        return [self.level]


def normal_density(x, mean):
    return exp(-(((x - mean) / 0.25) ** 2) / 2) / (0.25 * (2 * pi) ** 0.5)


def squashed_density(action, obs):
    return normal_density(atanh(action), 0.5 + obs / 4) / (1 - action**2)


def drawn(obs):
    """The policy's action when its noise is 1."""
    return tanh(0.75 + obs / 4)


@pytest.fixture
def fixed_noise(monkeypatch):
    """A uniform action is then -0.5."""
    monkeypatch.setattr(torch, "randn_like", torch.ones_like)
    monkeypatch.setattr(torch, "rand_like", lambda x: torch.full_like(x, 0.25))


def cql_terms(version):
    """Both critics' squared errors, and each one's conservative term."""
    errors, terms = 0, []
    for slope in (4, 2):
        errors += (slope * 0.5 - (1 + 0.5 * (2 * drawn(1) + 1))) ** 2 / 2
        errors += (slope * -0.5 + 1 - 2) ** 2 / 2
        terms.append(0)
        for obs, action in ((0, 0.5), (1, -0.5)):
            proposals = [(-0.5, 0.5), *((drawn(s), squashed_density(drawn(s), s)) for s in (0, 1))]
            total = sum(
                10 * exp(slope * a + obs) / (p if version == 3 else 1) for a, p in proposals
            )
            total += exp(slope * action + obs) * (version == 2)
            terms[-1] += (log(total) - (slope * action + obs)) / 2
    return errors, terms


@pytest.mark.parametrize("version", [2, 3])
def test_cql_imitates_at_first_and_then_follows_its_critics(fixed_noise, version):
    alg = algs.CQL(SquashedLines(), 0.5, 0.25, 0, 0, 1, False, min_q_version=version, alpha=0.2)
    errors, terms = cql_terms(version)
    entropy = sum(0.2 * log(squashed_density(drawn(s), s)) for s in (0, 1)) / 2
    imitation = (log(squashed_density(0.5, 0)) + log(squashed_density(-0.5, 1))) / 2
    value = sum(2 * drawn(s) + s for s in (0, 1)) / 2
    for objective in (imitation, value):
        expected = [errors + 5 * sum(terms), entropy - objective]
        assert [*map(float, alg.learn(*MOVES))] == approx(expected, rel=1e-5)


@pytest.mark.parametrize(("threshold", "change"), [(1, 0.1), (100, -0.1)])
def test_cql_multiplier_rises_while_the_penalty_is_over_its_threshold(
    fixed_noise, threshold, change
):
    alg = algs.CQL(
        SquashedLines(), 0.5, 0.25, 0, 0.1, with_lagrange=True, lagrange_thresh=threshold
    )
    errors, terms = cql_terms(3)
    assert float(alg.learn(*MOVES)[0]) == approx(errors + 5 * sum(terms) - 2 * threshold, rel=1e-5)
    assert alg.log_multiplier.item() == approx(change)
    assert {"log_multiplier", "multiplier_optimizer"} <= alg.state_dict()["parts"].keys()


def test_iql():
    alg = algs.IQL(GaussianLines(), 4, lr=0.1, tau=0.7, beta=10, discount=0.5, alpha=0.25)
    # The lower critic gives 1 and -1, and V 0.5 and 1.5. The goals are 1 + 0.5 * 1.5, and 2.
    v_loss = (0.7 * 0.5**2 + 0.3 * 2.5**2) / 2
    q_loss = ((2 - 1.75) ** 2 + (-1 - 2) ** 2 + (1 - 1.75) ** 2 + (0 - 2) ** 2) / 4
    log_probs = log(normal_density(0.5, 0.5)), log(normal_density(-0.5, 0.75))
    policy_loss = -(100 * log_probs[0] + exp(-25) * log_probs[1]) / 2  # exp(5) is over 100
    assert [*map(float, alg.update(*MOVES))] == approx([q_loss, v_loss, policy_loss], rel=1e-5)
    assert alg.target_model.slopes.tolist() == approx([4 - 0.025, 2 - 0.025])
    alg.learn(*MOVES)
    assert alg.actor_optimizer.param_groups[0]["lr"] == approx(0.1 * (1 + cos(pi / 4)) / 2)
    alg.sync_target()
    assert alg.target_model.slopes.tolist() == alg.model.slopes.tolist()


def test_squashed_log_probability_is_finite_at_the_bounds():
    zeros = torch.zeros(2, 1)
    assert losses.squashed_log_prob(zeros, zeros, tensor([[1.0], [-1]])).isfinite().all()


def test_margin_loss():
    q = tensor([[1.0, 3, 0], [1, 3, 2.5], [1, 3, 0]])
    assert losses.margin_loss(q, tensor([1, 1, 0]), 0.8).tolist() == approx([0, 0.3, 2.8])


class Actor(nn.Linear):
    def act(self, obs, deterministic=False):
        return self(obs)


class Implicit(Control):
    def __init__(self):
        super().__init__(16)
        self.actor_model, self.level = Actor(2, 1), mlp(2, 1, 16)

    qvalue = Control.value

    def policy(self, obs):
        return Normal(self.actor_model(obs), 0.3)

    def value(self, obs):
        return self.level(obs)

    def get_actor_params(self):
        return self.actor_model.parameters()

    def get_value_params(self):
        return self.level.parameters()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["cql", "iql"])
def test_best_action_is_found_in_uniform_data(name):
    """Imitation would give 0 in both states."""
    states, best = torch.eye(2), tensor([[0.5], [-0.5]])
    if name == "cql":
        model = Control(16, gaussian=True)
        alg = algs.CQL(model, GAMMA, 0.2, 0.03, 0.02, 10, False, min_q_weight=0.1, alpha=0.02)
    else:
        alg = algs.IQL(Implicit(), 200, lr=0.03, beta=10, discount=GAMMA, alpha=0.2)
    for _ in range(200):
        obs, action = states[torch.randint(2, (64,))], torch.rand(64, 1) * 2 - 1
        alg.learn(obs, action, 1 - (action - obs @ best).square(), obs.flip(0), torch.zeros(64))
    torch.testing.assert_close(alg.predict(states), best, atol=0.2, rtol=0)
