"""A job's start and end."""

import atexit
import faulthandler
import gc
import io
import os
import sys
import traceback
from contextlib import suppress
from typing import Any, NoReturn

from xrl.remote import job_context
from xrl.remote.job.server import Server
from xrl.remote.job.worker_channel import WorkerChannel
from xrl.remote.protocol import job_stats, worker_messages
from xrl.remote.protocol.master_messages import Cause, Death
from xrl.remote.protocol.worker_messages import Setup
from xrl.remote.serialize.error_report import NO_TERMINAL
from xrl.remote.settings import thread_variables
from xrl.remote.system import interrupts, libc, processes, shortage
from xrl.remote.transport import routes
from xrl.remote.transport.event_loop import EventLoop
from xrl.remote.transport.spin_policy import JOB_POLLS

_BUFFERED = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)


def main(forked: bool = False) -> NoReturn:
    processes.adopt_orphans()  # so that the worker inherits a process only when this job ends
    interrupts.disable()
    # The fork server's stream objects were set up for its own files.
    stdout, stderr = (open(fd, "w", 1, "utf-8", "backslashreplace", closefd=False) for fd in (1, 2))  # noqa: SIM115
    sys.stdout = sys.__stdout__ = stdout  # type: ignore[misc]
    sys.stderr = sys.__stderr__ = stderr  # type: ignore[misc]
    faulthandler.enable(all_threads=False)
    # Chained to the default, which ends us: the signal could otherwise just wake the stuck call.
    faulthandler.register(processes.STUCK_SIGNAL, all_threads=False, chain=True)
    loop, pid = EventLoop(JOB_POLLS), os.getpid()
    worker = WorkerChannel(loop)
    while (setup := worker.setup) is None:
        loop.wait(lambda: worker.setup)
    try:
        _run(loop, worker, setup, forked)
    except BaseException as error:
        if os.getpid() != pid:  # the actor forked, and this is its child leaving
            code = error.code if isinstance(error, SystemExit) else 1
            os._exit(code if isinstance(code, int) else int(code is not None))
        worker.send(worker_messages.Quitting(_death_by(error, setup)))
    _exit(loop)


def _death_by(error: BaseException, setup: Setup) -> Death:
    if isinstance(error, SystemExit):
        return Death(f"called sys.exit({error.code!r})", Cause.CALLED_EXIT)
    traceback.print_exc()
    if lack := shortage.explain(error, setup.temporary_folder):
        return Death(str(lack), Cause.SHORTAGE)
    return Death(f"failed ({type(error).__name__}: {error!s:.300})")


def _run(loop: EventLoop, worker: WorkerChannel, setup: Setup, forked: bool) -> None:
    job = setup.assignment
    flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
    stacks = os.open(job_stats.stack_file(setup.socket), flags, 0o600)
    faulthandler.register(processes.STACK_SIGNAL, stacks)
    if job.spec.scheduling and job.spec.scheduling.max_concurrency:  # any thread may be stuck
        faulthandler.register(processes.STUCK_SIGNAL, all_threads=True, chain=True)
    if forked:
        processes.set_title(job.label)
        _set_up_after_fork(job.spec.demand.threads)
    job_context.job = info = job_context.JobInfo(loop, setup, worker.fetch, worker.send)
    sys.breakpointhook = _refuse_breakpoint
    server = Server(info, worker)
    own, _ = routes.serve(loop, job.key, setup.socket, setup.network, server.accept)
    worker.send(worker_messages.Listening(own))
    loop.start_background()
    server.run(lambda: worker.quit)


def _refuse_breakpoint(*args: Any, **kwargs: Any) -> Any:
    if os.environ.get("PYTHONBREAKPOINT"):  # "0", or a debugger that listens on a port
        return sys.__breakpointhook__(*args, **kwargs)
    raise RuntimeError(NO_TERMINAL)


def _set_up_after_fork(threads: int) -> None:
    """Reseed, and size the thread pools: a fork has the fork server's seeds and one thread."""
    numpy_random, torch = sys.modules.get("numpy.random"), sys.modules.get("torch")
    if numpy_random is not None:
        numpy_random.seed()
    if torch is not None:
        torch.default_generator.seed()
    if threads > 1:
        import threadpoolctl

        os.environ.update(thread_variables(threads))
        threadpoolctl.threadpool_limits(threads)
        if torch is not None:
            torch.set_num_threads(threads)


def _exit(loop: EventLoop) -> NoReturn:
    """Run the user's finalizers, but skip the interpreter's own slow teardown."""
    gc.collect()
    atexit._run_exitfuncs()
    # The teardown would also have flushed the files that a module still holds open.
    files = [item for item in gc.get_objects() if type(item) in _BUFFERED]
    for stream in (sys.stdout, sys.stderr, *files):
        with suppress(Exception):
            stream.flush()
    libc.flush_streams()
    if "zmq" in sys.modules:
        from xrl.remote.transport import zmq_socket

        loop.lock.acquire()  # for good: no other thread may touch a socket again
        zmq_socket.flush_context()  # the last replies are still with ZeroMQ's thread
    os._exit(0)
