"""When a run is saved, what goes into its checkpoints, and how it goes back to one."""

import time
from dataclasses import asdict
from pathlib import Path

from xrl.core import files
from xrl.train.run import checkpoints
from xrl.train.run.checkpoints import Checkpoint, log
from xrl.train.run.folder import check_subject
from xrl.train.run.state import Counters, RunState


class Saver:
    """Owns a run's checkpoints. The `Run` calls it, and so does a `Trainer` for its user."""

    def __init__(self, state: RunState) -> None:
        self._state = state
        self.is_saved = False  # whether the latest checkpoint has all of the run so far
        self.has_diverged = False
        self._saved_when = time.monotonic()
        self._memories: Path | None = None  # the folder in which it last saved them

    def is_due(self) -> bool:
        every = self._state.config.checkpoint_every_s
        return every is not None and time.monotonic() - self._saved_when >= every

    def save(self, path: Path | None = None, reuse_memories: bool = False) -> Path:
        """With `reuse_memories`, a large replay memory is that of the checkpoint before."""
        state = self._state
        if path is not None:
            if path.absolute().parent.name == "checkpoints":
                check_subject(path.absolute().parents[1], state.trainable.about)
            return self.write(path)
        if not state.folder:
            raise ValueError("There is no run_dir, so save() needs a path.")
        state.open()
        path, source = state.folder.checkpoint_path(state.at.steps), self._memories
        with checkpoints.writing(path) as data:
            reused = bool(reuse_memories and source and checkpoints.link_memories(source, data))
            self._fill(data, reused)
        self._memories = data
        state.folder.mark_latest(state.at.steps, state.at.best_steps, state.config.keep_checkpoints)
        if not reused:
            self._saved_when, self.is_saved = time.monotonic(), True
        state.note(f"Saved {path.name}.")
        state.emit("on_checkpoint", {**state.at.result, "checkpoint": str(path)})
        return path

    def save_on_error(self) -> None:
        if self._state.folder and self._state.at.steps and not (self.is_saved or self.has_diverged):
            try:
                self.save()
            except Exception as error:  # the first error is the one to raise
                log.warning("The run could not be saved as it stopped: %s", error)

    def write(self, path: Path) -> Path:
        with checkpoints.writing(path) as data:
            self._fill(data, is_linked=False)
        return path

    def resume(self) -> None:
        def use(checkpoint: Checkpoint) -> None:
            checkpoint.check_same_run(self._state.trainable.about)
            self.restore(checkpoint)

        if (folder := self._state.folder) and checkpoints.in_run(folder.path):
            checkpoints.load(folder.path, use)

    def restore(self, checkpoint: Checkpoint) -> None:
        state, folder, counters = self._state, self._state.folder, Counters(**checkpoint.counters)
        state.trainable.read(checkpoint)
        if checkpoints.other_subject(checkpoint.about, state.trainable.about):
            counters.recent, counters.result = [], {}  # those were another env's returns
            counters.best_reward = counters.best_steps = None
        if folder and not checkpoint.path.resolve().is_relative_to(folder.path.resolve()):
            counters.best_reward, counters.best_steps = state.at.best_reward, state.at.best_steps
        state.at, self.has_diverged, self._memories = counters, False, None
        self.is_saved = bool(folder and checkpoint.path == folder.checkpoint_path(counters.steps))
        if folder:
            folder.close()  # so that the metrics are cut back before the next is written

    def _fill(self, data: Path, is_linked: bool) -> None:
        state, keeps = self._state, self._state.config.checkpoint_memory
        state.trainable.write(data, keeps and not is_linked)
        run = {"about": state.trainable.about, "counters": asdict(state.at), "has_memories": keeps}
        files.write(data / checkpoints.RUN, run)
