"""What a sampler asks of its envs, whichever way they are stepped."""

from typing import Any, NamedTuple, Protocol

from xrl.train.rollout import Rollout
from xrl.train.run.results import Episode
from xrl.utils._arrays import Array

#: Where an episode has to end for the work to go on. A greedy policy can walk in circles.
MAX_EPISODE_STEPS = 100_000


class Collected(NamedTuple):
    rollouts: dict[str, Rollout]  # by policy
    episodes: list[Episode]  # that ended
    steps: int
    #: For each policy with `normalize_reward`: its episodes' discounted returns after each step.
    returns: dict[str, Array]


class RolloutCollector(Protocol):
    """Owns some envs. Its methods are called while the nets are in `acting` mode."""

    def reset(self, seed: int) -> None:
        """Drop the episodes in play, and start new ones."""

    def collect(self, length: int) -> Collected:
        """Step each env `length` times, exploring."""

    def play(self, seeds: dict[int, int], explore: bool, deadline: float) -> dict[int, Episode]:
        """For each episode's number, play it from its seed to its end. `reset` has to follow.

        At the deadline, by `time.monotonic`, the episodes in play are cut, and no more begin.
        """

    def call(self, name: str, *args: Any, **kwargs: Any) -> list[Any]:
        """Each env's result of a method, or its attribute."""

    def set_attr(self, name: str, value: Any) -> None:
        """Replace an attribute that the envs have."""

    def close(self) -> None: ...


def no_attribute(name: str) -> AttributeError:
    return AttributeError(f"Neither the env nor a wrapper of it has the attribute {name!r}.")
