"""A2C on CartPole: remote actors play with the latest weights, and this process learns."""

import gymnasium as gym
import numpy as np
import torch
from rich.progress import Progress
from torch import nn

import xrl

ACTORS, ENVS, STEPS, GAMMA, LAMBDA, GOAL = 2, 8, 16, 0.98, 0.95, 475
CONFIG = {"vf_loss_coeff": 0.5, "learning_rate": 0.002}
torch.set_num_threads(1)  # more only slow so small a network


class ActorCritic(xrl.Model):
    def __init__(self):
        super().__init__()
        self.actor = nn.Sequential(nn.Linear(4, 64), nn.Tanh(), nn.Linear(64, 2))
        self.critic = nn.Sequential(nn.Linear(4, 64), nn.ReLU(), nn.Linear(64, 1))

    def policy(self, obs):
        return self.actor(obs)

    def value(self, obs):
        return 10 * self.critic(obs).squeeze(1)  # values reach 50, which is far for small steps

    def policy_and_value(self, obs):
        return self.policy(obs), self.value(obs)


@xrl.remote_class(n_cpu=0.5)
class Rollout:
    def __init__(self, env_id):
        self.alg = xrl.algorithms.A2C(ActorCritic(), CONFIG)
        self.envs = [gym.make(env_id) for _ in range(ENVS)]
        self.obs = np.array([env.reset()[0] for env in self.envs])

    def run(self, weights):
        """Step each env STEPS times. Gives obs, actions, advantages and value targets."""
        self.alg.set_weights(weights)
        steps = []
        for _ in range(STEPS):
            obs = self.obs
            actions, values = (x.numpy() for x in self.alg.sample(obs))
            results = [env.step(a)[:4] for env, a in zip(self.envs, actions, strict=True)]
            self.obs, rewards, terminated, truncated = map(np.array, zip(*results, strict=True))
            # A time limit is not the end of the pole's value, so only a fall stops the bootstrap.
            errors = rewards + GAMMA * ~terminated * self.alg.value(self.obs).numpy() - values
            steps.append((obs, actions, values, errors, terminated | truncated))
            for i in np.flatnonzero(terminated | truncated):
                self.obs[i] = self.envs[i].reset()[0]
        obs, actions, values, advantages, over = map(np.array, zip(*steps, strict=True))
        for t in reversed(range(STEPS - 1)):  # generalized advantage estimation
            advantages[t] += GAMMA * LAMBDA * ~over[t] * advantages[t + 1]
        return [np.concatenate(x) for x in (obs, actions, advantages, advantages + values)]


def evaluate(alg, episodes=100):
    envs = gym.make_vec("CartPole-v1", episodes)
    obs, _ = envs.reset()
    total, playing = 0.0, np.ones(episodes, bool)
    while playing.any():
        obs, rewards, terminated, truncated, _ = envs.step(alg.predict(obs).numpy())
        total, playing = total + rewards[playing].sum(), playing & ~terminated & ~truncated
    return total / episodes


alg = xrl.algorithms.A2C(ActorCritic(), CONFIG)
actors = xrl.spawn(Rollout, ACTORS, "CartPole-v1")

with Progress() as progress:
    bar = progress.add_task("starting", total=GOAL)
    for update in range(1, 2001):
        weights = xrl.put(alg.get_weights())
        rollouts = xrl.get([actor.run.future(weights) for actor in actors])
        batch = map(np.concatenate, zip(*rollouts, strict=True))
        alg.learn(*batch, lr=CONFIG["learning_rate"], entropy_coeff=-0.01)
        if update % 20 == 0:
            score, steps = evaluate(alg), update * ACTORS * ENVS * STEPS
            progress.update(bar, completed=score, description=f"{steps:,} steps: {score:3.0f}")
            if score >= GOAL:
                break

print(f"Mean return over 100 episodes: {score:.0f}, after {steps:,} steps.")
if score < GOAL:
    raise SystemExit(f"That is short of {GOAL}.")
