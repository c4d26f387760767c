"""Decides, by counts alone, when a recipe's update or its acting is replaced by compiled code.

Compiled and eager code round differently. So that a run repeats exactly, the switch comes at a
fixed count of calls, whether the compiler has long finished or has to be waited for.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor, nn

from xrl.train.learning.batch import Batch, Stats
from xrl.train.learning.cpu_program import CpuProgram
from xrl.train.learning.cuda_program import CudaProgram
from xrl.train.learning.python_state import PythonState
from xrl.train.learning.recipe import Recipe
from xrl.train.learning.tracing import NotCompilable, Trace, trace_update
from xrl.train.nets.base import Choice
from xrl.train.run.checkpoints import log

#: By `compile` and device: the eager calls before compiling starts in the background, and before
#: its result is used. A C++ compiler takes about as long as the calls between the two. The first
#: call is always eager, because it makes optimizers' states, and fails most clearly. On CUDA,
#: "auto" stays eager, since graphs have not been run on a GPU.
Counts = dict[tuple[object, str], tuple[int, int]]
UPDATE_COUNTS: Counts = {
    ("auto", "cpu"): (1000, 10_000),
    (True, "cpu"): (1, 1),
    (True, "cuda"): (1, 1),
}
ACTING_COUNTS: Counts = {
    ("auto", "cpu"): (20_000, 100_000),
    (True, "cpu"): (100, 100),
    (True, "cuda"): (100, 100),
}
_MOST_PROGRAMS = 4  # for one function, whose batches may each have another shape
_MOST_OPERATIONS = 5000  # in a graph that compile="auto" gives to a C++ compiler


class Program(Protocol):
    """A traced update, made fast for one kind of device. Making one does not wait."""

    def load(self, trace: Trace, batch: list[Tensor]) -> None:
        """Wait until it can run, on the tensors that `trace` captured."""

    def __call__(self, batch: list[Tensor]) -> list[Tensor]: ...
    def close(self) -> None: ...


@dataclass
class _Variant:
    """The calls with one shape of batch, and one answer from each call of `Recipe.every`."""

    eager_calls: int = 0
    trace: Trace | None = None
    program: Program | None = None
    is_loaded: bool = False


class Compiled:
    """Owns the programs for one function from a batch to named tensors, and calls it or them.

    If the function cannot be compiled faithfully, it reports why once, and stays eager from then
    on. The Python values in `owner` are the ones that the function may depend on.
    """

    def __init__(
        self,
        function: Callable[[Batch], Stats],
        recipe: Recipe,
        owner: Recipe | nn.Module,
        counts: Counts,
        report: Callable[[str], None],
    ) -> None:
        self._eager, self._recipe, self._owner, self._report = function, recipe, owner, report
        found = counts.get((recipe.config.compile, recipe.device.type))
        self._start_at, self._switch_at = found or (0, 0)
        self._is_enabled = bool(found)
        self._variants: dict[Hashable, _Variant] = {}
        self._periods: list[int] = []
        self._assumed: PythonState | None = None

    def __call__(self, batch: Batch) -> tuple[Stats, bool]:
        """Gives the function's result, and whether it came from compiled code."""
        if not self._is_enabled:
            return self._eager(batch), False
        tensors, counter = vars(batch), self._recipe._counter
        key = (
            *[(name, x.shape, x.stride(), x.dtype) for name, x in tensors.items()],
            *map(counter.is_due, self._periods),
        )
        variant = self._variants.get(key) or self._variants.setdefault(key, _Variant())
        if not variant.is_loaded and variant.eager_calls in (self._start_at, self._switch_at):
            try:
                self._prepare(variant, batch)
            except NotCompilable as error:
                self._give_up(str(error))
        if variant.is_loaded and variant.program and variant.trace:
            outputs = variant.program([*tensors.values()])
            return dict(zip(variant.trace.stat_names, outputs, strict=True)), True
        variant.eager_calls += 1
        counter.periods.clear()
        result = self._eager(batch)
        self._periods += counter.periods.difference(self._periods)
        return result, False

    def check_assumptions(self) -> None:
        """Call it before each round, since the program's own code may have run meanwhile."""
        if self._assumed and (name := self._assumed.changed()):
            self._give_up(_changes(name))

    def restart(self) -> None:
        """Count from 0, as a new process would. Tensors may have been replaced meanwhile."""
        was_enabled = self._is_enabled
        self.close()
        self._is_enabled, self._periods = was_enabled, []

    def close(self) -> None:
        for variant in self._variants.values():
            if variant.program:
                variant.program.close()
        self._variants, self._assumed, self._is_enabled = {}, None, False

    def _prepare(self, variant: _Variant, batch: Batch) -> None:
        tensors, recipe = [*vars(batch).values()], self._recipe
        programs = sum(each.program is not None for each in self._variants.values())
        if variant.eager_calls == self._start_at and programs < _MOST_PROGRAMS:
            variant.trace = self._trace(batch)
            size, on_cpu = len(variant.trace.graph.graph.nodes), recipe.device.type == "cpu"
            if on_cpu and size > _MOST_OPERATIONS and recipe.config.compile == "auto":
                raise NotCompilable(
                    f"its {size:,} operations would take minutes to compile. To wait for that, "
                    "set compile=True"
                )
            variant.program = CpuProgram(variant.trace, tensors) if on_cpu else CudaProgram()
        if variant.eager_calls == self._switch_at and variant.program and variant.trace:
            again = self._trace(batch)
            if not again.same_as(variant.trace):
                raise NotCompilable(_changes("a Python value that it uses"))
            variant.program.load(again, tensors)
            variant.is_loaded, self._assumed = True, self._assumed or PythonState(self._owner)

    def _trace(self, batch: Batch) -> Trace:
        state = PythonState(self._owner)
        try:
            trace = trace_update(self._eager, batch)
            if name := state.changed():
                raise NotCompilable(_changes(name))
            return trace
        finally:
            state.restore()
            self._recipe.net.zero_grad()  # a trace that stopped halfway leaves fake gradients

    def _give_up(self, reason: str) -> None:
        self._report(reason)
        self.close()


def compiled_update(recipe: Recipe) -> Compiled:
    name = type(recipe).__name__

    def update(batch: Batch) -> Stats:
        stats = recipe.update(batch)
        try:
            return {key: torch.as_tensor(value).detach() for key, value in stats.items()}
        except (AttributeError, TypeError, RuntimeError):
            raise TypeError(
                f"The stats of {name} must be a dict of tensors, such as {{'loss': loss}}, and "
                f"are {stats!r:.80}."
            ) from None

    def report(reason: str) -> None:
        log.warning(
            "The update of %s runs without compiling, which is slower, because %s. "
            "compile=False turns this message off.",
            name,
            reason,
        )

    return Compiled(update, recipe, recipe, UPDATE_COUNTS, report)


class CompiledChooser(Compiled):
    """Stands in for a net's `choose` while it explores."""

    def __init__(self, recipe: Recipe) -> None:
        def choose(batch: Batch) -> Stats:
            choice = recipe.net.choose(batch.obs, batch.memory, True)
            return {name: part for name, part in choice._asdict().items() if part is not None}

        def report(reason: str) -> None:  # the update's warning nearly always has the same cause
            log.info("%s acts without compiling, because %s.", type(recipe).__name__, reason)

        super().__init__(choose, recipe, recipe.net, ACTING_COUNTS, report)

    def choose(self, obs: Tensor, state: Tensor, explore: bool) -> Choice:
        return Choice(**self(Batch(obs=obs, memory=state))[0])


def _changes(what: str) -> str:
    return (
        f"{what} changes between updates. Keep it in a tensor that changes in place, make it a "
        "Schedule setting, or count with self.every(n)"
    )
