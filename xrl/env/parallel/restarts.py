"""Decides whether a fault is raised, or the env rebuilt."""

import logging
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

import xrl
from xrl.env.errors import SpaceMismatch, to_env_error
from xrl.remote.exceptions import RemoteDeserializeError, RemoteSerializeError

log = logging.getLogger("xrl")

#: The env works, but what it returns cannot be used. A new one would return the same.
UNRECOVERABLE = (SpaceMismatch, RemoteSerializeError, RemoteDeserializeError)
#: Without a limit, max_restarts=-1 would spin for ever on an env that can no longer start.
_MAX_TRIES = 50


class RestartPolicy:
    """Owns a vector env's count of restarts, and the seeds of its rebuilt envs.

    All of its `EnvActorProxy`s share one, and call `spend` on each fault.
    """

    def __init__(self, limit: int) -> None:
        self.limit, self.used = limit, 0
        self._entropy: Any = np.random.SeedSequence().entropy
        self._seeds_drawn: Counter[int] = Counter()

    def reseed(self, seeds: Sequence[int | None]) -> None:
        """Derive restart seeds from a full reset's seeds, so that a seeded run repeats."""
        if all(isinstance(seed, int) and seed >= 0 for seed in seeds):
            self._entropy, self._seeds_drawn = [self.used, *seeds], Counter()

    def next_seed(self, index: int) -> int:
        """A seed for a rebuilt env. Each has its own series, whatever order faults come in."""
        self._seeds_drawn[index] += 1
        series = np.random.SeedSequence(self._entropy, spawn_key=(index, self._seeds_drawn[index]))
        return int(series.generate_state(1)[0] >> 1)

    def spend(self, error: xrl.RemoteError, envs: range, tries: int) -> None:
        """Spend a restart on `error`, or raise it. `tries` counts its failures in a row."""
        if isinstance(error, UNRECOVERABLE):
            advice = ""
        elif not self.limit:
            advice = "To rebuild failed envs, set max_restarts."
        elif self.used == self.limit:
            advice = f"All {self.limit} restarts are used up."
        elif tries >= _MAX_TRIES:
            advice = f"It has failed {tries} times in a row, so rebuilding does not help."
        else:
            self.used += 1
            log.warning("%s", to_env_error(error, envs, f"Rebuilding (restart {self.used})."))
            return
        raise to_env_error(error, envs, advice) from None
