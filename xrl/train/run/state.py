"""What a run's loop, its reporter and its saver all work on."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from xrl.train.config.fields import RunConfig
from xrl.train.run.checkpoints import Checkpoint, log
from xrl.train.run.folder import RunFolder
from xrl.train.run.results import Episode, Result, Round

EVENTS = ("on_episode", "on_iteration", "on_evaluation", "on_checkpoint")


class Trainable(Protocol):
    """What is being trained."""

    about: dict[str, Any]  # plain values, for config.json and each checkpoint

    def round(self, steps: int) -> Round: ...
    def evaluate(
        self, steps: int, seeds: list[int], explore: bool, seconds: float
    ) -> list[Episode]: ...
    def write(self, folder: Path, memories: bool) -> None: ...
    def read(self, checkpoint: Checkpoint) -> None: ...


@dataclass
class Counters:
    """Its names are part of the checkpoint format."""

    steps: int = 0
    iteration: int = 0
    seconds: float = 0.0
    restarts: int = 0
    best_reward: float | None = None
    best_steps: int | None = None
    recent: list[Any] = field(default_factory=list)  # episodes, as plain tuples
    result: Result = field(default_factory=dict)


@dataclass
class RunState:
    """Loading or restoring a checkpoint replaces these fields, so keep no copy of one."""

    trainable: Trainable
    config: RunConfig
    folder: RunFolder | None
    emit: Callable[[str, Result], None]  # calls the user's hooks for one of `EVENTS`
    at: Counters = field(default_factory=Counters)
    warning: str | None = None  # for when it first trains

    def open(self) -> None:
        if self.warning:
            log.warning("%s", self.warning)
            self.warning = None
        if self.folder:
            self.folder.open(self.trainable.about, self.at.iteration, self.at.steps)

    def note(self, text: str) -> None:
        """Add a line to the run folder's log."""
        if self.folder:
            self.folder.log(text)
