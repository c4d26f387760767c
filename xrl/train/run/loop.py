"""A run's loop: rounds of any kind of training, and evaluations, until a limit is reached."""

import math
import signal
import threading
import time
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

from xrl.train.config.checks import checked
from xrl.train.config.fields import SCORE, Amount, Episodes, RunConfig, Whole
from xrl.train.run import results
from xrl.train.run.checkpoints import log
from xrl.train.run.live import LiveRun
from xrl.train.run.reporter import Reporter
from xrl.train.run.results import Result, Round
from xrl.train.run.saver import Saver
from xrl.train.run.signals import Signals
from xrl.train.run.state import RunState
from xrl.train.torch_state import seed_from

_LEAST_EVALUATION = 10.0  # seconds that an evaluation may take, however few `fit` was given


def checked_limits(steps: Any, seconds: Any, reward: Any, config: RunConfig) -> tuple[Any, ...]:
    if steps is None and seconds is None and reward is None:
        raise ValueError("Give a limit: steps, seconds or reward.")
    if reward is not None and not config.eval_every:
        raise ValueError("A reward is met by an evaluation, so eval_every cannot be None.")
    given = [("steps", steps, Whole), ("seconds", seconds, Amount), ("reward", reward, float)]
    return tuple(math.inf if v is None else checked(name, v, hint) for name, v, hint in given)


class Run:
    """Owns a reporter and a saver. A `Trainer`, a sweep or `train_agent` calls it."""

    def __init__(self, state: RunState, live: LiveRun, checkpoint_every: int | None = None) -> None:
        self.state, self.reporter, self.saver = state, Reporter(state), Saver(state)
        self.live, self._checkpoint_every = live, checkpoint_every
        self._saves_done = 0  # of those that signals asked for
        self._evaluation_seconds = math.inf

    def fit(self, steps: Any, seconds: Any, reward: Any, signals: Signals | None = None) -> Result:
        """With `signals`, it is one of several runs that other threads of the caller's drive."""
        steps, seconds, reward = checked_limits(steps, seconds, reward, self.state.config)
        with nullcontext(signals) if signals else Signals() as signals:
            self._evaluation_seconds = max(seconds, _LEAST_EVALUATION)
            self.live.set_limits(steps, seconds)
            try:
                with self.live.training(self.state):
                    result = self._fit(steps, time.monotonic() + seconds, reward, signals)
                self.live.end()
                return result
            finally:
                self._evaluation_seconds = math.inf
                self.live.set_limits(math.inf, math.inf)

    def iterate(self) -> Result:
        with self.live.training(self.state):
            return self._iterate(lambda: False, None)

    def _iterate(self, is_over: Callable[[], bool], signals: Signals | None) -> Result:
        self.state.open()
        at, config, before, rounds = self.state.at, self.state.config, self.state.at.steps, []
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
        state, count = self.state, checked("episodes", episodes, Episodes)
        first = seed_from(state.config.seed, state.at.steps, stream)
        seeds = [*range(first, first + count)]
        began, limit = time.monotonic(), self._evaluation_seconds
        played = state.trainable.evaluate(state.at.steps, seeds, explore, limit)
        if time.monotonic() - began > limit:
            log.warning("An evaluation was cut after %g s, since fit was given seconds.", limit)
        played = [episode.keeping(state.config.info_keys) for episode in played]
        return {"episodes": len(played), **results.summarise(played)}

    def close(self) -> None:
        self.live.end()
        try:
            self.reporter.add_logged()
        finally:
            if self.state.folder:
                self.state.folder.close()

    def _fit(self, steps: float, deadline: float, reward: float, signals: Signals) -> Result:
        state, config = self.state, self.state.config

        def is_over() -> bool:
            return state.at.steps >= steps or time.monotonic() >= deadline

        def is_solved() -> bool:
            score = state.at.result.get(SCORE)
            return score is not None and score >= reward

        state.open()
        preset = "" if config.preset == "auto" else f", with the preset {config.preset}"
        state.note(f"Training from step {state.at.steps}{preset}.")
        self._saves_done = signals.saves_asked
        try:
            while not (is_over() or is_solved()):
                self._iterate(is_over, signals)
            if state.at.result.get("timesteps_total", 0) != state.at.steps:  # stopped at its end
                self._end_iteration([], time.monotonic(), must_evaluate=True, must_save=True)
            if state.folder and not self.saver.is_saved:
                self.saver.save()
        except BaseException as error:
            if threading.current_thread() is threading.main_thread():
                signals.cancel_timeout()
            state.note(f"Stopped at step {state.at.steps} by {type(error).__name__}: {error}")
            self.saver.save_on_error()
            raise
        finally:
            self.reporter.draw()
        return dict(state.at.result)

    def _round(self) -> Round:
        at, began = self.state.at, time.monotonic()
        try:
            done = self.state.trainable.round(at.steps)
        except FloatingPointError as error:
            self.saver.has_diverged = True
            raise FloatingPointError(
                f"Training diverged after step {at.steps}: {getattr(error, 'cause', error)}. Any "
                "earlier checkpoint is kept. Lower lr, or look for NaN in observations and rewards."
            ) from error
        # Only now: half an update must not replace this step's checkpoint.
        self.saver.is_saved = False
        at.steps += done.steps
        at.restarts += done.restarts
        self.live.add_round(done, time.monotonic() - began)
        self.reporter.add_round(done)
        return done

    def _end_iteration(
        self, rounds: list[Round], began: float, must_evaluate: bool, must_save: bool
    ) -> Result:
        at, config = self.state.at, self.state.config
        result = self.reporter.summarise(rounds, time.monotonic() - began)
        if must_evaluate and config.eval_every:
            before = time.monotonic()
            found = self.evaluate(config.eval_episodes, False, stream=0)
            self.live.phases["evaluating"] += time.monotonic() - before
            result |= {f"evaluation/{key}": value for key, value in found.items()}
        at.seconds += time.monotonic() - began
        at.iteration += 1
        result = {"training_iteration": at.iteration, "time_total_s": at.seconds, **result}
        is_best = self.reporter.publish(result)
        self.live.add_result(at.result)
        self.saver.is_saved = False  # a save between its rounds lacks this result
        is_due = must_save or self.saver.is_due()
        if self.state.folder and (is_due or is_best):
            self.saver.save(reuse_memories=not is_due)
        return dict(at.result)

    def _handle_signals(self, signals: Signals) -> None:
        signals.check()
        if self._saves_done != signals.saves_asked:
            self._saves_done = signals.saves_asked
            if self.state.folder:
                self.saver.save()
            signals.pass_on(signal.SIGUSR1)
