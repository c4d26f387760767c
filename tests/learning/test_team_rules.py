"""MADDPG and MAPPO, against small cases worked out by hand, and `MAenv`."""

from math import exp, log

import numpy as np
import pytest
import torch
from gymnasium import spaces
from pytest import approx
from torch import nn, tensor

import xrl
from tests.support import ROOT
from xrl.algorithms import MADDPG, MAPPO, losses
from xrl.env.multiagent_env import MAenv


def gradient_steps(alg):
    """With plain steps at a rate of 1, a weight falls by exactly its gradient."""
    for name in ("actor_optimizer", "critic_optimizer"):
        setattr(alg, name, torch.optim.SGD(getattr(alg, name).param_groups[0]["params"], 1))
    return alg


def test_gumbel_softmax_draws_by_the_softmax_and_a_hard_one_has_the_soft_ones_gradient():
    logits = tensor([0.2, 0.5, 0.3]).log().repeat(4000, 1).requires_grad_()
    draws = []
    for hard in (False, True):
        torch.manual_seed(0)
        draws.append(losses.gumbel_softmax(logits, hard))
    soft, hard = (each.detach().numpy() for each in draws)
    assert hard == approx(np.eye(3)[soft.argmax(1)], abs=1e-6)
    assert hard.mean(0) == approx([0.2, 0.5, 0.3], abs=0.03)
    (gradient,) = torch.autograd.grad(draws[1][:, 0].sum(), logits)
    assert gradient.numpy() == approx(soft[:, :1] * (np.eye(3)[0] - soft), abs=1e-6)


class Player(xrl.Model):
    """Q is a weighted sum of the two agents' actions. Its own Box action is all but certain."""

    def __init__(self):
        super().__init__()
        self.mean, self.weights = nn.Parameter(tensor([0.5])), nn.Parameter(tensor([0.1, 0.2]))

    def policy(self, obs):
        return self.mean * obs, torch.full_like(obs, -20)

    def value(self, obs_n, act_n):
        return torch.cat(act_n, 1) @ self.weights

    def get_actor_params(self):
        return [self.mean]

    def get_critic_params(self):
        return [self.weights]


def test_maddpg_fits_its_critic_and_then_moves_only_its_own_action():
    alg = gradient_steps(MADDPG(Player(), 1, [spaces.Box(-1, 1)] * 2, 0.9, 0.25, 1, 1))
    obs_n, act_n = [[[7.0]], [[2.0]]], [[[1.0]], [[-1.0]]]
    assert alg.predict(obs_n[1]).item() == approx(np.tanh(1))
    assert alg.learn(obs_n, act_n, [[0.0]]).item() == approx(0.01)  # Q is 0.1 - 0.2
    assert alg.model.weights.tolist() == approx([0.3, 0.0], abs=1e-6)
    # The critic now ignores this agent, so only the penalty on (mean * 2, log_std) moves it.
    assert alg.model.mean.item() == approx(0.5 - 1e-3 * 2 * 1 * 2 / 2)
    assert alg.Q(obs_n, act_n, use_target_model=True).item() == approx(0.15 - 0.15, abs=1e-6)
    alg = gradient_steps(MADDPG(Player(), 1, alg.act_space, 0.9, 0.25, 1, 1))
    alg.learn(obs_n, act_n, [-0.1])  # which the critic already gives
    assert alg.model.mean.item() == approx(0.5 + 0.2 * 2 * (1 - np.tanh(1) ** 2) - 2e-3)
    assert alg.sample([[1.0]], True).item() == approx(np.tanh(0.375 + alg.model.mean.item() / 4))


class Chooser(Player):
    def __init__(self):
        super().__init__()
        self.mean, self.weights = nn.Parameter(torch.zeros(2)), nn.Parameter(torch.zeros(4))

    def policy(self, obs):
        return self.mean.expand(len(obs), 2)


def test_maddpg_agents_each_learn_the_choice_that_pays_them():
    torch.manual_seed(0)
    agents = [MADDPG(Chooser(), i, [spaces.Discrete(2)] * 2, 0, 0.1, 0.1, 0.05) for i in range(2)]
    obs_n = [np.zeros((32, 1))] * 2
    for _ in range(60):
        act_n = [agent.sample(obs_n[0]) for agent in agents]
        for i, agent in enumerate(agents):
            agent.learn(obs_n, act_n, act_n[i][:, i] - act_n[1 - i][:, 0])
    assert all(agent.predict(obs_n[0])[0, i] > 0.9 for i, agent in enumerate(agents))


class Member(xrl.Model):
    """Its logits are log(1/4, 3/4), for each choice. Its value starts as its observation."""

    def __init__(self, choices=1):
        super().__init__()
        self.actor, self.critic, self.act_dim = nn.Module(), nn.Module(), [2] * choices
        self.actor.logits = nn.Parameter(tensor([0.25, 0.75] * choices).log())
        self.actor.multi_discrete, self.critic.v_out = choices > 1, nn.Linear(1, 1)
        self.critic.v_out.load_state_dict({"weight": torch.ones(1, 1), "bias": torch.zeros(1)})

    def policy(self, obs):
        return self.actor.logits.expand(len(obs), -1)

    def value(self, cent_obs):
        return self.critic.v_out(cent_obs)


@pytest.mark.parametrize("choices", [1, 2])
@pytest.mark.parametrize(("masks_values", "value_loss"), [(True, 2.32 / 2), (False, 10.82 / 3)])
def test_mappo_losses(choices, masks_values, value_loss):
    """The values 1, 2 and 0 are clipped to 0.2, 2 and 0, and their targets are 1, 4.5 and 9."""
    options = {"use_popart": False, "use_value_active_masks": masks_values}
    alg = MAPPO(Member(choices), 0.2, 1, 0.01, 0.1, huber_delta=1, **options)
    obs, actions = [[1.0], [2.0], [0.0]], np.repeat([[1], [0], [1]], choices, 1)
    old = np.full((3, choices), log(0.5))  # so the ratios are 1.5, 0.5 and 1.5
    found = alg.learn(obs, obs, actions, [0, 2, 0], [1, 4.5, 9], old, [2, 1, 5], [1, 1, 0])
    entropy = -0.25 * log(0.25) - 0.75 * log(0.75)
    expected = value_loss, -choices * (1.2 * 2 + 0.5 * 1) / 2, entropy
    assert [each.item() for each in found] == approx(expected)


def test_popart_scales_the_targets_keeps_the_values_and_is_saved():
    alg, obs = MAPPO(Member(), 0.2, 1, 0, initial_lr=0, huber_delta=10), [[1.0], [3.0]]
    values, actions, log_probs = alg.sample(obs, obs, deterministic=True)
    assert actions.tolist() == [[1], [1]] and exp(log_probs[0].item()) == approx(0.75)
    loss, _, _ = alg.learn(obs, obs, actions, values, [7, 13], log_probs, [0, 0])
    assert loss.item() == approx((2**2 + 2**2) / 4)  # the targets become -1 and 1
    loss, _, _ = alg.learn(obs, obs, actions, values, [15, 21], log_probs, [0, 0])
    # The four returns have a mean of 14 and a deviation of 5. The values still mean 13 and 19.
    assert loss.item() == approx((0.4**2 + 0.4**2) / 4, rel=1e-3)
    other = MAPPO(Member(), 0.2, 1, 0, 0, 10)
    other.load_state_dict(alg.state_dict())
    assert other.value_normalizer.normalize(np.array([9, 19])) == approx([-1, 1], rel=1e-3)
    restored = other.value_normalizer.denormalize(other.value(obs).numpy())
    assert restored.ravel() == approx([13, 19])


def test_mappo_learns_the_choices_that_pay_and_their_value():
    torch.manual_seed(0)
    alg, obs = MAPPO(Member(2), 0.2, 1, 0, 0.1, 10, max_grad_norm=10), np.zeros((64, 1))
    for _ in range(60):
        values, actions, log_probs = alg.sample(obs, obs)
        returns = 100.0 + (actions == tensor([0, 1])).sum(1)
        alg.learn(obs, obs, actions, values, returns, log_probs, losses.normalized(returns))
    values, actions, _ = alg.sample(obs, obs, deterministic=True)
    assert actions[0].tolist() == [0, 1]
    assert alg.value_normalizer.denormalize(values[0]).item() == approx(102, abs=0.3)


@pytest.mark.parametrize("is_continuous", [False, True])
def test_maenv_plays_as_mpe2_does_with_lists_by_agent(is_continuous):
    env, twin = (MAenv("simple_speaker_listener", is_continuous) for _ in range(2))
    assert (env.n, env.obs_shape_n, env.act_shape_n) == (2, [3, 11], [3, 5])
    vectors = [[-1, 0, 3], np.array([-1, 1, -1, 0, -1])]
    meant = [np.float32([0, 0.5, 1]), np.float32([0, 1, 0, 0.5, 0])] if is_continuous else [2, 1]
    env.seed(3)
    first = env.reset()
    twin.env.reset(seed=3)
    for step in range(1, 26):
        obs_n, reward_n, done_n, info_n = env.step(vectors)
        obs, rewards, *_ = twin.env.step(dict(zip(env.agents_name, meant, strict=True)))
        assert np.array_equal(obs_n[1], obs["listener_0"]) and reward_n == [*rewards.values()]
        assert done_n == [step == 25] * 2
    assert info_n[0]["TimeLimit.truncated"]
    with pytest.raises(RuntimeError, match="reset"):
        env.step(vectors)
    assert not np.array_equal(env.reset()[1], first[1])
    with pytest.raises(ValueError, match=r"lengths \[3, 5\], and got \[1, 1\]"):
        env.step([2, 1])


def test_unknown_scenario_is_refused_with_the_known_ones():
    with pytest.raises(ValueError, match="Choose from simple, simple_adversary"):
        MAenv("spread")


@pytest.mark.slow
def test_maddpg_example_runs(box):
    result = box.python(ROOT / "examples/maddpg.py", "--episodes", "13", "--eval_episodes", "1")
    assert "loss" in result.stdout + result.stderr and "Mean return: -" in result.stdout
