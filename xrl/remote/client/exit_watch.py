"""A process that tells the master when a client has died, so that it gets no `reconnect_grace`.

The master cannot tell by itself: a client that is killed and a tunnel that is closed look alike.
"""

import json
import os
import sys
from contextlib import suppress

from xrl.remote.system import processes


class ExitWatch:
    """Owns that process, and the pipe whose closing shows it that this one has ended."""

    def __init__(self, address: str, token: str, client: str) -> None:
        # We keep the reading end too, so that a write can never cause a SIGPIPE.
        self._pipe = reader, writer = os.pipe()
        try:
            with open(os.devnull, "wb") as null:
                files = [reader, null.fileno(), null.fileno()]
                self._pid = processes.spawn(__name__, files, dict(os.environ), "exit watch")
        except BaseException:
            self.abandon()
            raise
        os.write(writer, json.dumps([address, token, client]).encode() + b"\n")

    def stop(self) -> None:
        os.write(self._pipe[1], b"\n")
        self.abandon()
        with suppress(ChildProcessError):
            os.waitpid(self._pid, 0)

    def abandon(self) -> None:
        for fd in self._pipe:
            os.close(fd)


def main() -> None:
    address, token, client = json.loads(sys.stdin.readline())
    if sys.stdin.readline():  # the client has said goodbye itself
        os._exit(0)
    from xrl.remote.master_connection import MasterConnection
    from xrl.remote.protocol.master_messages import Goodbye
    from xrl.remote.transport import zmq_socket
    from xrl.remote.transport.event_loop import EventLoop

    loop = EventLoop()
    said: list[bool] = []

    def say_goodbye() -> None:
        master.send(Goodbye("died"))
        said.append(True)

    master = MasterConnection(loop, address, token, client, say_goodbye)
    loop.wait(lambda: said, 3)
    master.close()
    zmq_socket.flush_context()
