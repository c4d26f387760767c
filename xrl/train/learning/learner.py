"""Runs a recipe's updates, and saves and restores what they change."""

import math
import time
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from xrl.core import state as states
from xrl.train.learning.batch import Batch, Stats
from xrl.train.learning.compiled import compiled_update
from xrl.train.learning.optimizers import SGD
from xrl.train.learning.recipe import Recipe
from xrl.train.rollout import Rollout
from xrl.train.run.results import Means
from xrl.train.torch_state import seeded

_SAVED_KINDS = nn.Module, Tensor, torch.optim.Optimizer, torch.optim.lr_scheduler.LRScheduler


class Learner:
    """Owns one trained policy's recipe, its compiled update and its random numbers.

    Flows call `learn` with a rollout, or `update` inside `round` with batches of their own.
    """

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        recipe.setup()
        recipe.memory = recipe.make_memory()
        self.updated_until = 0  # the env step up to which it has had its updates
        self.is_paused = False  # while it is another policy's phase
        self._seed = int(torch.randint(2**31, ()))
        self._update = compiled_update(recipe)
        self._stats: dict[str, list[Tensor]] = defaultdict(list)
        self._compiled: list[bool] = []
        self._seconds = 0.0

    def learn(self, rollout: Rollout, steps: int) -> Means:
        """Learn from a rollout, which brought the run to this many env steps."""
        due = self.advance(steps)
        if not self.is_paused:
            return self.learn_batches(self.recipe.batches(rollout, due))
        if self.recipe.memory is not None:  # `batches` is what fills it
            deque(self.recipe.batches(rollout, range(steps, steps)), maxlen=0)
        return {}

    def learn_batches(self, batches: Iterable[Batch]) -> Means:
        with self.round():
            for batch in () if self.is_paused else batches:
                if self.recipe.stops_early(self.update(batch)):
                    break
        return self.means()

    def advance(self, steps: int) -> range:
        """The env steps since the last rollout. A round can bring this policy none."""
        since, self.updated_until = self.updated_until, max(self.updated_until, steps)
        return range(min(since, steps), steps)

    @contextmanager
    def round(self) -> Iterator[None]:
        """Random numbers follow from the count of updates, so a restored run needs only that."""
        self._stats.clear()
        self._compiled.clear()
        self._update.check_assumptions()
        with self._timed(), seeded(self._seed, self.recipe._counter.updates):
            yield

    def update(self, batch: Batch) -> Stats:
        stats, was_compiled = self._update(batch)
        self.recipe.after_update(batch, stats)
        self.recipe._counter.updates += 1
        self._compiled.append(was_compiled)
        for name, value in stats.items():
            self._stats[name].append(value)
        return stats

    def means(self) -> Means:
        """The round's statistics. Only here are they read, since that makes a GPU wait."""
        with self._timed():
            means = mean_stats(self._stats)
        if self._compiled:
            means["compiled"] = sum(self._compiled) / len(self._compiled), len(self._compiled)
        return means

    @contextmanager
    def _timed(self) -> Iterator[None]:
        began = time.monotonic()
        yield
        self._seconds += time.monotonic() - began

    def take_seconds(self) -> float:
        """How long it has been learning since this was last called."""
        seconds, self._seconds = self._seconds, 0.0
        return seconds

    def parts(self) -> dict[str, Any]:
        """What a checkpoint holds besides the net, by attribute name. SGD has no state."""
        in_net = {*map(id, self.recipe.net.modules())}
        return {
            name: part
            for name, part in vars(self.recipe).items()
            if isinstance(part, _SAVED_KINDS) and id(part) not in in_net and type(part) is not SGD
        }

    def state_dict(self) -> dict[str, Any]:
        parts = {name: states.snapshot(part) for name, part in self.parts().items()}
        return {"updates": self.recipe._counter.updates, "seed": self._seed, "parts": parts}

    def mismatch(self, state: Mapping[str, Any]) -> str | None:
        """How a saved state does not fit this recipe, if it does not."""
        parts = self.parts()
        if problem := states.name_mismatch(parts, state["parts"]):
            return problem
        for name, part in parts.items():
            if problem := states.mismatch(part, state["parts"][name]):
                return f"in {name}, {problem}"
        return None

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._update.restart()
        for name, part in self.parts().items():
            # A torch optimizer that was given a scheduled rate has to keep that very tensor.
            groups = part.param_groups if isinstance(part, torch.optim.Optimizer) else []
            rates = [group["lr"] for group in groups]
            states.load(part, state["parts"][name])
            for index, rate in enumerate(rates):
                if isinstance(rate, Tensor):
                    part.param_groups[index]["lr"] = rate
        self.recipe._counter.updates, self._seed = state["updates"], state["seed"]

    def close(self) -> None:
        self._update.close()


def mean_stats(stats: Mapping[str, list[Tensor]]) -> Means:
    means = {}
    for name, values in stats.items():
        joined = (
            torch.cat([v.flatten() for v in values]) if values[0].dim() else torch.stack(values)
        )
        means[name] = float(joined.float().mean()), len(values)
        if not math.isfinite(means[name][0]):
            raise FloatingPointError(f"{name} is {means[name][0]}")
    return means
