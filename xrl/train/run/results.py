"""What a round of training gives, and how rounds add up to a result."""

import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Any, NamedTuple

Result = dict[str, Any]
#: For each statistic of a round's updates: its mean, and how many updates gave it.
Means = dict[str, tuple[float, int]]
DEFAULT_POLICY = "default"


class Episode(NamedTuple):
    reward: float  # summed over its agents
    length: int
    policies: dict[str, float]  # the mean return of each policy's agents

    def result(self) -> Result:
        each = {f"policy/{name}/reward": reward for name, reward in self.policies.items()}
        return plain({"episode_reward": self.reward, "episode_len": self.length, **each})


class Round(NamedTuple):
    steps: int
    episodes: list[Episode]
    stats: dict[str, Means]  # by policy
    lag: int = 0
    restarts: int = 0
    deaths: Sequence[str] = ()  # why actors were replaced
    dropped: int = 0  # steps that were too old to learn from


def plain(result: Result) -> Result:
    """JSON has no NaN or infinity."""
    return {
        key: None if isinstance(value, float) and not math.isfinite(value) else value
        for key, value in result.items()
    }


def summarise(episodes: Sequence[Episode]) -> Result:
    rewards, by_policy = [episode.reward for episode in episodes], defaultdict(list)
    for episode in episodes:
        for name, reward in episode.policies.items():
            by_policy[f"policy/{name}/reward_mean"].append(reward)
    return plain(
        {
            "episode_reward_mean": sum(rewards) / len(rewards) if episodes else None,
            "episode_reward_min": min(rewards, default=None),
            "episode_reward_max": max(rewards, default=None),
            "episode_len_mean": fmean(e.length for e in episodes) if episodes else None,
            **{key: sum(each) / len(each) for key, each in by_policy.items()},
        }
    )


def learner_means(rounds: list[Round]) -> Result:
    totals: dict[str, float] = defaultdict(float)
    counts: dict[str, int] = defaultdict(int)
    for each in rounds:
        for name, means in each.stats.items():
            prefix = "learner" if name == DEFAULT_POLICY else f"policy/{name}"
            for key, (mean, count) in means.items():
                totals[f"{prefix}/{key}"] += mean * count
                counts[f"{prefix}/{key}"] += count
    return {key: total / counts[key] for key, total in totals.items()}
