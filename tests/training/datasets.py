"""Small datasets, as D4RL's arrays."""

import numpy as np

from tests.training import envs

KEYS = "observations", "actions", "rewards", "next_observations", "terminals", "timeouts"


def played(kind, episodes, policy=None):
    """Without a policy, the actions are uniformly random."""
    env, rows = kind(), []
    env.action_space.seed(0)
    for seed in range(episodes):
        obs, is_over = env.reset(seed=seed)[0], False
        while not is_over:
            action = policy(obs) if policy else env.action_space.sample()
            next_obs, reward, terminated, truncated, _ = env.step(action)
            rows.append((obs, action, reward, next_obs, terminated, truncated))
            obs, is_over = next_obs, terminated or truncated
    return dict(zip(KEYS, map(np.array, zip(*rows, strict=True)), strict=True))


EXPERT_CUES = played(envs.Cue, 5, lambda obs: obs.argmax() + 1)
RANDOM_CUES, RANDOM_AIMS = played(envs.Cue, 100), played(envs.Aim, 100)
