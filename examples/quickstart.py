"""Evolution strategies on CartPole: actors try noisy copies of a policy, and the best ones lead."""

import gymnasium as gym
import numpy as np
from rich.progress import Progress

import xrl

ACTORS, POPULATION, NOISE, STEP, GOAL = 4, 32, 0.2, 0.1, 475


@xrl.remote_class(n_cpu=0.25)  # each instance runs in a process of its own
class Rollout:
    def __init__(self, env_id):
        self.env = gym.make(env_id)

    def play(self, weights):
        obs, _ = self.env.reset()
        total, over = 0.0, False
        while not over:
            obs, reward, terminated, truncated, _ = self.env.step(int(weights @ obs > 0))
            total, over = total + reward, terminated or truncated
        return total


def returns(actors, policies):
    """Play one episode with each policy, on all the actors at once."""
    futures = [actors[i % ACTORS].play.future(weights) for i, weights in enumerate(policies)]
    return np.array(xrl.get(futures))


actors = xrl.spawn(Rollout, ACTORS, "CartPole-v1")
rng, weights, score = np.random.default_rng(), np.zeros(4), 0.0

with Progress() as progress:
    bar = progress.add_task("starting", total=GOAL)
    for generation in range(1, 301):
        noise = rng.standard_normal((POPULATION, 4))
        fitness = returns(actors, weights + NOISE * noise)
        advantage = (fitness - fitness.mean()) / (fitness.std() + 1e-8)
        weights += STEP / (POPULATION * NOISE) * advantage @ noise
        score = returns(actors, [weights] * 100).mean()
        progress.update(bar, completed=score, description=f"generation {generation}: {score:3.0f}")
        if score >= GOAL:
            break

print(f"Mean return over 100 episodes: {score:.0f}, after {generation} generations.")
if score < GOAL:
    raise SystemExit(f"That is short of {GOAL}.")
