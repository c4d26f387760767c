"""Turns a run's rounds into results, and gives those to its hooks and its folder."""

from collections.abc import Mapping
from typing import Any

from xrl.train.config.checks import nearest
from xrl.train.config.fields import SCORE
from xrl.train.run import plots, results
from xrl.train.run.checkpoints import log
from xrl.train.run.results import Episode, Result, Round
from xrl.train.run.state import RunState

_RECENT = 100  # episodes that a result's means are taken over


class Reporter:
    """Owns a run's results. The `Run` calls it, and a `Trainer` calls `log` for its user."""

    def __init__(self, state: RunState) -> None:
        self._state = state
        self._logged: Result = {}  # by the user, since the latest result
        self._unseen_info_keys = set(state.config.info_keys)
        self._last_info: Mapping[Any, Any] | None = None
        self._has_checked_best_by = False

    def log(self, key: Any, value: Any) -> None:
        if not isinstance(key, str) or (number := results.as_number(value)) is None:
            raise TypeError(f"log takes a name and one number, not {key!r:.40} and {value!r:.40}.")
        if key in results.OWN_KEYS:
            raise ValueError(f"The trainer reports {key} itself. Choose another name.")
        self._logged |= results.plain({key: number})

    def add_round(self, done: Round) -> None:
        state, at = self._state, self._state.at
        for note in done.deaths:
            log.warning("An actor is being replaced, and training goes on. %s", note)
            state.note(note)
        if done.episodes:
            kept = [each.keeping(state.config.info_keys) for each in done.episodes[-_RECENT:]]
            at.recent = [*at.recent, *map(tuple, kept)][-_RECENT:]
            self._last_info = done.episodes[-1].info
        for episode in done.episodes:
            state.emit("on_episode", {**episode.result(), "timesteps_total": at.steps})

    def summarise(self, rounds: list[Round], seconds: float) -> Result:
        at = self._state.at
        return {
            "timesteps_total": at.steps,
            "episodes_this_iter": sum(len(each.episodes) for each in rounds),
            **results.summarise([Episode(*each) for each in at.recent]),
            "steps_per_s": sum(each.steps for each in rounds) / max(seconds, 1e-9),
            "policy_lag": max((each.lag for each in rounds), default=0),
            "steps_dropped": sum(each.dropped for each in rounds),
            "restarts": at.restarts,
            **results.learner_means(rounds),
        }

    def publish(self, result: Result) -> bool:
        """Make it the latest result, with what the user has logged. Says whether it is the best."""
        state = self._state
        state.at.result = result = result | self._logged
        self._logged, score = {}, result.get(SCORE)
        if state.folder:
            state.folder.record(result)
        is_best = self._mark_best()
        if score is not None:
            state.note(f"Step {state.at.steps}: the evaluation's mean return is {score:g}.")
            state.emit("on_evaluation", dict(result))
        state.emit("on_iteration", dict(result))
        if self._logged:  # by those hooks
            self.add_logged()
            is_best = self._mark_best() or is_best
        self._warn_of_unseen_info_keys()
        self._warn_of_unknown_best_by(was_evaluated=score is not None)
        return is_best

    def add_logged(self) -> None:
        """Add what the user has logged since the latest result to that result."""
        state, logged, self._logged = self._state, self._logged, {}
        state.at.result.update(logged)
        if state.folder and logged:
            state.folder.amend(state.at.result, logged)

    def draw(self) -> None:
        folder, about = self._state.folder, self._state.trainable.about
        try:
            if folder:
                folder.draw(plots.title_of(about))
        except (OSError, ModuleNotFoundError) as error:
            log.warning("There is no curve.png: %s", error)

    def _mark_best(self) -> bool:
        at = self._state.at
        value = at.result.get(self._state.config.best_by)
        if value is None or (at.best_reward is not None and value < at.best_reward):
            return False
        at.best_reward, at.best_steps = value, at.steps
        return True

    def _warn_of_unseen_info_keys(self) -> None:
        if self._last_info is None:
            return
        for key in sorted(self._unseen_info_keys):
            if f"info/{key}" not in self._state.at.result:
                has = ", ".join(map(str, self._last_info)) or "nothing"
                log.warning(
                    "info_keys has %r, and so far no episode has ended with a number of that "
                    "name in its info. The latest had: %s.",
                    *(key, has),
                )
        self._unseen_info_keys.clear()

    def _warn_of_unknown_best_by(self, was_evaluated: bool) -> None:
        result, config = self._state.at.result, self._state.config
        if config.best_by != SCORE and not self._has_checked_best_by:
            self._has_checked_best_by = was_evaluated or not config.eval_every
            if self._has_checked_best_by and config.best_by not in result:
                problem = nearest("result", config.best_by, result)
                log.warning("best_by has marked no checkpoint so far. %s", problem)
