"""The relay on the master's port serves holders of the token, and reaches only the cluster."""

import os
import socket
import threading
from contextlib import closing, suppress

import pytest

import xrl
from tests.conftest import sandboxed
from xrl.remote.cluster_query import ClusterQuery
from xrl.remote.protocol.master_messages import Relay
from xrl.remote.settings import split_address
from xrl.remote.transport.relay_route import CALLER_SIGNATURE, FROM_CALLER, FROM_WORKER

ZMTP_GREETING = b"\xff"


@pytest.fixture(scope="module")
def address():
    with sandboxed("relay") as box:
        yield box.start("--cpu-num", 1, "--liveness-timeout", 4)


@pytest.fixture
def query(address):
    with ClusterQuery(address) as query:
        yield query


def new_ticket():
    return os.urandom(16).hex()


def admit(query, name):
    query.status()  # it has connected
    query.master.send(Relay(ticket := new_ticket(), name))
    query.status()  # the master has read the request
    return ticket


def call(address, ticket, is_ticket_first=False):
    sock = socket.create_connection(split_address(address), 20)
    parts = [CALLER_SIGNATURE, FROM_CALLER + ticket.encode()]
    sock.sendall(b"".join(reversed(parts) if is_ticket_first else parts))
    return sock


def answer(sock):
    with suppress(ConnectionResetError):
        return sock.recv(1)
    return b""


@pytest.mark.parametrize("is_ticket_first", [False, True])
def test_admitted_ticket_reaches_the_workers_listener_once(address, query, is_ticket_first):
    ticket = admit(query, query.status()["workers"][0]["id"])
    with call(address, ticket, is_ticket_first) as first:
        assert answer(first) == ZMTP_GREETING
        with call(address, ticket) as second:
            assert answer(second) == b""


def test_peers_without_the_token_do_not_reach_each_other(address):
    ticket = new_ticket()
    with call(address, ticket) as caller, socket.create_connection(caller.getpeername()) as other:
        other.sendall(FROM_WORKER + ticket.encode() + b"hello")
        assert answer(caller) == answer(other) == b""


def test_holder_of_the_token_reaches_nothing_but_workers_and_actors(address, query):
    with socket.create_server(("127.0.0.1", 0)) as other:
        place = f"127.0.0.1:{other.getsockname()[1]}"
        for name in (place, f"tcp:{place}", "0123456789abcdef.0", ""):
            with call(address, admit(query, name)) as sock:
                assert answer(sock) == b""
        other.setblocking(False)
        with pytest.raises(BlockingIOError):
            other.accept()


class Tap:
    """A forwarded port that records every byte."""

    def __init__(self, target):
        self.seen, self._target = [], split_address(target)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                pair = self._listener.accept()[0], socket.create_connection(self._target)
                for ends in (pair, pair[::-1]):
                    threading.Thread(target=self._copy, args=ends, daemon=True).start()

    def _copy(self, source, target):
        self.seen.append(record := bytearray())
        with source, suppress(OSError):
            while data := source.recv(1 << 16):
                record += data
                target.sendall(data)

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()


def test_relayed_calls_and_values_cross_the_port_encrypted(address):
    @xrl.remote_class
    class Echo:
        def echo(self, value):
            return value

    secret = b"the weights " * 100_000
    with closing(Tap(address)) as tap, xrl.connect(tap.address):
        actor = Echo()
        assert actor.echo(secret) == actor.echo(xrl.put(secret)) == secret
    assert sum(map(len, tap.seen)) > 4 * len(secret)
    assert not any(b"the weights" in record for record in tap.seen)
