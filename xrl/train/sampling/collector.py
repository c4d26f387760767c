"""What a sampler asks of its envs, whichever way they are stepped."""

from typing import NamedTuple, Protocol

from xrl.train.rollout import Rollout
from xrl.train.run.results import Episode

#: Where an episode has to end for the work to go on. A greedy policy can walk in circles.
MAX_EPISODE_STEPS = 100_000


class Collected(NamedTuple):
    rollouts: dict[str, Rollout]  # by policy
    episodes: list[Episode]  # that ended
    steps: int


class RolloutCollector(Protocol):
    """Owns some envs. Its methods are called while the nets are in `acting` mode."""

    def reset(self, seed: int) -> None:
        """Drop the episodes in play, and start new ones."""

    def collect(self, length: int) -> Collected:
        """Step each env `length` times, exploring."""

    def play(self, seeds: dict[int, int], explore: bool) -> dict[int, Episode]:
        """For each episode's number, play it from its seed to its end. `reset` has to follow."""

    def close(self) -> None: ...
