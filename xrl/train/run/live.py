"""Shows a run on its cluster's dashboard. Without a cluster, nothing is sent."""

import math
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import xrl
from xrl.remote.client import reporting
from xrl.remote.client.run_log import RunLog
from xrl.remote.protocol.master_messages import RunState as Status
from xrl.remote.settings import RUN_VARIABLE, new_id
from xrl.train.run.results import Result, Round
from xrl.train.run.state import RunState

#: Results that the page shows otherwise than as a curve. `step` is `xrl.report`'s own argument.
_NO_CURVE = {"step", "training_iteration", "timesteps_total", "time_total_s"}
_PARTS = ("model", "eval_env", "policy_for", "policies", "init_from")


class LiveRun(RunLog):
    """A `Run` calls it. Actors that are made while it is `activated` are listed with the run."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(new_id())
        self._name, self._about = name, None
        self.phases = dict.fromkeys(("sampling", "learning", "waiting", "evaluating"), 0.0)
        self.set_limits(math.inf, math.inf)

    def set_limits(self, steps: float, seconds: float) -> None:
        self._limits = steps, seconds, time.monotonic()

    @contextmanager
    def training(self, state: RunState) -> Iterator[None]:
        """The run is running from here until `end`, or until an exception leaves this block."""
        about: Any = state.trainable.about
        if self._about is not about:
            self._about, algorithm = about, about.get("algo") or about["agent"]
            name = self._name or (state.folder.path.absolute().name if state.folder else algorithm)
            settings = about.get("config") or {"seed": about["seed"]}
            parts = {key: about[key] for key in _PARTS if about.get(key)}
            self.describe(name, algorithm, about["env"] or "", _flat({**parts, **settings}))
            if RUN_VARIABLE in os.environ:  # submitted, so on a cluster even if it makes no actor
                with suppress(ConnectionError):
                    xrl.connect()
        self.set_state(Status.RUNNING)
        reporting.publish(self)
        try:
            with self.activated():
                yield
        except BaseException as error:
            self.end(error)
            raise

    def add_round(self, done: Round, seconds: float) -> None:
        """Samplers' time counts only as far as the learner stood still for it."""
        idle = max(seconds - done.learning_s, 0)
        sampling = min(done.sampling_s, idle)
        self.phases["learning"] += seconds - idle
        self.phases["sampling"] += sampling
        self.phases["waiting"] += idle - sampling

    def add_result(self, result: Result) -> None:
        step, (steps, seconds, began) = result["timesteps_total"], self._limits
        pairs = (step, steps), (time.monotonic() - began, seconds)
        shares = [min(done / limit, 1.0) for done, limit in pairs if 0 < limit < math.inf]
        self.fraction = max(shares, default=None)
        xrl.report(step, **{key: value for key, value in result.items() if key not in _NO_CURVE})


def _flat(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat = {}
    for key, value in values.items():
        is_group = isinstance(value, Mapping) and value
        flat.update(_flat(value, f"{prefix}{key}.") if is_group else {f"{prefix}{key}": value})
    return flat
