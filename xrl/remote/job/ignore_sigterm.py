"""Runs a job or a template that outlasts SIGTERM.

Slurm can send that signal to every process of an allocation. Only the worker may act on it, or the
actors would die before they could move.
"""

import importlib
import os
import signal
import sys


def _lower_in_child() -> None:
    # An actor's own children must still end on `terminate()`. A template's children are jobs.
    is_actors = getattr(sys.modules.get("xrl.remote.actor_host"), "job", None) is not None
    if is_actors and signal.getsignal(signal.SIGTERM) is _outlast:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM})


def _outlast(*_: object) -> None:
    """A handler, because an ignored signal would stay so in every program that an actor runs."""


def main() -> None:
    signal.signal(signal.SIGTERM, _outlast)
    signal.siginterrupt(signal.SIGTERM, False)  # a simulator's C code may not expect EINTR
    # Held back during a fork, so that a child which is terminated at once does not miss it.
    os.register_at_fork(
        before=lambda: signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM}),
        after_in_parent=lambda: signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM}),
        after_in_child=_lower_in_child,
    )
    importlib.import_module(sys.argv.pop()).main()
