from contextlib import ExitStack

import pytest

from tests.hosts.cluster import Cluster
from tests.hosts.lab import Lab, lacking
from tests.support import need


def new_lab():
    need(not lacking(), lacking())
    return Lab()


@pytest.fixture
def lab():
    """A lab with no hosts yet."""
    with new_lab() as lab:
        yield lab


@pytest.fixture(scope="module")
def _shared():
    with ExitStack() as stack:
        yield stack, []


@pytest.fixture
def hosts(_shared, request):
    """A cluster that a file's tests share while they pass. Each must leave nothing behind."""
    stack, spare = _shared
    if not spare:
        stack.close()
    cluster = spare.pop() if spare else Cluster(stack.enter_context(new_lab()))
    failures = request.session.testsfailed
    yield cluster
    if request.session.testsfailed == failures:
        assert not cluster.repeated_calls()
        cluster.assert_clean()
        cluster.forget_calls()
        spare.append(cluster)


def _client_on(host, hosts, request):
    failures = request.session.testsfailed
    client = hosts.client(host)
    yield client
    if request.session.testsfailed == failures:
        client.close()


@pytest.fixture
def client(hosts, request):
    yield from _client_on(hosts.laptop, hosts, request)


@pytest.fixture
def neighbour(hosts, request):
    """A client on the master's host, which may be paused for any time."""
    yield from _client_on(hosts.head, hosts, request)
