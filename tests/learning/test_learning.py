"""Each algorithm learns a tiny task, on which a time limit taken for a terminal state fails.

There are two states, drawn at random, and every step hits the time limit. With discrete actions,
action i stays in state i for a reward of 1, and the other quits for 1.5. Staying is worth
1 / (1 - GAMMA) = 2.5, but only to a learner that bootstraps. With continuous actions the reward
is 1 at the action 0.5 in one state and -0.5 in the other, and a state is again worth 2.5.
"""

import pytest
import torch
from pytest import approx

import xrl
from tests.learning.models import GAMMA, build
from xrl.utils.rl_utils import calc_gae

pytestmark = pytest.mark.slow

STATES, BEST, BATCH = torch.eye(2), torch.tensor([[0.5], [-0.5]]), 128


def observe():
    return STATES[torch.randint(2, (BATCH,))]


def step(obs, action):
    """(reward, next_obs, terminal)."""
    if action.is_floating_point():
        reward = 1 - (action - obs @ BEST).square().squeeze(1)
        return reward, observe(), torch.zeros(BATCH, dtype=torch.bool)
    quits = action != obs.argmax(1)
    return 1 + 0.5 * quits, observe(), quits


def q_learning(name, limit_is_terminal=False):
    agent = xrl.Agent(build(name))
    for update in range(150):
        obs, action = observe(), torch.randint(2, (BATCH,))
        reward, next_obs, terminal = step(obs, action)
        agent.alg.learn(obs, action, reward, next_obs, terminal | limit_is_terminal)
        if update % 5 == 0:
            agent.alg.sync_target()
    agent.eval()
    return agent.alg.predict(STATES).flatten().tolist()


@pytest.mark.parametrize("name", ["dqn", "ddqn", "rainbow"])
def test_q_learning_finds_the_true_values(name):
    assert q_learning(name) == approx([2.5, 1.5, 1.5, 2.5], abs=0.15)


def test_the_probe_catches_a_time_limit_taken_for_terminal():
    assert q_learning("dqn", limit_is_terminal=True) == approx([1, 1.5, 1.5, 1], abs=0.15)


@pytest.mark.parametrize("name", ["ddpg", "td3", "sac", "sac_learned"])
def test_continuous_control_finds_the_best_action_and_its_value(name):
    alg = build(name)
    for _ in range(250):
        obs, action = observe(), torch.rand(BATCH, 1) * 2 - 1
        alg.learn(obs, action, *step(obs, action))
    torch.testing.assert_close(alg.predict(STATES), BEST, atol=0.2, rtol=0)
    for q in alg.model.value(STATES, BEST):
        assert q.mean().item() == approx(2.5, abs=0.3)


def test_policy_gradient_finds_the_larger_reward():
    alg = build("pg")  # it never bootstraps, so here quitting is best
    for _ in range(80):
        obs = observe()
        action = torch.multinomial(alg.predict(obs), 1).squeeze(1)
        alg.learn(obs, action, step(obs, action)[0] - 1)
    assert alg.predict(STATES).diagonal().max() < 0.1


def advantages_and_returns(alg, obs, action):
    reward, next_obs, terminal = step(obs, action)
    value, next_value = alg.value(obs).flatten(), alg.value(next_obs).flatten() * ~terminal
    advantages = calc_gae(reward[None].numpy(), value[None].numpy(), next_value.numpy(), GAMMA, 1)
    return advantages[0], advantages[0] + value.numpy()


def assert_stays(alg):
    assert alg.predict(STATES).tolist() == [0, 1]
    assert alg.value(STATES).flatten().tolist() == approx([2.5, 2.5], abs=0.25)


def test_a2c_learns_to_stay():
    alg = build("a2c")
    for _ in range(200):
        obs = observe()
        action, _ = alg.sample(obs)
        alg.learn(obs, action, *advantages_and_returns(alg, obs, action), 0.01, -0.1)
    assert_stays(alg)


def train_ppo(name):
    alg = build(name)
    for _ in range(80):
        obs = observe()
        value, action, log_prob, _ = alg.sample(obs)
        advantages, returns = advantages_and_returns(alg, obs, action)
        for _ in range(2):
            alg.learn(obs, action, value, returns, log_prob, advantages)
    return alg


def test_ppo_learns_to_stay():
    assert_stays(train_ppo("ppo"))


def test_continuous_ppo_finds_the_best_action_and_its_value():
    alg = train_ppo("ppo_continuous")
    torch.testing.assert_close(alg.predict(STATES), BEST, atol=0.2, rtol=0)
    assert alg.value(STATES).flatten().tolist() == approx([2.5, 2.5], abs=0.3)


def test_impala_learns_to_stay_from_a_stale_actor():
    alg, actor = build("impala"), build("impala")
    for update in range(200):
        if update % 5 == 0:
            actor.set_weights(alg.get_weights())
        obs = observe()
        action, log_prob = actor.sample(obs)
        reward, next_obs, terminal = step(obs, action)
        batch = obs, action, reward, next_obs, terminal, ~terminal, log_prob
        alg.learn(*(x.unflatten(0, (4, -1)) for x in batch))
    assert_stays(alg)


def two_step_game(actions):
    """The QMIX paper's game for actions [B, 2 steps, 2 agents]: (state, obs, reward)."""
    second = 1 + actions[:, 0, 0]
    state = torch.eye(3)[torch.stack([0 * second, second], 1)]
    ids = torch.eye(2).expand(len(actions), 2, 2, 2)
    obs = torch.cat([state[:, :, None].expand(-1, -1, 2, -1), ids], 3)
    payoff = torch.tensor([[0.0, 1], [1, 8]])[actions[:, 1, 0], actions[:, 1, 1]]
    return state, obs, torch.stack([0 * payoff, torch.where(second == 1, 7, payoff)], 1)


def test_qmix_reaches_8_in_the_two_step_game():
    alg = build("qmix")
    terminal = torch.tensor([0, 1]).expand(64, 2)
    for update in range(400):
        actions = torch.randint(2, (64, 2, 2))
        state, obs, reward = two_step_game(actions)
        alg.learn(state, actions, reward, terminal, obs, torch.ones(64, 2, 2, 2), 0 * terminal)
        if update % 10 == 0:
            alg.sync_target()
    alg._init_hidden_states(1)
    actions = torch.zeros(1, 2, 2, dtype=torch.long)
    for t in range(2):
        obs = two_step_game(actions)[1][0, t]
        q, alg.hidden_states = alg.predict_local_q(obs, alg.hidden_states)
        actions[0, t] = q.argmax(1)
    assert two_step_game(actions)[2].sum() == 8


def test_qmix_bootstraps_at_a_time_limit():
    alg = build("qmix")
    alg.gamma = GAMMA
    state, obs, available = torch.ones(32, 2, 3), torch.ones(32, 2, 2, 5), torch.ones(32, 2, 2, 2)
    alg.agent_model.cell.register_forward_pre_hook(lambda _, args: (args[0], 0 * args[1]))
    alg.target_agent_model.cell.register_forward_pre_hook(lambda _, args: (args[0], 0 * args[1]))
    for update in range(120):
        alg.optimizer.param_groups[0]["lr"] = 0.003 * (1 - update / 120)
        actions, never = torch.randint(2, (32, 1, 2)), torch.zeros(32, 1, 1)
        alg.learn(state, actions, never + 1, never, obs, available, never)
        alg.sync_target()
    q, _ = alg.predict_local_q(obs[0, 0], torch.zeros(2, 16))
    assert alg.qmixer_model(q.amax(1), state[0, 0]).item() == approx(2.5, abs=0.25)
