"""What a round of training gives, and how rounds add up to a result."""

import math
import numbers
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any, NamedTuple

Result = dict[str, Any]
#: For each statistic of a round's updates: its mean, and how many updates gave it.
Means = dict[str, tuple[float, int]]
DEFAULT_POLICY = "default"
#: Results that a run counts on, so that a user cannot log under these names.
OWN_KEYS = "training_iteration", "timesteps_total", "time_total_s", "steps_per_s"


class Episode(NamedTuple):
    reward: float  # summed over its agents
    length: int
    policies: dict[str, float]  # the mean return of each policy's agents
    info: Mapping[Any, Any] = {}  # the last; with several agents, each one's by its name

    @classmethod
    def of(cls, reward: float, length: int, info: Mapping[Any, Any]) -> "Episode":
        """A single agent's. `RecordEpisodeStatistics` saw the rewards before wrappers did."""
        stats = info.get("episode")
        recorded = as_number(stats.get("r")) if isinstance(stats, Mapping) else None
        return cls(reward if recorded is None else recorded, length, {}, info)

    def result(self) -> Result:
        each = {f"policy/{name}/reward": reward for name, reward in self.policies.items()}
        result = plain({"episode_reward": self.reward, "episode_len": self.length, **each})
        return {**result, "info": dict(self.info)}

    def keeping(self, keys: Iterable[str]) -> "Episode":
        """With only those of its info's numbers. Several agents' are averaged."""
        inner = [each for each in self.info.values() if isinstance(each, Mapping)]
        kept = {}
        for key in keys:
            found = [
                info[key] for info in ([self.info] if key in self.info else inner) if key in info
            ]
            if values := [x for x in map(as_number, found) if x is not None]:
                kept[key] = fmean(values)
        return self._replace(info=kept)


class Round(NamedTuple):
    steps: int
    episodes: list[Episode]
    stats: dict[str, Means]  # by policy
    lag: int = 0
    restarts: int = 0
    deaths: Sequence[str] = ()  # why actors were replaced
    dropped: int = 0  # steps that were too old to learn from
    learning_s: float = 0.0
    sampling_s: float = math.inf  # the samplers' mean time; by default, all but `learning_s`


def as_number(value: Any) -> float | None:
    """A number, a flag, or an array or tensor that holds one, as a float. Else None."""
    if hasattr(value, "item") and math.prod(value.shape) == 1:
        value = value.item()
    return float(value) if isinstance(value, numbers.Real) else None


def plain(result: Result) -> Result:
    """JSON has no NaN or infinity."""
    return {
        key: None if isinstance(value, float) and not math.isfinite(value) else value
        for key, value in result.items()
    }


def summarise(episodes: Sequence[Episode]) -> Result:
    """Their infos hold only numbers, by `Episode.keeping`."""
    rewards, by_key = [episode.reward for episode in episodes], defaultdict(list)
    for episode in episodes:
        for name, reward in episode.policies.items():
            by_key[f"policy/{name}/reward_mean"].append(reward)
        for key, value in episode.info.items():
            by_key[f"info/{key}"].append(value)
    return plain(
        {
            "episode_reward_mean": sum(rewards) / len(rewards) if episodes else None,
            "episode_reward_min": min(rewards, default=None),
            "episode_reward_max": max(rewards, default=None),
            "episode_len_mean": fmean(e.length for e in episodes) if episodes else None,
            **{key: sum(each) / len(each) for key, each in by_key.items()},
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
