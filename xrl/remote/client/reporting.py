"""`xrl.report`: finds the run that a report belongs to, and the client that sends it."""

import atexit
import os
import reprlib
import threading
from array import array
from contextlib import suppress
from math import isfinite, nan
from typing import Any, SupportsFloat, cast

from xrl.remote import job_context
from xrl.remote.client import holder, session
from xrl.remote.client.run_log import RunLog, active_run
from xrl.remote.protocol.master_messages import label

#: Seconds that an actor's end waits for its last reports to leave.
_EXIT_WAIT = 0.2

_own: RunLog | None = None  # the run of this program or actor
_connecting: threading.Thread | None = None


def report(step: SupportsFloat, **metrics: SupportsFloat | None) -> None:
    """Add a point to the dashboard's curves, one for each metric. A value of None is left out.

    A program, or an actor, is one run. In a trainer's hook, the point joins the trainer's run. It
    takes microseconds, never waits for the cluster, and does nothing if there is none.
    """
    given: dict[str, Any] = {name: x for name, x in metrics.items() if x is not None}
    try:
        at, *values = array("d", [cast(float, step), *given.values()])
    except Exception:  # each library has its own error for an array of several numbers
        at, values = _number("step", step), [*map(_number, given, given.values())]
    if not isfinite(at):
        raise ValueError(f"xrl.report needs a finite step, not {step!r}.")
    run = active_run.get() or _own_run()
    if run is not None:
        run.add(at, given, values)
        publish(run)


def _number(name: str, value: Any) -> float:
    with suppress(Exception):
        try:
            return float(array("d", [value.item() if hasattr(value, "item") else value])[0])
        except OverflowError:
            return nan
    raise TypeError(
        f"xrl.report takes one number for {name:.100}, not {reprlib.repr(value)}. "
        "For several, report their mean."
    )


def _own_run() -> RunLog | None:
    global _own
    if (job := job_context.job) is not None:
        if _own is None:
            work, spec = job.setup.assignment, job.spec
            _own = RunLog(work.key, label(spec.class_name, spec.name, work.number), spec.id)
    elif (client := _client()) is None:
        return None
    elif _own is None or _own.id != client.id:
        _own = RunLog(client.id, os.path.basename(holder.script()))
    return _own


def _client() -> Any:
    """Outside an actor: the client, if it has a cluster."""
    client = session.existing()
    return client if hasattr(client, "runs") else None


def publish(run: RunLog) -> None:
    """Have `run` sent from now on, if this process has a cluster."""
    global _connecting
    if job_context.job is None:
        if (client := _client()) is not None and run.sender is not client.runs:
            client.runs.add(run)
    elif run.sender is None and not (_connecting and _connecting.is_alive()):
        # An actor connects on first use, which imports ZeroMQ and may wait for a name server.
        thread = threading.Thread(target=_connect_actor, args=[run], daemon=True)
        with suppress(RuntimeError):  # out of threads; the next report tries again
            thread.start()
            if _connecting is None:
                atexit.register(_finish_actor, run)
            _connecting = thread


def _connect_actor(run: RunLog) -> None:
    with suppress(OSError):  # the next report tries again
        client: Any = session.current()
        client.runs.add(run)


def _finish_actor(first: RunLog) -> None:
    if _connecting is not None:
        _connecting.join(_EXIT_WAIT)
        if first.sender is not None:
            client: Any = session.current()
            client.loop.wait(lambda: client.master.connected, _EXIT_WAIT)
            with client.loop.changing():
                client.runs.close()


os.register_at_fork(after_in_child=lambda: globals().update(_own=None, _connecting=None))
