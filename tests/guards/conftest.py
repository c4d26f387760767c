import os
import pickle
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest
import zmq

import xrl
from tests.cluster.probes import Probe
from tests.conftest import sandboxed
from xrl.remote.protocol import master_messages
from xrl.remote.transport import zmq_socket


class _Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@dataclass
class Target:
    """A cluster on loopback, with one actor."""

    root: Path
    token: str
    actor: object
    pid: int
    ports: dict
    #: What a caller's HELLO must say.
    names: dict

    def canary(self, name):
        """A pickle that creates a file when it is loaded, and that file's path."""
        return pickle.dumps(_Touch(self.root / name)), self.root / name

    def check_unharmed(self):
        assert self.actor.eval("os.getpid()") == self.pid
        status = xrl.cluster_status()
        assert len(status["workers"]) == 1
        # A bare caller claims a Sim, which is never placed, and ends some time after that caller.
        assert not [death for death in status["recent_deaths"] if death["class"] != "Sim"]


def _port(pid):
    (port,) = (c.laddr.port for c in psutil.Process(pid).net_connections() if c.status == "LISTEN")
    return port


@pytest.fixture(scope="module")
def target():
    with sandboxed("tcp") as box:
        address = box.start("--cpu-num", 2)
        xrl.connect(address)
        actor = Probe()
        pid = actor.eval("os.getpid()")
        key = actor.eval("__import__('xrl').remote.job_context.job.spec.id")
        (worker,) = xrl.cluster_status()["workers"]
        ports = {"master": int(address.split(":")[1]), "worker": _port(worker["pid"])}
        names = {"worker": worker["id"].encode(), "job": master_messages.job_key(key, 0).encode()}
        token = (box.home / "token").read_text().strip()
        yield Target(box.root, token, actor, pid, {**ports, "job": _port(pid)}, names)
        assert Probe().eval("1") == 1


class Caller:
    """A bare ZeroMQ peer, which sends whatever it is given."""

    def __init__(self, sock, port, token):
        self._sock = sock
        if token is not None:
            sock.curve_serverkey = zmq_socket._server_keys(token)[0]
            sock.curve_publickey, sock.curve_secretkey = zmq.curve_keypair()
        sock.rcvtimeo = 20_000
        self.monitor = sock.get_monitor_socket(zmq.EVENT_DISCONNECTED)
        sock.connect(f"tcp://127.0.0.1:{port}")

    def send(self, *messages):
        for frames in messages:
            self._sock.send_multipart(frames)

    def send_until_refused(self, *messages):
        """After a failed handshake ZeroMQ drops the connection's queue, and a send would block."""
        with suppress(zmq.Again):
            for frames in messages:
                self._sock.send_multipart(frames, zmq.DONTWAIT)

    def receive(self):
        return self._sock.recv_multipart()

    def is_hung_up_on(self):
        return bool(self.monitor.poll(20_000))

    def has_mail(self):
        return bool(self._sock.poll(0))


@pytest.fixture
def call(target):
    """`call(role, token)` connects to that process. A token of None means no encryption."""
    with ExitStack() as stack:
        context = zmq.Context()
        stack.callback(context.destroy, 0)

        def connect(role, token, name=None):
            sock = stack.enter_context(context.socket(zmq.DEALER))
            sock.linger = 0
            sock.routing_id = name or os.urandom(8).hex().encode()
            sock.sndtimeo = 20_000
            caller = Caller(sock, target.ports[role], token)
            stack.enter_context(caller.monitor)
            stack.callback(sock.disable_monitor)
            return caller

        yield connect
