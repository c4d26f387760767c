"""What a cluster shows to the network and to other users, and what stray bytes do to it."""

import random
import socket
from contextlib import suppress

import psutil

import xrl
from tests.cluster.probes import Probe
from tests.support import eventually


def network_sockets(box):
    return box.ask_processes(lambda process: process.net_connections("inet"))


def listening(box):
    sockets = (c for held in network_sockets(box) for c in held)
    return {tuple(c.laddr) for c in sockets if c.status == psutil.CONN_LISTEN}


def test_private_cluster_opens_no_network_port(box):
    before = psutil.Process().net_connections("inet")
    actor = Probe()
    assert actor.run(lambda: Probe().eval("1")) == 1
    held = network_sockets(box)
    assert len(held) >= 4 and not any(held)
    assert psutil.Process().net_connections("inet") == before


def test_token_is_in_no_command_line_log_or_status(box):
    address = box.start("--cpu-num", 2)
    token = (box.home / "token").read_text().strip()
    xrl.connect(address)
    forked, spawned = Probe(), xrl.options(Probe, env_vars={"A": "b"})()
    forked.run(print, "something to log")
    eventually(lambda: len(box.processes()) == 6)  # a job's middle process is slow to exit at times
    texts = box.ask_processes(lambda process: " ".join(process.cmdline()))
    assert len(texts) == 6
    texts += [box.xrl("status", "--json").stdout, repr(xrl.connect()), repr(spawned)]
    files = [path for path in box.root.rglob("*") if path.is_file() and path.name != "token"]
    texts += [path.read_text(errors="replace") for path in files]
    assert not [text for text in texts if token in text]


def garbage():
    greeting = b"\xff" + bytes(8) + b"\x7f\x03\x01"
    yield b""
    yield b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n"
    yield random.Random(0).randbytes(100_000)
    yield greeting + b"NULL".ljust(52, b"\0") + b"\x04\x06\x05READY"
    yield greeting + b"CURVE".ljust(52, b"\0") + b"\x06" + b"\x7f" * 8


def test_garbage_on_every_port_leaves_the_cluster_working(each_box):
    xrl.connect(each_box.start("--cpu-num", 2))
    actor = Probe()
    job = actor.eval("os.getpid()")
    ports = listening(each_box)
    assert [ip for ip, _ in ports] == ["127.0.0.1"] * 3  # master, worker and job
    paths = [str(path) for path in each_box.tmp.glob("xrl-*/*") if path.is_socket()]
    assert len(paths) == 2
    for target in (*ports, *paths):
        for data in garbage():
            deliver(target, data)
    assert actor.eval("os.getpid()") == job
    assert Probe().eval("1") == 1
    assert not xrl.cluster_status()["recent_deaths"]


def deliver(target, data):
    """Send, and wait for the other end to hang up, which shows that it has read."""
    kinds = [socket.SOCK_STREAM, socket.SOCK_SEQPACKET]
    for kind in kinds:
        family = socket.AF_UNIX if isinstance(target, str) else socket.AF_INET
        with socket.socket(family, kind) as sock:
            sock.settimeout(10)
            if sock.connect_ex(target):
                continue
            with suppress(ConnectionError):
                sock.sendall(data)
                with suppress(OSError):  # it has hung up already
                    sock.shutdown(socket.SHUT_WR)
                while sock.recv(4096):
                    pass
            return
    raise AssertionError(f"nothing listens at {target}")
