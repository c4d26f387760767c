"""The cross-entropy method on Acrobot: each of 64 parallel envs tries a policy of its own."""

import numpy as np
from rich.progress import Progress

import xrl

POPULATION, ELITE, GOAL = 64, 10, -100


def play(envs, policies):
    """One episode in every env. `policies[i]` maps env i's observation to a score per action."""
    obs, _ = envs.reset()
    returns, playing = np.zeros(envs.num_envs), np.ones(envs.num_envs, bool)
    while playing.any():
        actions = np.einsum("eao,eo->ea", policies, obs).argmax(axis=1)
        obs, rewards, terminated, truncated, _ = envs.step(actions)
        returns += rewards * playing
        playing &= ~(terminated | truncated)
    return returns


with xrl.make_vec("Acrobot-v1", POPULATION, max_restarts=3) as envs, Progress() as progress:
    shape = (POPULATION, envs.single_action_space.n, *envs.single_observation_space.shape)
    rng, mean, spread = np.random.default_rng(), np.zeros(shape[1:]), np.ones(shape[1:])
    bar = progress.add_task("starting", total=500 + GOAL)
    for generation in range(1, 101):
        policies = rng.normal(mean, spread, shape)
        best = policies[play(envs, policies).argsort()[-ELITE:]]
        mean, spread = best.mean(axis=0), best.std(axis=0) + 0.1
        score = play(envs, np.broadcast_to(mean, shape)).mean()
        progress.update(
            bar, completed=500 + score, description=f"generation {generation}: {score:.0f}"
        )
        if score >= GOAL:
            break

print(f"Mean return over {POPULATION} episodes: {score:.0f}, after {generation} generations.")
if score < GOAL:
    raise SystemExit(f"That is short of {GOAL}.")
