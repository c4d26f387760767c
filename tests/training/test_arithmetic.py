"""The recipes' numbers, against the papers' formulas written out as plain loops."""

import copy
import itertools
import math
import statistics

import numpy as np
import pytest
import torch
from pytest import approx
from torch import nn

from tests.support import DEVICE
from tests.training.arithmetic_envs import Countdown, Invest, Target
from tests.training.helpers import score
from xrl.train import parts, recipes

#: One round in each iteration, in this process.
ROUND = {"num_workers": 0, "num_envs": 3, "rollout_length": 40, "steps_per_iteration": 1}
GAMMA = 0.9


class Linear(nn.Module):
    """Two logits and a value, for `Countdown`."""

    def __init__(self, observation_space, action_space):
        super().__init__()
        self.weight = nn.Parameter(0.3 * torch.randn(4, 3))

    def policy(self, obs):
        return obs @ self.weight[:, :2]

    def value(self, obs):
        return obs @ self.weight[:, 2]


def weights_of(trainer):
    """A copy of a model's only parameter, in double precision."""
    (weight,) = trainer.get_policy().model.parameters()
    return weight.detach().cpu().double().requires_grad_()


def recording(base):
    """A recipe that keeps each rollout, and each batch that it makes from one."""

    class Recording(base):
        rollouts, made = [], []

        def batches(self, rollout, steps):
            self.rollouts.append(rollout)
            for batch in super().batches(rollout, steps):
                self.made.append(batch)
                yield batch

    return Recording


class Step:
    """A step of `Countdown` as `Linear` sees it, from its observation and action alone."""

    def __init__(self, obs, action, weight):
        tag, time, length, terminates = self.key = tuple(obs.tolist())
        here = torch.tensor(self.key, dtype=torch.float64) @ weight
        there = torch.tensor([tag, time + 1, length, terminates], dtype=torch.float64) @ weight
        log_probs = here[:2] - here[:2].exp().sum().log()
        self.log_prob, self.entropy = log_probs[action], -(log_probs.exp() * log_probs).sum()
        self.value, self.reward, self.ends = here[2], tag + int(action), time + 1 == length
        self.is_terminal = self.ends and terminates == 1
        self.next_value = 0.0 if self.is_terminal else there[2].item()
        self.delta = self.reward + GAMMA * self.next_value - self.value.item()


def trajectories(rollout, weight):
    """The steps of each episode. Its tag tells it from the others."""
    steps = [Step(*row, weight) for row in zip(rollout.obs, rollout.action, strict=True)]
    found = [list(group) for _, group in itertools.groupby(steps, lambda step: step.key[0])]
    endings = {(each[-1].ends, each[-1].is_terminal) for each in found}
    assert {(True, True), (True, False)} <= endings, "both kinds of ending must be there"
    return found


@pytest.mark.parametrize(
    ("base", "gae_lambda"), [(recipes.PPO, 0.7), (recipes.PPO, 0), (recipes.A2C, 1)]
)
def test_gae_bootstraps_at_a_time_limit_and_at_the_end_of_a_rollout(make, base, gae_lambda):
    recipe = recording(base)
    config = {**ROUND, "gamma": GAMMA, "gae_lambda": gae_lambda, "batch_size": None}
    trainer, unfinished = make(recipe, Countdown, config, model=Linear), 0
    for _ in range(4):
        weight, expected = weights_of(trainer), {}
        trainer.train()
        for steps in trajectories(recipe.rollouts[-1], weight):
            unfinished += not steps[-1].ends
            for t, step in enumerate(steps):  # Schulman et al., 2016, equation 16
                terms = [(GAMMA * gae_lambda) ** k * s.delta for k, s in enumerate(steps[t:])]
                expected[step.key] = sum(terms), sum(terms) + step.value.item()
        batch = recipe.made[-1]
        keys = [tuple(obs) for obs in batch.obs.tolist()]
        assert sorted(keys) == sorted(expected) and len(keys) == 120
        assert batch.advantage.tolist() == approx([expected[key][0] for key in keys], abs=1e-4)
        assert batch.returns.tolist() == approx([expected[key][1] for key in keys], abs=1e-4)
    assert unfinished


def vtrace_targets(steps):
    """Espeholt et al., 2018, equation 1, with both weights cut at 1."""
    targets = []
    for s, step in enumerate(steps):
        target = step.value.item()
        for t in range(s, len(steps)):
            trace = math.prod(min(1, each.ratio.item()) for each in steps[s:t])
            target += GAMMA ** (t - s) * trace * min(1, steps[t].ratio.item()) * steps[t].delta
        targets.append(target)
    return targets


def test_appo_puts_vtrace_in_the_clipped_loss_when_log_probs_are_stale(make):
    seen = []

    class Stale(recording(recipes.APPO)):
        def columns(self, rollout):
            shift = np.resize(np.float32([0.6, -0.1, -0.7, 0.1, 0.3]), len(rollout.obs))
            return super().columns(rollout._replace(log_prob=rollout.log_prob + shift))

        def loss(self, batch):
            loss, stats = super().loss(batch)
            seen.append((stats, *torch.autograd.grad(loss, self.model.weight, retain_graph=True)))
            return loss, stats

    config = {**ROUND, "gamma": GAMMA, "epochs": 1, "sequence_length": 8, "clip": 0.2}
    trainer = make(Stale, Countdown, config | {"vf_coeff": 0.3, "entropy_coeff": 0.1}, model=Linear)
    weight = weights_of(trainer)
    trainer.train()
    (rollout,), (batch,), ((stats, gradient),) = Stale.rollouts, Stale.made, seen

    behaviour = dict(zip(map(tuple, batch.obs.tolist()), batch.log_prob.tolist(), strict=True))
    steps = [step for each in trajectories(rollout, weight) for step in each]
    # A trace stops at the end of its episode, and of its sequence of 8.
    for _, group in itertools.groupby(enumerate(steps), lambda s: (s[0] // 8, s[1].key[0])):
        piece = [step for _, step in group]
        for step in piece:
            step.ratio = (step.log_prob - behaviour[step.key]).exp()
        targets = vtrace_targets(piece)
        later = [*targets[1:], piece[-1].next_value]
        for step, target, next_target in zip(piece, targets, later, strict=True):
            step.target = target
            step.advantage = step.reward + GAMMA * next_target - step.value.item()
    advantages = [step.advantage for step in steps]
    mean, deviation = statistics.mean(advantages), statistics.stdev(advantages)
    policy_loss = value_loss = entropy = 0
    for step in steps:
        advantage = (step.advantage - mean) / deviation
        clipped = min(max(step.ratio, 0.8), 1.2)
        policy_loss -= min(step.ratio * advantage, clipped * advantage) / len(steps)
        value_loss += (step.value - step.target) ** 2 / 2 / len(steps)
        entropy += step.entropy / len(steps)

    assert min(step.ratio for step in steps) < 0.8 and max(step.ratio for step in steps) > 1.2
    expected = {"policy_loss": policy_loss, "value_loss": value_loss, "entropy": entropy}
    for name, value in expected.items():
        assert stats[name].item() == approx(value.item(), rel=1e-4, abs=1e-5), name
    (policy_loss + 0.3 * value_loss - 0.1 * entropy).backward()
    assert gradient.cpu().numpy() == approx(weight.grad.numpy(), rel=1e-4, abs=1e-5)


@pytest.mark.parametrize("limit", [0.05, 1e6])
def test_a3c_sends_the_gradient_of_its_loss_and_clips_what_it_applies(make, limit):
    sent = []

    class Plain(recording(recipes.A3C)):
        def setup(self):
            super().setup()
            self.optimizer = parts.SGD(self.net.parameters(), 0.1)  # Adam would hide the scale

        def after_update(self, batch, stats):
            sent.append(batch.gradient.cpu().numpy())

    config = {**ROUND, "gamma": GAMMA, "vf_coeff": 0.3, "entropy_coeff": 0.1}
    trainer = make(Plain, Countdown, {**config, "max_grad_norm": limit}, model=Linear)
    weight, loss = weights_of(trainer), 0
    result = trainer.train()
    for steps in trajectories(Plain.rollouts[0], weight):
        total = steps[-1].next_value
        for step in reversed(steps):  # Mnih et al., 2016, algorithm S3
            total = step.reward + GAMMA * total
            loss -= step.log_prob * (total - step.value.item()) + 0.1 * step.entropy
            loss += 0.3 * (total - step.value) ** 2 / 2
    (loss / 120).backward()
    gradient, norm = weight.grad.numpy(), weight.grad.norm().item()

    assert len(sent) == 1 and sent[0] == approx(gradient.ravel(), rel=1e-4, abs=1e-5)
    assert result["learner/gradient_norm"] == approx(norm, rel=1e-4) and norm > 0.05
    moved = (weights_of(trainer) - weight).detach().numpy()
    assert moved == approx(-0.1 * min(1, limit / norm) * gradient, rel=1e-3, abs=1e-6)


SEARCH = {"batch_size": 6, "sigma": 0.05, "lr": 0.02, "normalize_obs": False}


class Search:
    """ES or ARS on `Target`, with a model that notes the weights of each episode."""

    def __init__(self, make, base, config=(), env=Target):
        tried, directions = self.tried, self.directions = [], []

        class Noting(nn.Module):
            def __init__(self, observation_space, action_space):
                super().__init__()
                self.weight = nn.Parameter(torch.tensor([[0.1], [0.05]]))

            def policy(self, obs):
                tried.append(np.array(self.weight.flatten().tolist()))
                return obs @ self.weight, obs.new_ones(1)

        class Recording(base):
            def after_update(self, batch, stats):
                directions.append(batch.direction.cpu().numpy())

        config = {**SEARCH, "steps_per_iteration": 1, **dict(config)}
        self.trainer, self.env = make(Recording, env, config, model=Noting), env()

    def round(self):
        """Each direction's (noise, return with it added, return with it subtracted)."""
        self.tried.clear()
        before = self.weights()
        self.trainer.train()
        self.moved, trials = self.weights() - before, []
        for plus, minus in zip(self.tried[::2], self.tried[1::2], strict=True):
            assert (plus + minus) / 2 == approx(before, abs=1e-6)
            actions = [np.clip([w @ Target.obs], -1, 1) for w in (plus, minus)]
            returns = [self.env.step(action)[1] for action in actions]
            trials.append(((plus - before) / SEARCH["sigma"], *returns))
        assert len(trials) == SEARCH["batch_size"]
        return trials

    def weights(self):
        return weights_of(self.trainer).detach().numpy().ravel()


class Coarse(Target):
    """Many episodes have equal returns."""

    def step(self, action):
        return self.obs, float(np.floor(action[0] / 0.15)), True, False, {}


class Flat(Target):
    def step(self, action):
        return self.obs, 1.0, True, False, {}


@pytest.mark.parametrize("env", [Target, Coarse])
def test_es_takes_an_adam_step_along_the_noise_weighted_by_centred_ranks(make, env):
    search, mean, square = Search(make, recipes.ES, env=env), 0, 0
    for count in (1, 2, 3):
        trials, direction = search.round(), 0
        returns = [each for _, *pair in trials for each in pair]
        assert (len(set(returns)) < 12) == (env is Coarse)
        for noise, *pair in trials:
            for sign, own in zip((1, -1), pair, strict=True):
                rank = statistics.mean(i for i, each in enumerate(sorted(returns)) if each == own)
                direction += ((rank + 0.5) / 12 - 0.5) * sign * noise / 12
        assert search.directions[-1] == approx(direction, abs=1e-5)
        mean, square = 0.9 * mean + 0.1 * direction, 0.999 * square + 0.001 * direction**2
        step = mean / (1 - 0.9**count) / (np.sqrt(square / (1 - 0.999**count)) + 1e-8)
        assert search.moved == approx(SEARCH["lr"] * step, abs=1e-5)


@pytest.mark.parametrize(("top_fraction", "used"), [(0.5, 3), (1, 6), (0.01, 1)])
def test_ars_steps_along_the_best_directions_over_their_deviation(make, top_fraction, used):
    search = Search(make, recipes.ARS, {"top_fraction": top_fraction})
    for _ in range(3):  # Mania et al., 2018, algorithm 2
        best = sorted(search.round(), key=lambda trial: max(trial[1:]))[-used:]
        deviation = statistics.pstdev(each for _, *pair in best for each in pair)
        total = sum((plus - minus) * noise for noise, plus, minus in best)
        assert search.moved == approx(SEARCH["lr"] / (used * deviation) * total, abs=1e-5)


@pytest.mark.parametrize("base", [recipes.ES, recipes.ARS])
def test_equal_returns_leave_the_weights_as_they_were(make, base):
    search = Search(make, base, env=Flat)
    search.round()
    assert not search.moved.any()


@pytest.mark.parametrize("limit", [None, 0.5])
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("SGD", {}),
        ("Adam", {}),
        ("Adam", {"betas": (0.5, 0.8), "eps": 0.01}),
        ("RMSprop", {}),
        ("RMSprop", {"alpha": 0.8, "eps": 0.01}),
    ],
)
def test_optimizer_takes_torchs_steps_also_after_its_state_is_loaded(name, settings, limit):
    generator = torch.Generator().manual_seed(0)
    start = [torch.randn(shape, generator=generator) for shape in [(3, 2), (2,), ()]]
    ours, theirs = ([nn.Parameter(w.to(DEVICE, copy=True)) for w in start] for _ in range(2))
    rate = torch.tensor(0.05, device=DEVICE)
    optimizer = getattr(parts, name)(ours, rate, **settings)
    reference = getattr(torch.optim, name)(theirs, 0.05, **settings)

    def loss(weights, inputs, scale):
        return scale * ((inputs @ weights[0] + weights[1]).tanh() - weights[2]).square().mean()

    norms = []
    for step, scale in enumerate([5, 0.01, 1] * 4):
        if step == 4:  # as a schedule does
            rate.fill_(0.02)
            reference.param_groups[0]["lr"] = 0.02
        if step == 7:
            saved = copy.deepcopy(optimizer.state_dict())
            optimizer = getattr(parts, name)(ours, rate, **settings)
            optimizer.load_state_dict(saved)
        inputs = torch.randn(5, 3, generator=generator).to(DEVICE)
        optimizer.apply_gradient(optimizer.gradient(loss(ours, inputs, scale)), limit)
        reference.zero_grad()
        loss(theirs, inputs, scale).backward()
        norms.append(nn.utils.clip_grad_norm_(theirs, limit or math.inf))
        reference.step()
        torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-5)
    assert min(norms) < 0.5 < max(norms)


@pytest.mark.parametrize(
    ("name", "settings"), [("Adam", {"betas": (0.6, 0.6)}), ("RMSprop", {"alpha": 0.6})]
)
def test_averages_of_a_vanished_gradient_end_at_zero_and_are_never_subnormal(name, settings):
    optimizer = getattr(parts, name)([nn.Parameter(torch.ones(2, device=DEVICE))], 0.1, **settings)
    for step in range(220):
        optimizer.apply_gradient(torch.full([2], float(step == 0), device=DEVICE), None)
        averages = torch.cat(
            [value for each in optimizer.state.values() for value in each.values()]
        )
        assert not ((averages > 0) & (averages < torch.finfo().tiny)).any()
    assert not averages.any()


@pytest.mark.parametrize("algo", ["ddpg", "td3", "sac"])
@pytest.mark.slow
def test_continuous_control_gives_up_a_reward_for_a_larger_one_later(make, algo):
    config = {"gamma": 0.9, "tau": 0.2, "batch_size": 32, "learning_starts": 200}
    config |= {"lr": [(400, 0.01), (500, 0.001)], "model_config": {"hidden": [32]}}
    trainer = make(algo, Invest, config)
    # A lucky actor would prove nothing, so it starts as the greedy one.
    model = trainer.get_policy().model
    with torch.no_grad():
        *_, weight, bias = model.get_actor_params()
        weight.zero_(), bias[:1].fill_(-0.5)
    assert score(trainer, 1) < -0.9
    trainer.fit(500)
    assert score(trainer, 1) > -0.4
