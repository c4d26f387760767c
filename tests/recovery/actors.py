import os
import signal
import time
from pathlib import Path

import xrl


@xrl.remote_class(n_cpu=0.1)
class Counter:
    def __init__(self, start=0, fail_when=None):
        if fail_when and xrl.context().incarnation:
            fail_when()
        self.value = start

    def add(self, amount=1):
        self.value += amount
        return self.value

    def run(self, function, *args):
        return function(*args)

    def pid(self):
        return os.getpid()

    def incarnation(self):
        return xrl.context().incarnation

    def crash(self):
        os.kill(os.getpid(), signal.SIGKILL)

    def add_after(self, gate):
        while not Path(gate).exists():
            time.sleep(0.01)
        return self.add()


def crash(actor):
    try:
        actor.crash()
    except xrl.ActorDiedError as error:
        return str(error)
    raise AssertionError("it did not die")
