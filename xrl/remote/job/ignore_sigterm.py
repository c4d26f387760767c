"""Runs a job or a fork server so that it ignores SIGTERM.

Slurm can send that signal to every process of an allocation. Only the worker may act on it, or the
actors would die before they could move.
"""

import importlib
import os
import signal
import sys

from xrl.remote import job_context

_forks_from_actor = False


def _before_fork() -> None:
    global _forks_from_actor
    _forks_from_actor = job_context.job is not None
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})


def _restore_in_child() -> None:
    # An actor's own children must still end on `terminate()`. A fork server's children are jobs.
    if _forks_from_actor and signal.getsignal(signal.SIGTERM) is _do_nothing:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM})


def _do_nothing(*_: object) -> None:
    """Used in place of SIG_IGN, which every program that an actor runs would inherit."""


def main() -> None:
    signal.signal(signal.SIGTERM, _do_nothing)
    signal.siginterrupt(signal.SIGTERM, False)  # a simulator's C code may not expect EINTR
    # Held back during a fork, so that a child which is terminated at once does not miss it.
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=lambda: signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM}),
        after_in_child=_restore_in_child,
    )
    importlib.import_module(sys.argv.pop()).main()
