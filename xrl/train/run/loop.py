"""A run: rounds of any kind of training, with evaluation, checkpoints and metrics around them."""

import math
import signal
import threading
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Protocol

from xrl.core import files
from xrl.train.config.checks import checked
from xrl.train.config.fields import Amount, Count, RunConfig, Whole
from xrl.train.run import checkpoints, results
from xrl.train.run.checkpoints import Checkpoint, log
from xrl.train.run.folder import RunFolder
from xrl.train.run.results import Episode, Result, Round
from xrl.train.run.signals import Signals
from xrl.train.torch_state import seed_from

EVENTS = ("on_episode", "on_iteration", "on_evaluation", "on_checkpoint")
SCORE = "evaluation/episode_reward_mean"
_RECENT = 100  # episodes that a result's means are taken over


class Trainable(Protocol):
    """What is being trained."""

    about: dict[str, Any]  # plain values, for config.json and each checkpoint

    def round(self, steps: int) -> Round: ...
    def evaluate(self, steps: int, seeds: list[int], explore: bool) -> list[Episode]: ...
    def write(self, folder: Path) -> None: ...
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


def checked_limits(steps: Any, seconds: Any, reward: Any, config: RunConfig) -> tuple[Any, ...]:
    if steps is None and seconds is None and reward is None:
        raise ValueError("Give a limit: steps, seconds or reward.")
    if reward is not None and not config.eval_every:
        raise ValueError("A reward is met by an evaluation, so eval_every cannot be None.")
    given = [("steps", steps, Whole), ("seconds", seconds, Amount), ("reward", reward, float)]
    return tuple(math.inf if v is None else checked(name, v, hint) for name, v, hint in given)


class Run:
    def __init__(
        self,
        trainable: Trainable,
        config: RunConfig,
        folder: RunFolder | None,
        emit: Callable[[str, Result], None],
        checkpoint_every: int | None = None,
    ) -> None:
        self.trainable, self.config, self.folder, self.at = trainable, config, folder, Counters()
        self._emit, self._checkpoint_every = emit, checkpoint_every
        self._saved_when = time.monotonic()
        self._is_saved = self._has_diverged = False
        self._saves_done = 0

    def open(self) -> None:
        if self.folder:
            self.folder.open(self.trainable.about, self.at.iteration, self.at.steps)

    def resume(self) -> None:
        def use(checkpoint: Checkpoint) -> None:
            checkpoint.check_same_run(self.trainable.about)
            self.restore(checkpoint)

        if self.folder and checkpoints.in_run(self.folder.path):
            checkpoints.load(self.folder.path, use)

    def fit(self, steps: Any, seconds: Any, reward: Any, signals: Signals | None = None) -> Result:
        """With `signals`, it is one of several runs that other threads of the caller's drive."""
        steps, seconds, reward = checked_limits(steps, seconds, reward, self.config)
        if signals is None:
            with Signals() as own:
                return self._fit(steps, time.monotonic() + seconds, reward, own)
        return self._fit(steps, time.monotonic() + seconds, reward, signals)

    def iterate(
        self, is_over: Callable[[], bool] = lambda: False, signals: Signals | None = None
    ) -> Result:
        self.open()
        at, config, before, rounds = self.at, self.config, self.at.steps, []
        began = time.monotonic()

        def crossed(every: int | None) -> bool:
            return bool(every and at.steps // every > before // every)

        while True:
            rounds.append(self._round())
            if signals:
                self._handle_signals(signals)
            is_last, is_full = is_over(), at.steps - before >= config.steps_per_iteration
            if is_last or is_full or crossed(config.eval_every) or crossed(self._checkpoint_every):
                break
        must_evaluate = is_last or crossed(config.eval_every)
        return self._end_iteration(rounds, began, must_evaluate, crossed(self._checkpoint_every))

    def evaluate(self, episodes: Any, explore: bool, stream: int = 1) -> Result:
        """The user's own calls have other seeds than those that picked the best checkpoint."""
        count = checked("episodes", episodes, Count)
        if count > 1_000_000:
            raise ValueError(f"An evaluation takes at most 1,000,000 episodes, not {count:,}.")
        first = seed_from(self.config.seed, self.at.steps, stream)
        played = self.trainable.evaluate(self.at.steps, [*range(first, first + count)], explore)
        return {"episodes": count, **results.summarise(played)}

    def save(self, path: Path | None = None) -> Path:
        if path is not None:
            return self.write(path)
        if not self.folder:
            raise ValueError("There is no run_dir, so save() needs a path.")
        self.open()
        path = self.write(self.folder.checkpoint_path(self.at.steps))
        self.folder.mark_latest(self.at.steps, self.at.best_steps, self.config.keep_checkpoints)
        self._saved_when, self._is_saved = time.monotonic(), True
        self._log(f"Saved {path.name}.")
        self._emit("on_checkpoint", {**self.at.result, "checkpoint": str(path)})
        return path

    def write(self, path: Path) -> Path:
        with checkpoints.writing(path) as data:
            self.trainable.write(data)
            run = {"about": self.trainable.about, "counters": asdict(self.at)}
            files.write(data / checkpoints.RUN, run)
        return path

    def restore(self, checkpoint: Checkpoint) -> None:
        counters = Counters(**checkpoint.counters)
        self.trainable.read(checkpoint)
        if self.folder and not checkpoint.path.resolve().is_relative_to(self.folder.path.resolve()):
            counters.best_reward, counters.best_steps = self.at.best_reward, self.at.best_steps
        self.at, self._has_diverged = counters, False
        self._is_saved = bool(
            self.folder and checkpoint.path == self.folder.checkpoint_path(counters.steps)
        )
        self.close()  # so that the metrics are cut back before the next is written

    def close(self) -> None:
        if self.folder:
            self.folder.close()

    def _fit(self, steps: float, deadline: float, reward: float, signals: Signals) -> Result:
        def is_over() -> bool:
            return self.at.steps >= steps or time.monotonic() >= deadline

        def is_solved() -> bool:
            score = self.at.result.get(SCORE)
            return score is not None and score >= reward

        self.open()
        self._log(f"Training from step {self.at.steps}.")
        self._saves_done = signals.saves_asked
        try:
            while not (is_over() or is_solved()):
                self.iterate(is_over, signals)
            if self.at.result.get("timesteps_total", 0) != self.at.steps:  # stopped at its end
                self._end_iteration([], time.monotonic(), must_evaluate=True, must_save=True)
            if self.folder and not self._is_saved:
                self.save()
        except BaseException as error:
            if threading.current_thread() is threading.main_thread():
                signals.cancel_timeout()
            self._log(f"Stopped at step {self.at.steps} by {type(error).__name__}: {error}")
            self._save_on_error()
            raise
        finally:
            self._draw()
        return dict(self.at.result)

    def _round(self) -> Round:
        at = self.at
        try:
            done = self.trainable.round(at.steps)
        except FloatingPointError as error:
            self._has_diverged = True
            raise FloatingPointError(
                f"Training diverged after step {at.steps}: {getattr(error, 'cause', error)}. Any "
                "earlier checkpoint is kept. Lower lr, or look for NaN in observations and rewards."
            ) from error
        self._is_saved = False  # only now: half an update must not replace this step's checkpoint
        at.steps += done.steps
        at.restarts += done.restarts
        for note in done.deaths:
            log.warning("An actor is being replaced, and training goes on. %s", note)
            self._log(note)
        if done.episodes:
            at.recent = [*at.recent, *map(tuple, done.episodes)][-_RECENT:]
        for episode in done.episodes:
            self._emit("on_episode", {**episode.result(), "timesteps_total": at.steps})
        return done

    def _end_iteration(
        self, rounds: list[Round], began: float, must_evaluate: bool, must_save: bool
    ) -> Result:
        at, result = self.at, self._summarise(rounds, time.monotonic() - began)
        if must_evaluate and self.config.eval_every:
            found = self.evaluate(self.config.eval_episodes, False, stream=0)
            result |= {f"evaluation/{key}": value for key, value in found.items()}
        at.seconds += time.monotonic() - began
        at.iteration += 1
        at.result = {"training_iteration": at.iteration, "time_total_s": at.seconds, **result}
        self._publish(at.result, must_save)
        return dict(at.result)

    def _summarise(self, rounds: list[Round], seconds: float) -> Result:
        return {
            "timesteps_total": self.at.steps,
            "episodes_this_iter": sum(len(each.episodes) for each in rounds),
            **results.summarise([Episode(*each) for each in self.at.recent]),
            "steps_per_s": sum(each.steps for each in rounds) / max(seconds, 1e-9),
            "policy_lag": max((each.lag for each in rounds), default=0),
            "steps_dropped": sum(each.dropped for each in rounds),
            "restarts": self.at.restarts,
            **results.learner_means(rounds),
        }

    def _publish(self, result: Result, must_save: bool) -> None:
        at, score, every = self.at, result.get(SCORE), self.config.checkpoint_every_s
        if self.folder:
            self.folder.record(result)
        if score is not None:
            self._log(f"Step {at.steps}: the evaluation's mean return is {score:g}.")
            if at.best_reward is None or score >= at.best_reward:
                at.best_reward, at.best_steps, must_save = score, at.steps, True
            self._emit("on_evaluation", dict(result))
        self._emit("on_iteration", dict(result))
        self._is_saved = False  # a save between its rounds lacks this result
        is_due = every is not None and time.monotonic() - self._saved_when >= every
        if self.folder and (must_save or is_due):
            self.save()

    def _handle_signals(self, signals: Signals) -> None:
        signals.check()
        if self._saves_done != signals.saves_asked:
            self._saves_done = signals.saves_asked
            if self.folder:
                self.save()
            signals.pass_on(signal.SIGUSR1)

    def _save_on_error(self) -> None:
        if self.folder and self.at.steps and not (self._is_saved or self._has_diverged):
            try:
                self.save()
            except Exception as error:  # the first error is the one to raise
                log.warning("The run could not be saved as it stopped: %s", error)

    def _draw(self) -> None:
        try:
            if self.folder:
                about = self.trainable.about
                self.folder.draw(f"{about.get('algo') or about['agent']} on {about['env']}")
        except (OSError, ModuleNotFoundError) as error:
            log.warning("There is no curve.png: %s", error)

    def _log(self, text: str) -> None:
        if self.folder:
            self.folder.log(text)
