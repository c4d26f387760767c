"""In every lab, a host's own name resolves to loopback."""

import pytest

from tests.hosts.console import Console

pytestmark = pytest.mark.slow

WHERE = "outcome(xrl.options(Probe, host={!r})('probe').where())"


def test_actors_are_reached_on_hosts_with_two_interfaces_and_loopback_names(lab):
    # Each one's first interface, and so the address that a guess would pick, leads nowhere.
    head, node, laptop = lab.add("head", (1, 0)), lab.add("node", (2, 0)), lab.add("laptop")
    address = f"{lab.address(head, 0)}:8010"
    head.xrl("start")
    node.xrl("connect", "--address", address)
    client = Console(laptop, address)
    client("near, far = (xrl.options(Probe, host=h, n_cpu=0.1)(h) for h in ('head', 'node'))")
    assert client("near.relay(far, 'out').get()[0], far.relay(near, 'back').get()[0]") == [1, 1]


def test_spread_actors_reach_each_other_at_their_context_address(lab):
    head, node = lab.add("head", (1, 0)), lab.add("node", (2, 0))
    address = f"{lab.address(head, 0)}:8010"
    head.xrl("start", "--cpu-num", 8, "--advertise", "head")
    client = Console(head, "localhost:8010")
    client("""
        @xrl.remote_class
        class Peer:
            def listen(self):
                import socket
                self.server = socket.create_server((xrl.context().address, 0))
                return xrl.context().host, self.server.getsockname()

            def dial(self, address):
                import socket
                with socket.create_connection(address, 10) as connection:
                    return connection.getpeername()[0]
    """)
    assert client("Peer().listen()[1][0]") in (lab.address(head, 0), lab.address(head, 1))

    node.xrl("connect", "--address", address, "--cpu-num", 2)
    client("a, b = xrl.spawn(xrl.options(Peer, placement='spread'), 2)")
    client("places = dict([a.listen(), b.listen()])")
    reached = client("a.dial(places['node']), b.dial(places['head'])")
    assert reached == [lab.address(node, 0), lab.address(head, 0)]


def test_address_that_callers_cannot_reach_is_named_and_advertise_mends_it(lab):
    head, node, laptop = lab.add("head", (0, 1)), lab.add("node", (0, 1)), lab.add("laptop")
    head.xrl("start", "--cpu-num", 0, "--liveness-timeout", 4)
    backstage = f"{lab.address(head, 1)}:8010"
    node.xrl("connect", "--address", backstage)
    client = Console(laptop, "head:8010")
    assert client(WHERE.format("node"))["value"][0] == "node"  # through the master's port
    report = laptop.xrl("doctor", "--address", "head:8010").stdout
    assert f"node cannot be reached at {lab.address(node, 1)}:" in report
    assert "--advertise" in report

    node.xrl("stop")
    node.xrl("connect", "--address", backstage, "--advertise", "node")
    assert "ports of node can be reached" in laptop.xrl("doctor", "--address", "head:8010").stdout


def test_port_range_gets_through_a_firewall(lab):
    head, node, laptop = map(lab.add, ("head", "node", "laptop"))
    rules = "tcp dport != {} tcp flags & (syn | ack) == syn drop"
    head.firewall(rules.format(8010))
    node.firewall(rules.format("9000-9002"))
    head.xrl("start", "--cpu-num", 0, "--liveness-timeout", 4)
    client = Console(laptop, "head:8010")
    node.xrl("connect", "--address", "head:8010", "--port-range", "9000-9002", "--cpu-num", 3)
    head.firewall("tcp flags & (syn | ack) == syn drop")  # so that no call can be relayed
    client("probes = xrl.spawn(Probe, 2, 'probe'); xrl.get([p.where() for p in probes])")
    assert node.ports() == {9000, 9001, 9002}
    assert "widen --port-range" in client(WHERE.format("node"))["error"]


def test_token_missing_or_wrong_on_another_host_is_named(lab):
    head, node = lab.add("head"), lab.add("node")
    head.xrl("start", "--cpu-num", 0)
    for token in ("", "another cluster's"):
        node.write("home/token", token)
        refusal = node.xrl("connect", "--address", "head:8010", check=False)
        assert refusal.returncode == 1 and "token" in refusal.stderr
    assert not node.pids()
