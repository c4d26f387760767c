"""Decides whether a fault is mended or raised."""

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
    """How many restarts a vector env has left, and the seeds for them."""

    def __init__(self, limit: int) -> None:
        self.limit, self.used = limit, 0
        self._entropy: Any = np.random.SeedSequence().entropy
        self._seeds_drawn: Counter[int] = Counter()

    def reseed(self, seeds: Sequence[int | None]) -> None:
        """Make the fresh seeds of a seeded run repeatable."""
        if all(isinstance(seed, int) and seed >= 0 for seed in seeds):
            self._entropy, self._seeds_drawn = [self.used, *seeds], Counter()

    def next_seed(self, index: int) -> int:
        """Each env has a series of its own, so the order in which faults arrive does not count."""
        self._seeds_drawn[index] += 1
        series = np.random.SeedSequence(self._entropy, spawn_key=(index, self._seeds_drawn[index]))
        return int(series.generate_state(1)[0] >> 1)

    def spend(self, error: xrl.RemoteError, envs: range, tries: int) -> None:
        """Spend a restart on `error`, or raise it."""
        if isinstance(error, UNRECOVERABLE):
            advice = ""
        elif not self.limit:
            advice = "To rebuild failed envs, set max_restarts."
        elif self.used == self.limit:
            advice = f"All {self.limit} restarts are used up."
        elif tries >= _MAX_TRIES:
            advice = f"It has failed {tries} times in a row, so rebuilding does not mend it."
        else:
            self.used += 1
            log.warning("%s", to_env_error(error, envs, f"Rebuilding (restart {self.used})."))
            return
        raise to_env_error(error, envs, advice) from None
