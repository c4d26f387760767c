"""The dashboard's workloads. Each runs in a fresh interpreter, and prints its samples as JSON."""

import inspect
import os
import re
import sys
import textwrap
import time
import timeit
from collections import Counter
from functools import partial
from urllib.request import ProxyHandler, Request, build_opener

from benchmarks import scale_peers
from benchmarks.actor_workloads import Samples, Worker, expect, sample, start_actors
from benchmarks.frameworks import Xrl
from benchmarks.isolation import deliver
from benchmarks.scale_workloads import ADDRESS, peak_memory
from xrl.remote import actor_host, settings
from xrl.remote.daemon import Daemon
from xrl.remote.protocol.call_messages import CALL
from xrl.remote.protocol.master_messages import Phase
from xrl.remote.transport.event_loop import EventLoop

ACTORS = 5000
PAGES = ["/", "/workers", "/clients", "/actors?sort=-cpu_percent&q=rollout", "/metrics"]


def pages() -> Samples:
    """A real master and monitor, with simulated workers."""
    token, loop, heard = settings.new_id(), EventLoop(), Counter[Phase]()
    Daemon(token=token, listen=f"tcp://{ADDRESS}").await_ready()
    count = ACTORS // scale_peers.CPUS
    peers = [scale_peers.Worker(loop, ADDRESS, token, f"node-{i}", i / count) for i in range(count)]
    client = scale_peers.Client(loop, ADDRESS, token, heard)
    loop.wait(lambda: all(peer.link.connected for peer in (*peers, client)), 60)
    client.create(ACTORS)
    loop.wait(lambda: heard[Phase.RUNNING] == ACTORS, 60)
    loop.start_background()
    monitor = Daemon(token=token, monitor={"address": ADDRESS, "host": "127.0.0.1", "ports": [0]})
    base, key = monitor.await_ready().split("/?key=")

    def fetch(path: str) -> bytes:
        request = Request(base + path, headers={"Authorization": f"Bearer {key}"})
        with build_opener(ProxyHandler({})).open(request) as response:
            return bytes(response.read())

    time.sleep(2)
    seconds = []
    for path in PAGES * 20:
        start = time.perf_counter()
        fetch(path)
        seconds.append(time.perf_counter() - start)
        time.sleep(0.1)  # so that the run spans many new reports from the master
    expect(b"5,000 actors" in fetch(PAGES[3]), True)
    return {"page": seconds, "memory": [peak_memory(monitor.pid)]}


def overhead() -> Samples:
    """A job's handling of a call, with and without the lines that count it."""
    source = textwrap.dedent(inspect.getsource(actor_host.ActorHost.run))
    counting = r"(?m)^( +)(slot = |page\[SINCE\]|page\[RUNNING\] = slot|page\[slot).*"
    bare, removed = re.subn(counting, r"\1pass", source)
    expect(removed, 5)
    scope = dict(vars(actor_host))
    exec(bare, scope)
    host = actor_host.ActorHost("here", lambda: None, lambda blob: blob)
    host.instance = Worker()
    request = host, actor_host.Call(None, CALL, target="echo", args=(7,))

    def cost(handle: object) -> float:
        return min(timeit.repeat(partial(handle, *request), number=20_000, repeat=5)) / 20_000  # type: ignore[arg-type]

    extra = [cost(actor_host.ActorHost.run) - cost(scope["run"]) for _ in range(7)]
    framework = Xrl()
    echo = framework.method(start_actors(framework, Worker, 1)[0][0], "echo")
    return {"counting": extra, "call": sample(lambda: expect(framework.get(echo(7)), 7))}


if __name__ == "__main__":
    deliver({"pages": pages, "overhead": overhead}[sys.argv[1]]())
    os._exit(0)  # the namespace ends with us
