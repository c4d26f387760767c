"""Each loss against a small case worked out from its paper, on models that are plain tables."""

from math import exp, log, pi

import numpy as np
import pytest
import torch
from pytest import approx
from torch import nn, tensor
from torch.distributions import Normal, TanhTransform, TransformedDistribution

import xrl
from xrl import algorithms as algs
from xrl.algorithms.losses import project_distribution, vtrace

BOTH, SWAPPED = tensor([0, 1]), tensor([1, 0])


class Table(xrl.Model):
    def __init__(self, rows, values=(0.0,)):
        super().__init__()
        self.rows = nn.Parameter(torch.as_tensor(rows).float())
        self.values = nn.Parameter(tensor(values))

    def forward(self, obs):
        return self.rows[obs]

    def policy(self, obs):
        return self.rows[obs].log()

    def value(self, obs):
        return self.values[obs, None]

    def policy_and_value(self, obs):
        return self.policy(obs), self.value(obs)


def policy_table():
    return Table([[0.25, 0.75], [0.5, 0.5]], [1.0, 2.0])


ENTROPY = -0.25 * log(0.25) - 0.75 * log(0.75) + log(2)  # of both its rows


def floats(values):
    return [float(value) for value in values]


@pytest.mark.parametrize("shape", [(2,), (2, 1)])
def test_policy_gradient(shape):
    alg = algs.PolicyGradient(policy_table(), 0.1)
    loss = alg.learn(BOTH, SWAPPED.reshape(shape), tensor([2.0, -1]).reshape(shape))
    assert loss.item() == approx((-2 * log(0.75) + log(0.5)) / 2, abs=1e-6)


def q_table(kind):
    alg = kind(Table([[1, 2], [4, 3]]), gamma=0.5, lr=0.1)
    alg.target_model.rows.copy_(tensor([[9, 9], [6, 8]]))
    return alg


STEPS = BOTH, tensor([[1], [0]]), tensor([[1.0], [7]]), SWAPPED, tensor([[0], [1]])


@pytest.mark.parametrize(("kind", "error"), [(algs.DQN, 1 + 4 - 2), (algs.DDQN, 1 + 3 - 2)])
def test_q_learning(kind, error):
    alg = q_table(kind)
    loss = alg.learn(*STEPS)
    assert type(loss) is float and loss == approx((error**2 + 3**2) / 2)
    assert isinstance(alg.td_errors, np.ndarray) and alg.td_errors.tolist() == [error, 3]


def test_importance_weights_scale_the_loss_and_not_the_priorities():
    alg = q_table(algs.DQN)
    loss = alg.learn(*STEPS, weights=np.array([2, 0.5]), discount=np.array([0.25, 0.25]))
    assert loss == approx((2 * 1**2 + 0.5 * 3**2) / 2)
    assert alg.td_errors.tolist() == [1, 3]


def test_a_batch_of_uneven_lengths_is_refused():
    with pytest.raises(ValueError, match="weights needs one value for each of the 2"):
        q_table(algs.DQN).learn(*STEPS, weights=[1.0])


@pytest.mark.parametrize(
    ("reward", "discount", "expected"),
    [
        (0, 1, [0.2, 0.3, 0.5]),  # every atom lands on an atom
        (0.5, 0.5, [0, 0.35, 0.65]),
        (-0.25, 0, [0.25, 0.75, 0]),
        (9, 1, [0, 0, 1]),
        (-1, 1, [0.5, 0.5, 0]),
    ],
)
def test_categorical_projection(reward, discount, expected):
    projected = project_distribution(
        tensor([[0.2, 0.3, 0.5]]), tensor([reward]), tensor([discount]), -1, 1
    )
    assert projected[0].tolist() == approx(expected)


def test_rainbow_takes_the_targets_distribution_for_the_models_action():
    online = tensor([[[0.2, 0.3, 0.5], [0.4, 0.3, 0.3]], [[0.8, 0.1, 0.1], [0.1, 0.1, 0.8]]])
    alg = algs.Rainbow(Table(online.log()), 0.5, 0.1, v_min=-1, v_max=1)
    alg.target_model.rows[1] = tensor([[0.01, 0.01, 0.98], [0.2, 0.3, 0.5]]).log()
    assert alg.predict(BOTH).flatten().tolist() == approx([0.3, -0.1, -0.7, 0.7], abs=1e-6)
    loss = alg.learn(tensor([0]), tensor([0]), tensor([0.5]), tensor([1]), tensor([0]), [2.0])
    divergence = 0.35 * log(0.35 / 0.3) + 0.65 * log(0.65 / 0.5)
    assert (loss, *alg.td_errors) == approx((2 * divergence, divergence), abs=1e-6)


def test_dueling_head_centres_the_advantages_on_the_value():
    head, x = algs.DuelingHead(3, 4, atoms=5), torch.randn(2, 3)
    torch.testing.assert_close(head(x).mean(1), head.value(x))
    assert algs.DuelingHead(3, 4)(x).shape == (2, 4)


def test_noisy_layer_has_the_papers_variance_and_none_in_evaluation():
    layer, x = algs.NoisyLinear(4, 50), torch.zeros(4)
    noise = torch.stack([layer(x) for _ in range(200)]) - layer.eval()(x)
    assert noise.square().mean().item() == approx(0.25**2 * (2 / pi) ** 0.5, rel=0.05)
    assert torch.equal(layer(x), layer.bias)


class Linear(xrl.Model):
    """The action is 0.5, and critic i says slope[i] * action + obs."""

    def __init__(self, *slopes, std=None):
        super().__init__()
        self.action, self.slopes = nn.Parameter(tensor(0.5)), nn.Parameter(tensor(slopes))
        self.std = std

    def policy(self, obs):
        action = self.action.expand_as(obs)
        return action if self.std is None else (action, torch.full_like(obs, log(self.std)))

    def value(self, obs, action):
        values = [slope * action + obs for slope in self.slopes]
        return values if len(values) > 1 else values[0]

    def Q1(self, obs, action):
        return self.value(obs, action)[0]

    def get_actor_params(self):
        return [self.action]

    def get_critic_params(self):
        return [self.slopes]


MOVES = [tensor([[a], [b]]) for a, b in [(1.0, 2.0), (1.0, -1.0), (1.0, 3.0), (3.0, 5.0), (0, 1)]]


def test_ddpg():
    alg = algs.DDPG(Linear(2.0), gamma=0.5, tau=0.25, actor_lr=0.1, critic_lr=0)
    alg.target_model.action.fill_(1.5)
    # Q is (3, 0), and the targets are (1 + 0.5 * 6, 3).
    assert floats(alg.learn(*MOVES)) == approx([(1 + 9) / 2, -2.5])
    assert alg.model.action.item() == approx(0.6)  # Adam's first step is its rate
    assert alg.target_model.action.item() == approx(0.75 * 1.5 + 0.25 * 0.6)


def test_td3_takes_the_lower_critic_and_delays_the_actor():
    alg = algs.TD3(Linear(4.0, 2.0), 0.5, 0.25, 0.1, 0, policy_noise=100, noise_clip=0)
    alg.target_model.action.fill_(1.5)  # clipped to 1
    # Q1 is (5, -2), Q2 is (3, 0), and the targets are (1 + 0.5 * 5, 3).
    expected = [(1.5**2 + 25) / 2 + (0.5**2 + 9) / 2, -3.5]
    assert floats(alg.learn(*MOVES)) == approx(expected)
    assert (alg.model.action.item(), alg.target_model.action.item()) == (0.5, 1.5)
    assert floats(alg.learn(*MOVES)) == approx(expected)
    assert (alg.model.action.item(), alg.target_model.action.item()) == approx((0.6, 1.275))


def test_sac(monkeypatch):
    monkeypatch.setattr(torch, "randn_like", torch.ones_like)
    alg = algs.SAC(Linear(4.0, 2.0, std=0.25), 0.5, 0.25, 0.2, 0.1, 0)
    action = np.tanh(0.75)
    log_prob = log(exp(-0.5) / (0.25 * (2 * pi) ** 0.5) / (1 - action**2))
    y = 1 + 0.5 * (2 * action + 3 - 0.2 * log_prob)
    critic = ((5 - y) ** 2 + 25) / 2 + ((3 - y) ** 2 + 9) / 2
    assert floats(alg.learn(*MOVES)) == approx([critic, 0.2 * log_prob - 2 * action - 1.5])


def test_sac_log_probability_is_that_of_a_squashed_gaussian_and_stays_finite():
    alg = algs.SAC(Linear(1.0, 1.0, std=0.3), 0.5, 0.25, 0.2, 0.1, 0.1)
    action, log_prob = alg.sample(torch.zeros(5, 3))
    reference = TransformedDistribution(Normal(0.5, 0.3), TanhTransform()).log_prob(action)
    torch.testing.assert_close(log_prob, reference.sum(1, keepdim=True), atol=1e-4, rtol=0)
    alg.model.std = 100
    assert alg.sample(torch.zeros(50, 3))[1].isfinite().all()


@pytest.mark.parametrize(("goal", "change"), [(20, 0.1), (-20, -0.1)])
def test_temperature_moves_the_entropy_towards_its_target(goal, change):
    model = Linear(1.0, 1.0, std=0.3)
    alg = algs.SAC(model, 0.5, 0.25, 0.2, 0.1, 0.1, learn_alpha=True, target_entropy=goal)
    alg.learn(*MOVES)
    assert alg.alpha == approx(0.2 * exp(change))


def test_a2c():
    alg = algs.A2C(policy_table(), {"vf_loss_coeff": 0.5, "learning_rate": 1})
    losses = alg.learn(BOTH, SWAPPED, tensor([2.0, -1]), tensor([3.0, 1]), 0.1, -0.01)
    actor, critic = -2 * log(0.75) + log(0.5), (4 + 1) / 2
    total = actor + 0.5 * critic - 0.01 * ENTROPY
    assert floats(losses) == approx([total, actor, critic, ENTROPY], abs=1e-6)
    assert alg.model.values.tolist() == approx([1.1, 1.9])


@pytest.mark.parametrize(
    ("options", "critic", "actor"),
    [
        ({"norm_adv": False}, (2.8**2 + 1) / 4, -(1.2 * 2 - 1.25) / 2),
        ({"use_clipped_value_loss": False}, (4 + 1) / 4, -(1.2 - 1.25) / 2**0.5 / 2),
    ],
)
def test_ppo(options, critic, actor):
    alg = algs.PPO(policy_table(), clip_param=0.2, **options)
    old = tensor([0.5, 0.4]).log()  # so the ratios are 1.5, which is clipped, and 1.25
    losses = alg.learn(BOTH, SWAPPED, tensor([0.0, 2]), tensor([3.0, 1]), old, tensor([2.0, -1]))
    assert losses == approx((critic, actor, ENTROPY / 2), abs=1e-6)


def test_continuous_ppo_sums_over_action_dimensions():
    model = policy_table()
    model.policy = lambda obs: (model.rows[obs], tensor([1.0, 2]))
    alg = algs.PPO(model, clip_param=10, continuous_action=True)
    _, actor, entropy = alg.learn(tensor([1]), tensor([[1.5, 0.5]]), [0], [0], [-3.0], [1.0])
    assert actor == approx(-exp(3 - 0.5) / (2 * pi * 2), rel=1e-5)
    assert entropy == approx(1 + log(2 * pi) + log(2))


def test_vtrace_equals_the_papers_sum_within_each_episode():
    ratio, reward, value, next_value = np.random.uniform(0.2, 2.5, (4, 9))
    terminal, truncated = np.arange(9) == 2, np.arange(9) == 5
    discount = 0.9 * ~terminal
    delta = np.minimum(ratio, 1.5) * (reward + discount * next_value - value)
    targets = np.zeros(9)
    for start in (0, 3, 6):
        for s in range(start, start + 3):
            targets[s] = value[s] + sum(
                0.9 ** (t - s) * np.minimum(ratio[s:t], 0.8).prod() * delta[t]
                for t in range(s, start + 3)
            )
    inside = np.arange(9) % 3 < 2
    following = next_value + inside * np.roll(targets - value, -1)
    advantages = reward + discount * following - value
    inputs = np.log(ratio), reward, value, next_value, discount, 1.0 - truncated
    got = vtrace(*map(tensor, inputs), clip_rho=1.5, clip_c=0.8)
    np.testing.assert_allclose(torch.stack(got), [targets, advantages])


def test_impala():
    alg = algs.IMPALA(policy_table(), 0.5, 0.1)
    behaviour = tensor([0.5, 1]).log()  # so rho is (1, 0.5)
    batch = BOTH, SWAPPED, tensor([1.0, 5]), SWAPPED, tensor([0, 0]), tensor([0, 1]), behaviour
    # The deltas are (1, 3.5), so v - V is (1 + 0.5 * 1.75, 1.75), as are the weighted advantages.
    actor = -(1.875 * log(0.75) + 1.75 * log(0.5)) / 2
    expected = (1.875**2 + 1.75**2) / 4, actor, ENTROPY / 2
    assert alg.learn(*(x[:, None] for x in batch)) == approx(expected)


class Remembering(Table):
    def init_hidden(self):
        return torch.zeros(1, 1)

    def forward(self, obs, hidden):
        return self.rows[obs] + hidden, hidden + 1


class Sum(Table):
    n_agents = 2

    def forward(self, q, state):
        return q.sum(2, keepdim=True) + state


@pytest.mark.parametrize(("double_q", "next_q"), [(True, 7 + 7), (False, 9 + 7)])
def test_qmix_skips_padding_and_unavailable_actions(double_q, next_q):
    alg = algs.QMIX(Remembering([[1, 2], [4, 3]]), Sum([0]), double_q, gamma=0.5)
    alg.target_agent_model.rows[1] = tensor([6, 8])
    losses = alg.learn(
        state_batch=tensor([[[10.0], [20], [99]]]),
        actions_batch=tensor([[[0, 1], [0, 0], [0, 0]]]),
        reward_batch=tensor([[[1.0], [2], [99]]]),
        terminated_batch=tensor([[[0], [1], [1]]]),
        obs_batch=tensor([[[0, 0], [1, 1], [0, 0]]]),
        available_actions_batch=tensor([[[[1, 1], [1, 1]], [[1, 1], [1, 0]], [[0, 0], [0, 0]]]]),
        filled_batch=tensor([[[0], [0], [1]]]),
    )
    first, second = (1 + 2 + 10) - (1 + 0.5 * (next_q + 20)), (5 + 5 + 20) - 2
    assert losses == approx(((first**2 + second**2) / 2, (first + second) / 2))
