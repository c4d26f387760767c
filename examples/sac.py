"""SAC on Pendulum: remote actors step the envs while this process learns."""

import gymnasium as gym
import numpy as np
import torch
from rich.progress import Progress
from torch import nn

import xrl
from xrl.env import ActionMappingWrapper, VectorEnv
from xrl.utils import ReplayMemory

ENV, GOAL, MAX_STEPS, WARM_UP, ACTORS, OBS, ACT = "Pendulum-v1", -200, 20_000, 1000, 4, 3, 1


def mlp(inputs, outputs):
    layers = nn.Linear(inputs, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU()
    return nn.Sequential(*layers, nn.Linear(64, outputs))


class ActorCritic(xrl.Model):
    def __init__(self):
        super().__init__()
        self.actor = mlp(OBS, 2 * ACT)
        self.critics = nn.ModuleList([mlp(OBS + ACT, 1), mlp(OBS + ACT, 1)])

    def policy(self, obs):
        mean, log_std = self.actor(obs).chunk(2, -1)
        return mean, log_std.clamp(-20, 2)

    def value(self, obs, action):
        return tuple(critic(torch.cat([obs, action], -1)) for critic in self.critics)

    def get_actor_params(self):
        return self.actor.parameters()

    def get_critic_params(self):
        return self.critics.parameters()


@xrl.remote_class(n_cpu=0.25, wait=False)
class RemoteEnv:
    def __init__(self):
        self.env = ActionMappingWrapper(gym.make(ENV))

    def reset(self):
        return self.env.reset()

    def step(self, action):
        """Also gives the observation to act on next, which after an end is a new episode's."""
        next_obs, reward, done, info = self.env.step(action)
        terminal = done and not info["TimeLimit.truncated"]  # a time limit still bootstraps
        return reward, next_obs, terminal, self.env.reset() if done else next_obs


def evaluate(alg):
    envs = VectorEnv(ActionMappingWrapper(gym.make(ENV)) for _ in range(100))
    obs, total, dones = envs.reset(), 0.0, [False]
    while not any(dones):  # all episodes have the same length
        obs, rewards, dones, _ = envs.step(alg.predict(np.array(obs)).numpy())
        total += np.mean(rewards)
    return total


torch.set_num_threads(1)  # more only slow a network this small
alg = xrl.algorithms.SAC(
    ActorCritic(), gamma=0.98, tau=0.02, alpha=0.2, actor_lr=2e-3, critic_lr=2e-3, learn_alpha=True
)
memory, actors = ReplayMemory(MAX_STEPS, OBS, ACT), xrl.spawn(RemoteEnv, ACTORS)
obs = np.array(xrl.get([actor.reset() for actor in actors]))

with Progress() as progress:
    bar = progress.add_task("starting", total=MAX_STEPS)
    for step in range(ACTORS, MAX_STEPS + 1, ACTORS):
        with torch.no_grad():
            actions = alg.sample(obs)[0].numpy()
        futures = [actor.step(action) for actor, action in zip(actors, actions, strict=True)]
        for _ in range(ACTORS if step > WARM_UP else 0):
            alg.learn(*memory.sample_batch(128))
        reward, next_obs, terminal, new_obs = map(np.array, zip(*xrl.get(futures), strict=True))
        memory.extend(obs, actions, reward, next_obs, terminal)
        obs = new_obs

        progress.update(bar, completed=step)
        if step % 1000 == 0:
            score = evaluate(alg)
            progress.update(bar, description=f"step {step}: {score:5.0f}")
            if score >= GOAL:
                break

print(f"Mean return over 100 episodes: {score:.0f}, after {step} steps.")
if score < GOAL:
    raise SystemExit(f"That is short of {GOAL}.")
