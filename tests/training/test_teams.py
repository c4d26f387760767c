"""The recipes in which each agent acts on what it sees, and critics see everything."""

import math

import numpy as np
import pytest
import torch
from gymnasium import spaces
from pytest import approx
from torch import nn

from tests.training import envs
from tests.training.helpers import SMALL
from tests.training.pair_envs import Pair
from tests.training.test_arithmetic import recording
from xrl.train import load_policy, recipes

QUICK = {
    "mappo": {**SMALL, "rollout_length": 16, "batch_size": 64, "epochs": 4, "lr": 0.01},
    "maddpg": {**SMALL, "learning_starts": 200, "updates_per_step": 0.125, "lr": 0.01},
}
NARROW = {"model_config.hidden": [32], "gamma": 0.5}


class Masked(Pair):
    """`a` makes two choices. `b` may not take the cue, and is paid for the option after it."""

    def observation_space(self, agent):
        own = spaces.Dict(observation=spaces.Discrete(3), action_mask=spaces.MultiBinary(3))
        return own if agent == "b" else spaces.Box(0, 2, (1,))

    def action_space(self, agent):
        return spaces.Discrete(3, start=1) if agent == "b" else spaces.MultiDiscrete([2, 4])

    def observe(self):
        mask = np.arange(3) != self.cue
        return {"a": [self.cue], "b": {"observation": self.cue, "action_mask": mask}}

    def pay(self, actions):
        assert actions["b"] != self.cue + 1, "a forbidden action"
        return {"a": np.mean(actions["a"] == [1, 2]), "b": actions["b"] == (self.cue + 1) % 3 + 1}


@pytest.mark.slow
@pytest.mark.parametrize(("env", "goal"), [(Pair, 1.7), (Masked, 2)])
@pytest.mark.parametrize("algo", QUICK)
def test_agents_with_different_spaces_each_learn_their_part(make, algo, env, goal):
    trainer = make(algo, env, {**QUICK[algo], **NARROW, "steps_per_iteration": 200})
    assert any(
        trainer.train()["episode_reward_mean"] > 0.7 * goal
        and trainer.evaluate()["episode_reward_mean"] >= goal
        for _ in range(40)
    )


@pytest.mark.parametrize("algo", QUICK)
def test_loaded_agent_acts_on_its_own_observation_alone(make, tmp_path, algo):
    trainer = make(algo, Pair, SMALL)
    policy = load_policy(trainer.save(tmp_path / "saved"))
    first = trainer.compute_action({"a": 0, "b": 0})
    assert all(Pair().action_space(agent).contains(first[agent]) for agent in "ab")
    assert policy.act({"a": 0, "b": 1})[0]["a"] == first["a"] != policy.act({"a": 1})[0]["a"]
    assert policy.act({"b": 0}) == ({"b": first["b"]}, None)


class Tables(nn.Module):
    """For `Opposites`, whose state has 3 numbers and 2 for who is playing."""

    def __init__(self, observation_space, action_space):
        super().__init__()
        self.actors = nn.ModuleList(nn.Linear(3, own.n, bias=False) for own in action_space)
        self.critic = nn.Linear(5, 1, bias=False)


def test_mappo_clips_each_agents_own_ratio_and_leaves_out_one_that_has_left(make):
    recipe, config = recording(recipes.MAPPO), {"normalize_reward": False, "gamma": 0.9}
    config |= {"num_envs": 1, "rollout_length": 8, "epochs": 1, "gae_lambda": 1, "lr": 0}
    trainer = make(recipe, envs.Opposites, {**SMALL, **config}, model=Tables)
    model = trainer.get_policy().model
    old = [actor.weight.detach().softmax(0).tolist() for actor in model.actors]
    trainer.train()
    (rollout,), (batch,) = recipe.rollouts, recipe.made
    for actor in model.actors:
        actor.weight.data[0] += 1
    new = [actor.weight.detach().softmax(0).tolist() for actor in model.actors]
    w = model.critic.weight.detach().flatten().tolist()
    values, rows = [w[0] + w[3] + w[4], w[1] + w[4]], []
    for (a, b), (_, later) in rollout.action.reshape(4, 2, 2).tolist():
        returns = [(a + 1 - b) / 2 + 0.9 * (1 - later), 1 - later]
        rows += [(returns[0] - values[0], 0, {0: a, 1: b}), (returns[1] - values[1], 1, {1: later})]
    errors = np.array([error for error, _, _ in rows])
    surrogate = entropy = 0
    for error, stage, actions in rows:
        advantage = (error - errors.mean()) / errors.std(ddof=1)
        surrogate += advantage * (2 - len(actions))  # a constant, for an agent that has left
        for agent, action in actions.items():
            ratio = new[agent][action][stage] / old[agent][action][stage]
            surrogate += min(ratio * advantage, np.clip(ratio, 0.8, 1.2) * advantage)
            entropy -= sum(p[stage] * math.log(p[stage]) for p in new[agent])
    loss, _ = trainer._training.recipes["default"].loss(batch)
    expected = -surrogate / 16 + 0.5 * np.mean(errors**2) / 2 - 0.01 * entropy / 16
    assert loss.item() == approx(expected, abs=1e-5)


class Sliders(Pair):
    def action_space(self, agent):
        return spaces.Box(-1, 1, (1,))

    def pay(self, actions):
        return {"a": actions["a"][0] + self.cue, "b": -2 * actions["b"][0]}


class Lines(nn.Module):
    """For `Sliders`: a critic takes two one-hot cues, who is playing, and two actions."""

    def __init__(self, observation_space, action_space):
        super().__init__()
        self.actors = nn.ModuleList(nn.Linear(3, 1, bias=False) for _ in action_space)
        self.critics = nn.ModuleList(nn.Linear(10, 1, bias=False) for _ in action_space)


def test_maddpg_values_each_agents_own_reward_and_changes_only_its_own_action(make):
    recipe, config = recording(recipes.MADDPG), {"learning_starts": 0, "updates_per_step": 1 / 32}
    config |= {"gamma": 0.9, "reward_scale": 3, "output_penalty": 0.1, "lr": 0, "action_noise": 1}
    trainer = make(recipe, Sliders, {**SMALL, **config}, model=Lines)
    trainer.train()
    own, (batch,) = trainer._training.recipes["default"], recipe.made
    old = [weight.detach().flatten().tolist() for weight in own.model.parameters()]
    for weight in own.model.parameters():  # so that the targets differ
        weight.data *= 2

    def value(agent, cue, actions):
        w = old[2 + agent]
        return w[cue] + w[3 + cue] + w[6] + w[7] + w[8] * actions[0] + w[9] * actions[1]

    critic = actor = 0
    cues = own.net.model_input(batch.obs)["obs"][0].argmax(1).tolist()
    for cue, played, goes_on in zip(cues, batch.action.tolist(), batch.discount > 0, strict=True):
        following = [math.tanh(old[agent][cue]) for agent in range(2)]
        for agent, reward in enumerate([played[0] + cue, -2 * played[1]]):
            target = 3 * reward + 0.9 * bool(goes_on) * value(agent, cue, following)
            critic += (2 * value(agent, cue, played) - target) ** 2 / 64
            output, changed = 2 * old[agent][cue], [*played]
            changed[agent] = math.tanh(output)
            actor += (0.1 * output**2 - 2 * value(agent, cue, changed)) / 64
    assert own.critic_loss(batch).item() == approx(critic, rel=1e-4)
    assert own.actor_loss(batch).item() == approx(actor, abs=1e-5)


def test_maddpg_explores_by_its_softmax_once_random_play_is_over(make):
    trainer = make("maddpg", envs.TwoStep, {"learning_starts": 0, "model_config.hidden": []})
    policy = trainer.get_policy()
    policy.model.actors[0][0].weight.data[:] = 0
    policy.model.actors[0][0].bias.data[:] = torch.tensor([0.2, 0.8]).log()
    torch.manual_seed(0)
    draws = [policy.act({"a": 0}, explore=True)[0]["a"] for _ in range(400)]
    assert np.mean(draws) == approx(0.8, abs=0.07)


class Unbounded(Sliders):
    def action_space(self, agent):
        return spaces.Box(-np.inf, np.inf, (1,))


class MaskBesideBox(Masked):
    action_space = Pair.action_space


@pytest.mark.parametrize(
    ("algo", "env", "config", "message"),
    [
        ("mappo", envs.Cue, {}, "parallel PettingZoo env"),
        ("maddpg", envs.Nim, {}, "agents that take turns"),
        ("mappo", Pair, {"model_config.lstm": 4}, "mappo has no LSTM"),
        ("mappo", MaskBesideBox, {}, "takes no action_mask"),
        ("maddpg", Unbounded, {}, "needs bounded actions"),
        ("maddpg", Pair, {"normalize_reward": True}, "Use reward_scale"),
        ("maddpg", Pair, {"her": True}, "her=True"),
        ("qmix", Pair, {}, "needs Discrete actions, and 'a' has Box"),
    ],
)
def test_what_a_team_cannot_do_is_refused(make, algo, env, config, message):
    with pytest.raises(ValueError, match=message):
        make(algo, env, config)


@pytest.mark.learning
def test_pilot_that_trained_against_a_rival_survives_a_dead_rotor(shared_box):
    """Plain DDPG gets 21 to 25 of 40, as `benchmarks/evidence/teams.py` shows."""
    from examples import rival

    assert rival.worst_score(rival.train_with_rival()) > 28
