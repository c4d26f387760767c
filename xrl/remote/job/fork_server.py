"""The fork server. It imports a client's heavy libraries once, so that its jobs need not.

It holds no threads, ZeroMQ context, CUDA state or user module: none of them survives a fork well.
"""

import gc
import importlib
import os
import socket
import traceback
from contextlib import suppress

from xrl.remote.job import main as job
from xrl.remote.job.worker_channel import CONTROL
from xrl.remote.protocol import worker_messages
from xrl.remote.transport import unix_channel


def main() -> None:
    requests = socket.socket(fileno=3)
    loaded: set[str] = set()
    # A remote class refers to this module, so each job would import it to unpickle its own.
    importlib.import_module("xrl.remote.client.decorator")
    while (request := unix_channel.receive_blocking(requests)) is not None:
        names, files = request
        for name in names.decode().split():
            if name not in loaded:
                loaded.add(name)
                with suppress(Exception):  # the job that needs it will say what is wrong
                    importlib.import_module(name)
        gc.freeze()  # or the jobs' collectors would write to, and so copy, every shared page
        if files:
            _fork_twice(requests, files)
    os._exit(0)


def _fork_twice(requests: socket.socket, files: list[int]) -> None:
    """Fork a job through a middle process, whose end makes the job a child of the worker."""
    try:
        middle = os.fork()
    except OSError:
        # When the job's socket closes, the worker tries a new interpreter, and reports a shortage.
        middle = None
    if middle != 0:
        for fd in files:
            os.close(fd)
        if middle:
            os.waitpid(middle, 0)
        return
    try:
        requests.detach()
        for target, fd in enumerate(files, start=1):
            os.dup2(fd, target)
            os.close(fd)
        # The worker must hear the pid before anything else, so the job waits for the middle's end.
        wait, held = os.pipe()
        try:
            pid = os.fork()
        except OSError:
            os._exit(1)  # as above
        if pid:
            forked = worker_messages.encode(worker_messages.Forked(pid))
            os.write(CONTROL, unix_channel.packet(worker_messages.KIND, forked))
        else:
            os.close(held)
            os.read(wait, 1)
            os.close(wait)
            os.setsid()
            job.main(forked=True)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)
