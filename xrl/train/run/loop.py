"""A run: rounds of any kind of training, with evaluation, checkpoints and metrics around them."""

import math
import signal
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Protocol

from xrl.core import files
from xrl.train.config.checks import checked, nearest
from xrl.train.config.fields import SCORE, Amount, Episodes, RunConfig, Whole
from xrl.train.run import checkpoints, results
from xrl.train.run.checkpoints import Checkpoint, log
from xrl.train.run.folder import RunFolder, check_subject
from xrl.train.run.results import Episode, Result, Round
from xrl.train.run.signals import Signals
from xrl.train.torch_state import seed_from

EVENTS = ("on_episode", "on_iteration", "on_evaluation", "on_checkpoint")
_RECENT = 100  # episodes that a result's means are taken over
_LEAST_EVALUATION = 10.0  # seconds that an evaluation may take, however few `fit` was given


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
        self.warning: str | None = None  # for when it first trains
        self._logged: Result = {}  # by the user, since the latest result
        self._unseen_info_keys = set(config.info_keys)
        self._last_info: Mapping[Any, Any] | None = None
        self._has_checked_best_by = False
        self._evaluation_seconds = math.inf
        self._memories: Path | None = None  # the folder in which it last saved them

    def open(self) -> None:
        if self.warning:
            log.warning("%s", self.warning)
            self.warning = None
        if self.folder:
            self.folder.open(self.trainable.about, self.at.iteration, self.at.steps)

    def resume(self) -> None:
        def use(checkpoint: Checkpoint) -> None:
            checkpoint.check_same_run(self.trainable.about)
            self.restore(checkpoint)

        if self.folder and checkpoints.in_run(self.folder.path):
            checkpoints.load(self.folder.path, use)

    def log(self, key: Any, value: Any) -> None:
        if not isinstance(key, str) or (number := results.as_number(value)) is None:
            raise TypeError(f"log takes a name and one number, not {key!r:.40} and {value!r:.40}.")
        if key in results.OWN_KEYS:
            raise ValueError(f"The trainer reports {key} itself. Choose another name.")
        self._logged |= results.plain({key: number})

    def fit(self, steps: Any, seconds: Any, reward: Any, signals: Signals | None = None) -> Result:
        """With `signals`, it is one of several runs that other threads of the caller's drive."""
        steps, seconds, reward = checked_limits(steps, seconds, reward, self.config)
        with nullcontext(signals) if signals else Signals() as signals:
            self._evaluation_seconds = max(seconds, _LEAST_EVALUATION)
            try:
                return self._fit(steps, time.monotonic() + seconds, reward, signals)
            finally:
                self._evaluation_seconds = math.inf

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
        count = checked("episodes", episodes, Episodes)
        first = seed_from(self.config.seed, self.at.steps, stream)
        seeds = [*range(first, first + count)]
        began, limit = time.monotonic(), self._evaluation_seconds
        played = self.trainable.evaluate(self.at.steps, seeds, explore, limit)
        if time.monotonic() - began > limit:
            log.warning("An evaluation was cut after %g s, since fit was given seconds.", limit)
        played = [episode.keeping(self.config.info_keys) for episode in played]
        return {"episodes": len(played), **results.summarise(played)}

    def save(self, path: Path | None = None, reuse_memories: bool = False) -> Path:
        """With `reuse_memories`, a large replay memory is that of the checkpoint before."""
        if path is not None:
            if path.absolute().parent.name == "checkpoints":
                check_subject(path.absolute().parents[1], self.trainable.about)
            return self.write(path)
        if not self.folder:
            raise ValueError("There is no run_dir, so save() needs a path.")
        self.open()
        path, source = self.folder.checkpoint_path(self.at.steps), self._memories
        with checkpoints.writing(path) as data:
            reused = bool(reuse_memories and source and checkpoints.link_memories(source, data))
            self._fill(data, reused)
        self._memories = data
        self.folder.mark_latest(self.at.steps, self.at.best_steps, self.config.keep_checkpoints)
        if not reused:
            self._saved_when, self._is_saved = time.monotonic(), True
        self._log(f"Saved {path.name}.")
        self._emit("on_checkpoint", {**self.at.result, "checkpoint": str(path)})
        return path

    def write(self, path: Path) -> Path:
        with checkpoints.writing(path) as data:
            self._fill(data, is_linked=False)
        return path

    def restore(self, checkpoint: Checkpoint) -> None:
        counters = Counters(**checkpoint.counters)
        self.trainable.read(checkpoint)
        if checkpoints.other_subject(checkpoint.about, self.trainable.about):
            counters.recent, counters.result = [], {}  # those were another env's returns
            counters.best_reward = counters.best_steps = None
        if self.folder and not checkpoint.path.resolve().is_relative_to(self.folder.path.resolve()):
            counters.best_reward, counters.best_steps = self.at.best_reward, self.at.best_steps
        self.at, self._has_diverged, self._memories = counters, False, None
        self._is_saved = bool(
            self.folder and checkpoint.path == self.folder.checkpoint_path(counters.steps)
        )
        if self.folder:
            self.folder.close()  # so that the metrics are cut back before the next is written

    def close(self) -> None:
        try:
            self._add_logged()
        finally:
            if self.folder:
                self.folder.close()

    def _fill(self, data: Path, is_linked: bool) -> None:
        keeps = self.config.checkpoint_memory
        self.trainable.write(data, keeps and not is_linked)
        run = {"about": self.trainable.about, "counters": asdict(self.at), "has_memories": keeps}
        files.write(data / checkpoints.RUN, run)

    def _fit(self, steps: float, deadline: float, reward: float, signals: Signals) -> Result:
        def is_over() -> bool:
            return self.at.steps >= steps or time.monotonic() >= deadline

        def is_solved() -> bool:
            score = self.at.result.get(SCORE)
            return score is not None and score >= reward

        self.open()
        preset = "" if self.config.preset == "auto" else f", with the preset {self.config.preset}"
        self._log(f"Training from step {self.at.steps}{preset}.")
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
            kept = [each.keeping(self.config.info_keys) for each in done.episodes[-_RECENT:]]
            at.recent = [*at.recent, *map(tuple, kept)][-_RECENT:]
            self._last_info = done.episodes[-1].info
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
        at.result, self._logged = at.result | self._logged, {}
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
        score, every = result.get(SCORE), self.config.checkpoint_every_s
        if self.folder:
            self.folder.record(result)
        is_best = self._mark_best()
        if score is not None:
            self._log(f"Step {self.at.steps}: the evaluation's mean return is {score:g}.")
            self._emit("on_evaluation", dict(result))
        self._emit("on_iteration", dict(result))
        if self._logged:  # by those hooks
            self._add_logged()
            is_best = self._mark_best() or is_best
        self._warn_of_unknown_keys(was_evaluated=score is not None)
        self._is_saved = False  # a save between its rounds lacks this result
        is_due = must_save or (every is not None and time.monotonic() - self._saved_when >= every)
        if self.folder and (is_due or is_best):
            self.save(reuse_memories=not is_due)

    def _add_logged(self) -> None:
        logged, self._logged = self._logged, {}
        self.at.result.update(logged)
        if self.folder and logged:
            self.folder.amend(self.at.result, logged)

    def _mark_best(self) -> bool:
        at, value = self.at, self.at.result.get(self.config.best_by)
        if value is None or (at.best_reward is not None and value < at.best_reward):
            return False
        at.best_reward, at.best_steps = value, at.steps
        return True

    def _warn_of_unknown_keys(self, was_evaluated: bool) -> None:
        result, best_by = self.at.result, self.config.best_by
        if self._last_info is not None:
            for key in sorted(self._unseen_info_keys):
                if f"info/{key}" not in result:
                    has = ", ".join(map(str, self._last_info)) or "nothing"
                    log.warning(
                        "info_keys has %r, and so far no episode has ended with a number of that "
                        "name in its info. The latest had: %s.",
                        *(key, has),
                    )
            self._unseen_info_keys.clear()
        if best_by != SCORE and not self._has_checked_best_by:
            self._has_checked_best_by = was_evaluated or not self.config.eval_every
            if self._has_checked_best_by and best_by not in result:
                problem = nearest("result", best_by, result)
                log.warning("best_by has marked no checkpoint so far. %s", problem)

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
