"""QMIX on PettingZoo's simple_spread, where a team learns to cover landmarks.

Remote runners play episodes with weights shared by `xrl.put`.
In xrl's folder, `pip install '.[torch,pettingzoo]'` gives what this needs.
"""

import numpy as np
import torch
from mpe2.simple_spread import simple_spread
from rich.progress import Progress
from torch import nn

import xrl
from xrl.utils import EpisodeMemory

RUNNERS, MAX_EPISODES, AGENTS, OBS, ACTIONS, WIDTH, MIX = 2, 5000, 2, 12, 5, 64, 32


class AgentNetwork(xrl.Model):
    """Each agent sees the whole field, so its hidden state passes through unused."""

    def __init__(self):
        super().__init__()
        layers = nn.Linear(OBS, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH), nn.ReLU()
        self.q = nn.Sequential(*layers, nn.Linear(WIDTH, ACTIONS))

    def init_hidden(self):
        return torch.zeros(1, 1)

    def forward(self, obs, hidden):
        return self.q(obs), hidden


class Mixer(xrl.Model):
    """The state sets the weights. None is negative, so an agent's best action is the team's."""

    def __init__(self):
        super().__init__()
        self.n_agents, state = AGENTS, AGENTS * OBS
        self.w1, self.b1 = nn.Linear(state, AGENTS * MIX), nn.Linear(state, MIX)
        self.w2 = nn.Linear(state, MIX)
        self.b2 = nn.Sequential(nn.Linear(state, MIX), nn.ReLU(), nn.Linear(MIX, 1))

    def forward(self, q, state):
        w1 = self.w1(state).abs().unflatten(-1, (AGENTS, MIX))
        hidden = nn.functional.elu((q[..., None] * w1).sum(-2) + self.b1(state))
        return (hidden * self.w2(state).abs()).sum(-1, keepdim=True) + self.b2(state)


@xrl.remote_class(n_cpu=0.5, wait=False)
class Runner:
    def __init__(self):
        self.env = simple_spread.parallel_env(N=AGENTS)
        self.network, self.rng = AgentNetwork(), np.random.default_rng()

    @torch.no_grad()
    def play(self, weights, epsilon):
        """One episode, as the arguments of `EpisodeMemory.append`."""
        self.network.set_weights(weights)
        seen, _ = self.env.reset()
        team, hidden = self.env.possible_agents, self.network.init_hidden()
        obs, steps = [np.stack([seen[name] for name in team])], []
        while self.env.agents:
            q, hidden = self.network(torch.from_numpy(obs[-1]), hidden)
            explore, random = self.rng.random(AGENTS) < epsilon, self.rng.choice(ACTIONS, AGENTS)
            actions = np.where(explore, random, q.argmax(1).numpy())
            seen, rewards, terminated, _, _ = self.env.step(dict(zip(team, actions, strict=True)))
            obs.append(np.stack([seen[name] for name in team]))
            steps.append((actions, np.mean([*rewards.values()]), all(terminated.values())))
        actions, reward, terminated = map(np.array, zip(*steps, strict=True))
        return {
            "state": np.reshape(obs, (len(obs), -1)),
            "actions": actions,
            "reward": reward,
            "terminated": terminated,
            "obs": np.array(obs),
            "available_actions": np.ones((len(obs), AGENTS, ACTIONS)),
        }


def evaluate(weights, epsilon, episodes):
    futures = [runners[i % RUNNERS].play(weights, epsilon) for i in range(episodes)]
    return np.mean([episode["reward"].sum() for episode in xrl.get(futures)])


torch.set_num_threads(1)  # more only slow a network this small
alg = xrl.algorithms.QMIX(AgentNetwork(), Mixer(), gamma=0.8, lr=2e-3, clip_grad_norm=10)
memory, runners = EpisodeMemory(2000), xrl.spawn(Runner, RUNNERS)
weights = xrl.put(alg.agent_model.get_weights())
chance = evaluate(weights, epsilon=1, episodes=300)
goal = 0.7 * chance  # returns are penalties, so this is 30% better
print(f"A random team gets {chance:.1f}. The goal is {goal:.1f}.")
playing = {runner.play(weights, 1): runner for runner in runners}

with Progress() as progress:
    bar = progress.add_task("starting", total=MAX_EPISODES)
    for episodes in range(1, MAX_EPISODES + 1):
        done, _ = xrl.wait(list(playing))
        memory.append(**done[0].get())
        runner = playing.pop(done[0])
        playing[runner.play(weights, max(0.2, 1 - episodes / 300))] = runner

        if len(memory) >= 32:
            alg.learn(*memory.sample_batch(32))
        if episodes % 10 == 0:
            weights = xrl.put(alg.agent_model.get_weights())
            alg.sync_target()
        progress.update(bar, completed=episodes)
        if episodes % 250 == 0:
            score = evaluate(weights, epsilon=0, episodes=100)
            progress.update(bar, description=f"episode {episodes}: {score:.1f}")
            if score >= goal:
                break

print(f"Mean return over 100 episodes: {score:.1f}, after {episodes} episodes.")
if score < goal:
    raise SystemExit(f"That is short of {goal:.1f}.")
